#include "learner/select/selection.h"

#include "lib/error.h"

#include <inttypes.h>

int selection_resize(selection *self, size_t runs, uint64_t length, pxr_error *error)
{
    uint64_t stride = length + self->n_step - 1;
    if (runs > PXR_MAX_BATCH || runs * stride > PXR_MAX_BATCH)
        return fail(error, -EINVAL,
                    "%zu rows of %" PRIu64 " steps are past the limit of %u steps in a batch. Read "
                    "fewer at a time.",
                    runs, stride, PXR_MAX_BATCH);
    if (!array_reserve(&self->runs, runs) || !array_reserve(&self->steps, runs * stride))
        return fail_no_memory(error, "a batch");
    self->runs.count = runs;
    self->length = (uint32_t)length;
    self->stride = (uint32_t)stride;
    for (size_t sample = 0; sample < runs; sample++)
        self->runs.items[sample] = (run){.mass = 1};
    return 0;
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
