/* Feed: copying byte ranges of the region to memory. It knows nothing of what they are. */
#pragma once

#include "learner/uring.h"
#include "lib/workers.h"
#include "shm/log/ring.h"

typedef struct feed {
    uint32_t kind; /* enum pxr_feed, never AUTO */
    bool on_disk;
    const uint8_t *mapping;
    int fd;
    uring *queues[PXR_MAX_THREADS]; /* one for each worker */
    pxr_error refusal; /* why a worker lacks the queue that it wanted; else its code is 0 */
    bool harmless;     /* the user did not ask for io_uring, and loses no speed without it */
} feed;

int feed_open(feed *self, const pxr_read_options *options, const ring_facts *facts,
              pxr_error *error);
void feed_close(feed *self, bool inherited);
int feed_run(feed *self, workers *pool, const range *ranges, size_t count, uint8_t *const *areas,
             pxr_error *error);
