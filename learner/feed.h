/* Feed: copying byte ranges of the region to memory. It knows nothing of what they are. */
#ifndef PXR_LEARNER_FEED_H
#define PXR_LEARNER_FEED_H

#include "learner/workers.h"
#include "shm/log/ring.h"

typedef struct range {
    uint64_t source; /* in the region */
    uint64_t target; /* in area `area` */
    uint32_t bytes;
    uint32_t area;
} range;

/* The hardware prefetcher follows a range once its first lines have been asked for. */
static inline void range_prefetch(const uint8_t *mapping, const range *each)
{
    prefetch_bytes(mapping + each->source, min_u64(each->bytes, KIB));
}

typedef struct uring uring;

typedef struct feed {
    uint32_t kind; /* enum pxr_feed, never AUTO */
    bool on_disk;
    const uint8_t *mapping;
    int fd;
    uring *queues[PXR_MAX_THREADS]; /* one for each worker */
    pxr_error refusal; /* why io_uring is not used although it was wanted; else its code is 0 */
    bool harmless;     /* the user did not ask for io_uring, and loses no speed without it */
} feed;

int feed_open(feed *self, const pxr_read_options *options, const ring_facts *facts,
              pxr_error *error);
void feed_close(feed *self, bool inherited);
int feed_run(feed *self, workers *pool, const range *ranges, size_t count, uint8_t *const *areas,
             pxr_error *error);

/* For reads between batches, by the thread that calls feed_run(). NULL unless the ring is a file.
 */
uring *feed_disk_queue(const feed *self);

/* ---- uring.c ---- */

/* Succeeds only if a real read of `fd` does. `mapping` is NULL for a file on disk. */
int uring_open(int fd, const uint8_t *mapping, uring **out, pxr_error *error);
void uring_close(uring *self, bool inherited);
int uring_read(uring *self, const range *ranges, size_t count, uint8_t *const *areas,
               pxr_error *error);

#endif
