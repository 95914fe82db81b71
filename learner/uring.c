#include "learner/uring.h"

#include "lib/error.h"
#include "lib/files.h"
#include "lib/wait.h"

#include <liburing.h>
#include <string.h>
#include <unistd.h>

/* Deep enough for any disk, and small enough for a memlock limit of 64 KiB. */
#define QUEUE_DEPTH 256

/* In memory the kernel copies as we submit, so a short queue finds its prefetches still cached. */
#define MEMORY_DEPTH 32

struct uring {
    struct io_uring ring;
    unsigned depth;
    const uint8_t *mapping;
    int fd;
    int broken; /* the errno after which the queue's contents are unknown */
};

static int fail_refused(int number, pxr_error *error)
{
    char reason[128];
    const char *remedy =
        number == ENOMEM   ? "Raise the memlock limit (ulimit -l), or lower threads="
        : number == EMFILE ? "Raise the limit on open files (ulimit -n)"
        : number == EPERM || number == EACCES
            ? "Allow the io_uring calls in the container's seccomp profile, and set "
              "kernel.io_uring_disabled=0"
            : "It needs Linux 5.6 or later, outside gVisor";
    return fail(error, -number, "io_uring is refused (%s). %s.",
                strerror_r(number, reason, sizeof reason), remedy);
}

static void prepare(uring *self, void *target, const range *each, size_t number)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&self->ring);
    if (self->mapping)
        range_prefetch(self->mapping, each);
    io_uring_prep_read(entry, self->fd, target, each->bytes, each->source);
    entry->user_data = number;
}

/* Submit what is prepared and wait for `wanted` completions. 0, or an errno that is final. */
static int submit(uring *self, unsigned wanted)
{
    int result = io_uring_submit_and_wait(&self->ring, wanted);
    return result >= 0 || result == -EINTR || result == -EAGAIN || result == -EBUSY ? 0 : -result;
}

static int try_one_read(uring *self)
{
    static uint8_t byte;
    struct io_uring_cqe *done = NULL;
    int number = 0;
    prepare(self, &byte, &(range){.bytes = 1}, 0);
    while (!number && io_uring_peek_cqe(&self->ring, &done) != 0)
        number = submit(self, 1);
    if (number || !done)
        return number;
    number = done->res >= 0 || done->res == -EAGAIN ? 0 : -done->res;
    io_uring_cqe_seen(&self->ring, done);
    return number;
}

static int create_queue(uring *self)
{
    for (;;) {
        unsigned plugged = standard_descriptors_plug();
        int number = -io_uring_queue_init(self->depth, &self->ring, 0);
        standard_descriptors_unplug(plugged);
        if (number || self->ring.ring_fd > STDERR_FILENO)
            return number;
        /* Another thread took its own plug out just then. */
        io_uring_queue_exit(&self->ring);
    }
}

int uring_open(int fd, const uint8_t *mapping, uring **out, pxr_error *error)
{
    uring *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "io_uring");
    self->fd = fd;
    self->mapping = mapping;
    self->depth = mapping ? MEMORY_DEPTH : QUEUE_DEPTH;
    int number = create_queue(self);
    if (number) {
        free(self);
        return fail_refused(number, error);
    }
    number = -io_uring_ring_dontfork(&self->ring);
    if (!number)
        number = try_one_read(self);
    if (number) {
        uring_close(self, false);
        return fail_refused(number, error);
    }
    *out = self;
    return 0;
}

void uring_close(uring *self, bool inherited)
{
    /* A forked child never had the queue's pages, and may have other things at their addresses. */
    if (self && inherited)
        close(self->ring.ring_fd);
    else if (self)
        io_uring_queue_exit(&self->ring);
    free(self);
}

/* Finish short, interrupted and would-block reads by hand. Returns how many were completed. */
static unsigned reap(uring *self, const range *ranges, uint8_t *const *areas, int *failure)
{
    struct io_uring_cqe *done;
    unsigned head;
    unsigned count = 0;
    io_uring_for_each_cqe(&self->ring, head, done)
    {
        const range *each = &ranges[done->user_data];
        uint32_t got = done->res > 0 ? (uint32_t)done->res : 0;
        if (got < each->bytes && !file_read(self->fd, areas[each->area] + each->target + got,
                                            each->bytes - got, each->source + got))
            *failure = errno;
        count++;
    }
    io_uring_cq_advance(&self->ring, count);
    return count;
}

/* After a failure: the kernel still writes the targets of reads that it took, freed or not. */
static void drain(uring *self, size_t unfinished)
{
    while (io_uring_sq_ready(&self->ring) + io_uring_cq_ready(&self->ring) < unfinished)
        clock_sleep(MILLISECOND);
}

int uring_read(uring *self, const range *ranges, size_t count, uint8_t *const *areas)
{
    int failure = 0;
    size_t prepared = 0;
    size_t completed = 0;
    while (!self->broken && completed < count) {
        for (; prepared < count && prepared - completed < self->depth; prepared++)
            prepare(self, areas[ranges[prepared].area] + ranges[prepared].target, &ranges[prepared],
                    prepared);
        /* While more are to come, wait for only some, so that the disk is never left idle. */
        size_t in_flight = prepared - completed;
        self->broken = submit(self, (unsigned)(prepared < count ? in_flight / 4 : in_flight));
        completed += reap(self, ranges, areas, &failure);
    }
    drain(self, prepared - completed);
    return self->broken ? self->broken : failure;
}

int pxr_probe_uring(pxr_error *error)
{
    uring *probe = NULL;
    int fd = memfd_open("pixring-probe");
    int status = fd >= 0 && ftruncate(fd, 1) == 0 ? uring_open(fd, NULL, &probe, error)
                                                  : fail_errno(error, "cannot create a memfd");
    uring_close(probe, false);
    if (fd >= 0)
        close(fd);
    return status;
}
