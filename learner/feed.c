#include "learner/feed.h"

#include "lib/error.h"
#include "lib/files.h"

#include <fcntl.h>
#include <unistd.h>

#define RANGES_PER_TASK 16

#define PREFETCH_RANGES 2

static void close_queues(feed *self, bool inherited)
{
    for (size_t i = 0; i < PXR_MAX_THREADS; i++) {
        uring_close(self->queues[i], inherited);
        self->queues[i] = NULL;
    }
}

static bool open_queues(feed *self, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (uring_open(self->fd, self->on_disk ? NULL : self->mapping, &self->queues[i],
                       &self->refusal)) {
            close_queues(self, false);
            return false;
        }
    }
    return true;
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
    if (kind == PXR_FEED_URING && !open_queues(self, options->threads)) {
        /* On disk the mapping would fault page by page, where pread takes a range at a time. */
        self->kind = facts->on_disk ? PXR_FEED_PREAD : PXR_FEED_MAP;
        self->harmless = options->feed == PXR_FEED_AUTO && !facts->on_disk;
    }
    return 0;
}

void feed_close(feed *self, bool inherited)
{
    close_queues(self, inherited);
    if (self->kind && self->fd >= 0)
        close(self->fd);
}

uring *feed_disk_queue(const feed *self)
{
    return self->on_disk ? self->queues[0] : NULL;
}

typedef struct copy_job {
    const feed *source;
    const range *ranges;
    uint8_t *const *areas;
    atomic_int failure; /* relaxed: workers_run() orders it */
} copy_job;

static void copy_from_mapping(void *context, size_t begin, size_t end, uint32_t worker)
{
    (void)worker;
    const copy_job *job = context;
    const uint8_t *mapping = job->source->mapping;
    for (size_t i = begin; i < end; i++) {
        range_prefetch(mapping, &job->ranges[min_u64(i + PREFETCH_RANGES, end - 1)]);
        const range *each = &job->ranges[i];
        validated_copy(job->areas[each->area] + each->target, mapping + each->source, each->bytes);
    }
}

static void read_one_by_one(void *context, size_t begin, size_t end, uint32_t worker)
{
    (void)worker;
    copy_job *job = context;
    for (const range *each = job->ranges + begin; each < job->ranges + end; each++) {
        if (!file_read(job->source->fd, job->areas[each->area] + each->target, each->bytes,
                       each->source))
            atomic_store_explicit(&job->failure, errno, memory_order_relaxed);
    }
}

static void read_together(void *context, size_t begin, size_t end, uint32_t worker)
{
    copy_job *job = context;
    int number = -uring_read(job->source->queues[worker], job->ranges + begin, end - begin,
                             job->areas, NULL);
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
    workers_task *task = queued                       ? read_together
                         : self->kind == PXR_FEED_MAP ? copy_from_mapping
                                                      : read_one_by_one;
    workers_run(pool, count, max_u64(share, RANGES_PER_TASK), task, &job);
    errno = atomic_load_explicit(&job.failure, memory_order_relaxed);
    return errno ? fail_errno(error, "cannot read from the ring%s",
                              queued ? " through io_uring (try feed=\"map\")" : "")
                 : 0;
}
