#include "learner/select.h"

#include "lib/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define ROWS_PER_READ 256

void *selector_create(size_t bytes, selector base)
{
    selector *self = calloc(1, bytes);
    if (self)
        *self = base;
    return self;
}

void selector_free(selector *self)
{
    if (self && self->cleanup)
        self->cleanup(self);
    free(self);
}

int selection_resize(selection *self, size_t runs, uint64_t stride, pxr_error *error)
{
    if (runs > PXR_MAX_BATCH || runs * stride > PXR_MAX_BATCH)
        return fail(error, -EINVAL,
                    "%zu rows of %" PRIu64 " steps are past the limit of %u steps in a batch. Read "
                    "fewer at a time.",
                    runs, stride, PXR_MAX_BATCH);
    if (!array_reserve(&self->runs, runs) || !array_reserve(&self->steps, runs * stride))
        return fail_no_memory(error, "a batch");
    self->runs.count = runs;
    self->stride = (uint32_t)stride;
    for (size_t row = 0; row < runs; row++)
        self->runs.items[row] = (run){.mass = 1};
    return 0;
}

int select_later(occasion *now, uint64_t wake_at, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t used = (size_t)vsnprintf(now->waiting_for, sizeof now->waiting_for, format, arguments);
    va_end(arguments);
    if (now->writers.all_mine && used < sizeof now->waiting_for)
        snprintf(now->waiting_for + used, sizeof now->waiting_for - used,
                 ". Its own thread is the only one that writes so far");
    now->wake_at = wake_at;
    return -EAGAIN;
}

void select_prefetch_rows(const pxr_ring *ring, const occasion *now, const void *tickets,
                          size_t stride, size_t count)
{
    /* Read only to cache their pages: a disk takes one batch faster than many hints. */
    static uint8_t discarded[4 * KIB];
    range ranges[ROWS_PER_READ];
    uint64_t hinted[CURSOR_PREFETCH_GROUP];
    size_t listed = 0;
    size_t hints = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t ticket;
        uint64_t offset = 0;
        memcpy(&ticket, (const uint8_t *)tickets + i * stride, sizeof ticket);
        size_t bytes = now->disk_queue ? cursor_rows_around(ring, ticket, &offset) : 0;
        if (bytes && bytes <= sizeof discarded)
            ranges[listed++] = (range){.source = offset, .bytes = (uint32_t)bytes};
        else
            hinted[hints++] = ticket;
        if (hints == CURSOR_PREFETCH_GROUP || (hints && i + 1 == count)) {
            cursor_prefetch_rows(ring, hinted, hints);
            hints = 0;
        }
        if (listed == ROWS_PER_READ || (listed && i + 1 == count)) {
            uring_read(now->disk_queue, ranges, listed, (uint8_t *[]){discarded}, NULL);
            listed = 0;
        }
    }
}

run_end run_walk(const pxr_ring *ring, step *steps, uint32_t limit, bool cross_episodes,
                 uint32_t *count)
{
    for (*count = 1;; ++*count) {
        step *current = &steps[*count - 1];
        cursor next = current->at;
        current->last = current->at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED);
        bool goes_on = *count < limit && cross_episodes;
        walk moved =
            current->last && !goes_on ? (walk){.outcome = WALK_END} : cursor_next(ring, &next);
        current->last |= moved.new_episode;
        if (moved.outcome == WALK_LOST)
            return RUN_LOST;
        if (*count == limit)
            return RUN_FULL;
        if (moved.outcome == WALK_END || (current->last && !cross_episodes))
            return RUN_EPISODE_ENDED;
        if (moved.outcome == WALK_PENDING)
            return RUN_PENDING;
        steps[*count].at = next;
    }
}
