/*
 * Published weights: three copies past the end of the region, in the same file. They are moved
 * with pread and pwrite, so no process keeps page tables for them.
 */
#include "lib/error.h"
#include "lib/files.h"
#include "lib/machine.h"
#include "shm/log/protocol.h"
#include "shm/log/reaper.h"
#include "shm/log/ring.h"
#include "shm/region/backing.h"
#include "shm/region/job.h"
#include "shm/region/locks.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define GROWTH_ALLOWED (4 * KIB)
#define PUBLISHER_PATIENCE (10 * SECOND)

static uint64_t copy_offset(const pxr_ring *ring, uint64_t version, uint64_t capacity)
{
    return ring->layout.total_bytes + version % WEIGHT_COPIES * capacity;
}

/* Publishers take turns. Readers and writers never wait for this. */
static int begin_publishing(pxr_ring *ring, pxr_error *error)
{
    for (int64_t deadline = clock_now() + PUBLISHER_PATIENCE; clock_now() < deadline;
         clock_sleep(MILLISECOND)) {
        handles_lock();
        bool ours = !ring->publishing && handle_lock_byte(ring, LOCK_PUBLISHING, F_WRLCK);
        bool broken = !ours && !ring->publishing && errno != EAGAIN;
        ring->publishing |= ours;
        /* The lock before the pid: pairs with publisher_died(). */
        if (ours && handle_lock_byte(ring, LOCK_PUBLISHER, F_RDLCK)) {
            ring->has_published = true;
            atomic_store(&ring->state->publisher_pid, (uint32_t)getpid());
        }
        handles_unlock();
        if (ours || broken)
            return ours ? 0 : fail_errno(error, "cannot lock ring \"%s\"", ring->name);
    }
    return fail(error, -EBUSY,
                "another process is stuck publishing to ring \"%s\". Resume or end it, and publish "
                "from one process only.",
                ring->name);
}

static void end_publishing(pxr_ring *ring)
{
    handles_lock();
    handle_lock_byte(ring, LOCK_PUBLISHING, F_UNLCK);
    ring->publishing = false;
    handles_unlock();
}

/* The pid of the publisher if it died or, before there is one, of whoever the writers wait for. */
static uint32_t dead_learner(pxr_ring *ring)
{
    uint32_t pid = 0;
    if (atomic_load(&ring->state->publisher_pid))
        return publisher_died(ring);
    seats_reap_if_due(ring);
    for (seat_kind kind = SEAT_CONSUMER; !pid && kind < SEAT_WRITER; kind++)
        pid = seats_count(ring, kind).died_pid;
    return pid;
}

static int reserve_copies(pxr_ring *ring, uint64_t bytes, uint64_t *capacity, pxr_error *error)
{
    *capacity = atomic_load(&ring->state->weights_capacity);
    if (*capacity > PXR_MAX_MEMORY)
        return fail_damaged(error, ring->name, "its weights have an impossible size");
    if (*capacity && bytes > *capacity)
        return fail(error, -EINVAL,
                    "these weights are %s, and ring \"%s\" reserved %s at its first publish. "
                    "Publish the same model each time, or use a new ring.",
                    SIZE_TEXT(bytes), ring->name, SIZE_TEXT(*capacity));
    if (*capacity)
        return 0;
    *capacity = round_up(bytes + GROWTH_ALLOWED, REGION_ALIGNMENT);
    uint64_t total = WEIGHT_COPIES * *capacity;
    errno = ENOMEM;
    if ((ring->config.backing != PXR_BACKING_FILE && machine_available_memory() < total) ||
        !backing_append(ring, total))
        return fail_errno(error,
                          "cannot reserve %s beside ring \"%s\" for three copies of the weights",
                          SIZE_TEXT(total), ring->name);
    atomic_store(&ring->state->weights_capacity, *capacity);
    return 0;
}

static int fill_copy(pxr_ring *ring, const void *const *parts, const size_t *part_bytes,
                     size_t count, uint64_t *version, pxr_error *error)
{
    region_state *state = ring->state;
    uint64_t bytes = 0;
    uint64_t capacity;
    for (size_t i = 0; i < count; i++)
        bytes += min_u64(part_bytes[i], PXR_MAX_MEMORY);
    int status = reserve_copies(ring, bytes, &capacity, error);
    if (status)
        return status;
    uint64_t next = max_u64(atomic_load(&state->weights_version), peek(&state->weights_base)) + 1;
    weight_copy *copy = &state->weights[next % WEIGHT_COPIES];
    atomic_store(&copy->version, 0);
    /* Pairs with the fence in pxr_ring_pull(): whoever read a new byte sees the copy voided. */
    atomic_thread_fence(memory_order_seq_cst);
    protocol_passed(WEIGHTS_1_VOIDED);
    uint64_t offset = copy_offset(ring, next, capacity);
    for (size_t i = 0; i < count; offset += part_bytes[i++]) {
        if (!file_write(ring->fd, parts[i], part_bytes[i], offset))
            return fail_errno(error, "cannot write weights to ring \"%s\"", ring->name);
    }
    atomic_store(&copy->bytes, bytes);
    atomic_store(&copy->version, next);
    protocol_passed(WEIGHTS_2_FILLED);
    atomic_store(&state->weights_version, next);
    event_signal(&state->on_weights, WAKE_ALL);
    if (version)
        *version = next;
    return 0;
}

int pxr_ring_publish(pxr_ring *ring, const void *const *parts, const size_t *part_bytes,
                     size_t count, uint64_t *version, pxr_error *error)
{
    int status = begin_publishing(ring, error);
    if (status)
        return status;
    status = fill_copy(ring, parts, part_bytes, count, version, error);
    end_publishing(ring);
    return status;
}

uint64_t pxr_ring_published(const pxr_ring *ring)
{
    return atomic_load(&ring->state->weights_version);
}

/* Checked against the file, because the caller allocates this much. */
static int checked_capacity(const pxr_ring *ring, size_t *capacity, pxr_error *error)
{
    struct stat facts;
    *capacity = atomic_load(&ring->state->weights_capacity);
    if (fstat(ring->fd, &facts) != 0 ||
        *capacity >
            minus_or_zero((uint64_t)facts.st_size, ring->layout.total_bytes) / WEIGHT_COPIES)
        return fail_damaged(error, ring->name, "its weights are cut short");
    return 0;
}

int pxr_ring_await_weights(pxr_ring *ring, uint64_t after, double timeout, size_t *capacity,
                           pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    while (atomic_load(&ring->state->weights_version) <= after) {
        if (ring_is_shut_down(ring))
            return fail_shut_down(ring, error);
        /* A poll is no wait, and a collector may well go on with the weights that it has. */
        uint32_t pid = timeout == 0 ? 0 : dead_learner(ring);
        if (pid)
            return fail(error, -ESHUTDOWN,
                        "the learner of ring \"%s\" (pid %u) died while this process waited for "
                        "weights. Start another and let it publish, then try again.",
                        ring->name, pid);
        if (!waiter_pause(&wait, &ring->state->on_weights, ANY_PROGRESS, WAIT_SLICE))
            return fail(error, -ETIMEDOUT,
                        "waiting for weights newer than version %" PRIu64
                        " in ring \"%s\". Check that the learner publishes them.",
                        after, ring->name);
    }
    return checked_capacity(ring, capacity, error);
}

int pxr_ring_pull(pxr_ring *ring, void *buffer, size_t capacity, size_t *bytes, uint64_t *version,
                  pxr_error *error)
{
    region_state *state = ring->state;
    for (;;) {
        uint64_t current = atomic_load(&state->weights_version);
        if (current == 0)
            return fail(error, -ENOENT, "ring \"%s\" has no weights. Publish some first.",
                        ring->name);
        const weight_copy *copy = &state->weights[current % WEIGHT_COPIES];
        uint64_t stride = atomic_load(&state->weights_capacity);
        uint64_t length = atomic_load(&copy->bytes);
        errno = EBADMSG;
        bool copied = length <= capacity && length <= stride && stride <= PXR_MAX_MEMORY &&
                      file_read(ring->fd, buffer, length, copy_offset(ring, current, stride));
        /* Pairs with the fence in fill_copy(). */
        atomic_thread_fence(memory_order_seq_cst);
        bool whole = atomic_load(&copy->version) == current;
        if (!whole && atomic_load(&state->weights_version) != current)
            continue;
        if (whole && length > capacity && length <= stride)
            return fail(error, -EINVAL, "the weights are %s and the buffer %s. Use a larger one.",
                        SIZE_TEXT(length), SIZE_TEXT(capacity));
        if (whole && !copied && errno != EBADMSG)
            return fail_errno(error, "cannot read the weights of ring \"%s\"", ring->name);
        if (!whole || !copied)
            return fail_damaged(error, ring->name, "its weights cannot be read");
        *bytes = length;
        *version = current;
        return 0;
    }
}
