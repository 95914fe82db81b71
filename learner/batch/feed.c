#include "learner/batch/feed.h"

#include "lib/error.h"
#include "lib/files.h"

#include <fcntl.h>
#include <unistd.h>

#define RANGES_PER_TASK 16

#define PREFETCH_RANGES 2

const char *pxr_feed_name(uint32_t kind)
{
    static const char *const names[] = {"auto", "uring", "map", "pread"};
    return kind < sizeof names / sizeof *names ? names[kind] : NULL;
}

int feed_open(feed *self, const pxr_read_options *options, const ring_facts *facts,
              pxr_error *error)
{
    uint32_t kind = options->feed;
    if (kind == PXR_FEED_AUTO)
        kind = options->device != PXR_HOST || facts->on_disk ? PXR_FEED_URING : PXR_FEED_MAP;
    *self = (feed){.kind = kind, .on_disk = facts->on_disk, .mapping = facts->base, .fd = -1};
    if (kind == PXR_FEED_MAP)
        return 0;
    /* Without O_NONBLOCK, io_uring hands each read of shared memory to a kernel thread. */
    self->fd = file_reopen(facts->fd, O_RDONLY | O_NOATIME | (facts->on_disk ? 0 : O_NONBLOCK));
    if (self->fd < 0 && errno == EPERM)
        self->fd = file_reopen(facts->fd, O_RDONLY | (facts->on_disk ? 0 : O_NONBLOCK));
    if (self->fd < 0)
        return fail_errno(error, "cannot open the ring for reading");
    /* Only a hint: reading ahead wastes time, and changes no result. */
    posix_fadvise(self->fd, 0, 0, POSIX_FADV_RANDOM);
    for (uint32_t i = 0; self->kind == PXR_FEED_URING && i < options->threads; i++) {
        if (!uring_open(self->fd, self->on_disk ? NULL : self->mapping, &self->queues[i],
                        &self->refusal))
            continue;
        /* The threads that got no queue use pread. */
        if (i > 0)
            break;
        /* On disk the mapping would fault page by page, where pread takes a range at a time. */
        self->kind = facts->on_disk ? PXR_FEED_PREAD : PXR_FEED_MAP;
        self->harmless = options->feed == PXR_FEED_AUTO && !facts->on_disk;
    }
    return 0;
}

void feed_close(feed *self, bool inherited)
{
    for (size_t i = 0; i < PXR_MAX_THREADS; i++)
        uring_close(self->queues[i], inherited);
    if (self->kind && self->fd >= 0)
        close(self->fd);
}

typedef struct copy_job {
    const feed *source;
    const range *ranges;
    uint8_t *const *areas;
    atomic_int failure; /* relaxed: workers_run() orders it */
} copy_job;

static void copy_ranges(void *context, size_t begin, size_t end, uint32_t worker)
{
    copy_job *job = context;
    const feed *source = job->source;
    uring *queue = source->queues[worker];
    int number = queue ? uring_read(queue, job->ranges + begin, end - begin, job->areas) : 0;
    for (size_t i = begin; !queue && i < end; i++) {
        const range *each = &job->ranges[i];
        uint8_t *target = job->areas[each->area] + each->target;
        if (source->kind == PXR_FEED_MAP) {
            range_prefetch(source->mapping, &job->ranges[min_u64(i + PREFETCH_RANGES, end - 1)]);
            validated_copy(target, source->mapping + each->source, each->bytes);
        } else if (!file_read(source->fd, target, each->bytes, each->source)) {
            number = errno;
        }
    }
    if (number)
        atomic_store_explicit(&job->failure, number, memory_order_relaxed);
}

int feed_run(feed *self, workers *pool, const range *ranges, size_t count, uint8_t *const *areas,
             pxr_error *error)
{
    /* A batch with no frames may have no list of ranges either. */
    if (count == 0)
        return 0;
    copy_job job = {.source = self, .ranges = ranges, .areas = areas};
    bool queued = self->kind == PXR_FEED_URING;
    /* One share for each queue, as a disk idles at the end of every share. */
    size_t share = queued ? (count - 1) / workers_count(pool) + 1 : 0;
    workers_run(pool, count, max_u64(share, RANGES_PER_TASK), copy_ranges, &job);
    errno = atomic_load_explicit(&job.failure, memory_order_relaxed);
    return errno ? fail_errno(error, "cannot read from the ring%s",
                              queued ? " through io_uring (try feed=\"map\")" : "")
                 : 0;
}
