#include "learner/select/selection.h"

#include "lib/error.h"

#include <inttypes.h>

/* Enough for most runs, each way, so that the list seldom grows. */
#define STRETCHES_PER_RUN 8

#define HEADERS_AT_ONCE 64

static bool clear_surroundings(selection *self, size_t runs)
{
    self->stretches.count = self->out_of_memory = 0;
    if (!array_reserve(&self->around, runs + 1) ||
        !array_reserve(&self->stretches, runs * STRETCHES_PER_RUN))
        return false;
    memset(self->around.items, 0, runs * sizeof(surroundings));
    return !self->rules.has_future || self->leaps.blocks || leaps_init(&self->leaps, self->ring);
}

int selection_resize(selection *self, size_t runs, uint64_t length, pxr_error *error)
{
    uint64_t most_steps = length + self->n_step - 1;
    if (runs > PXR_MAX_BATCH || runs * most_steps > PXR_MAX_BATCH)
        return fail(error, -EINVAL,
                    "%zu rows of %" PRIu64 " steps are past the limit of %u steps in a batch. Read "
                    "fewer at a time.",
                    runs, most_steps, PXR_MAX_BATCH);
    if (!array_reserve(&self->runs, runs) || !array_reserve(&self->steps, runs * most_steps) ||
        (self->rules.looks_around && !clear_surroundings(self, runs)))
        return fail_no_memory(error, "a batch");
    self->runs.count = runs;
    self->length = (uint32_t)length;
    self->most_steps = (uint32_t)most_steps;
    for (size_t sample = 0; sample < runs; sample++)
        self->runs.items[sample] = (run){.mass = 1};
    return 0;
}

int selection_set_n_steps(selection *self, const uint32_t *n_steps, size_t count, pxr_error *error)
{
    if (!array_reserve(&self->n_steps, count))
        return fail_no_memory(error, "n_step");
    uint32_t longest = 1;
    for (size_t i = 0; i < count; i++) {
        self->n_steps.items[i] = n_steps[i];
        longest = (uint32_t)max_u64(longest, n_steps[i]);
    }
    self->n_steps.count = count > 1 ? count : 0;
    self->changes += longest != self->n_step;
    self->n_step = longest;
    return 0;
}

void selection_free(selection *self)
{
    free(self->n_steps.items);
    free(self->runs.items);
    free(self->steps.items);
    free(self->around.items);
    free(self->stretches.items);
    free(self->leaps.blocks);
}

stretch run_stretch(const selection *self, size_t sample, int32_t number)
{
    if ((uint32_t)number < self->runs.items[sample].count) {
        const cursor *at = &run_steps(self, sample)[number].at;
        return (stretch){at->block, at->generation, at->row, 1, number};
    }
    const stretch *each = &self->stretches.items[self->around.items[sample].first_stretch];
    while (!stretch_has(each, number))
        each++;
    return *each;
}

static bool surroundings_are_intact(const selection *self, const surroundings *around)
{
    for (uint32_t i = 0; i < around->stretches; i++) {
        const stretch *each = &self->stretches.items[around->first_stretch + i];
        if (!cursor_intact(self->ring, each->block, each->generation))
            return false;
    }
    const cursor *aside = &around->aside.at;
    return !(aside->header.flags & ROW_STEP) ||
           cursor_intact(self->ring, aside->block, aside->generation);
}

bool run_is_intact(const selection *self, size_t sample)
{
    const step *steps = run_steps(self, sample);
    uint32_t count = self->runs.items[sample].count;
    if (count == 0)
        return true;
    for (uint32_t i = 0; i < count; i++) {
        const cursor *at = &steps[i].at;
        bool checked =
            i && at->block == steps[i - 1].at.block && at->generation == steps[i - 1].at.generation;
        if (!checked && !cursor_intact(self->ring, at->block, at->generation))
            return false;
    }
    const surroundings *around = self->rules.looks_around ? &self->around.items[sample] : NULL;
    if (around && !surroundings_are_intact(self, around))
        return false;
    /* A column's value goes with its slot, which may be before its block goes. */
    return !pxr_ring_schema(self->ring)->mutable_bytes || !(steps->at.header.flags & ROW_STEP) ||
           (around ? around->oldest : steps->at.header.ticket) >= ring_window(self->ring).low;
}

size_t runs_intact_until(const selection *self, size_t first, size_t end)
{
    bool is_one_row = self->most_steps == 1 && !self->rules.looks_around &&
                      !pxr_ring_schema(self->ring)->mutable_bytes;
    for (; first < end; first++) {
        const cursor *at = &run_steps(self, first)->at;
        if (is_one_row && self->runs.items[first].count
                ? !cursor_intact(self->ring, at->block, at->generation)
                : !run_is_intact(self, first))
            break;
    }
    return first;
}

/* Add the steps in the rows after the run's last. True if one more follows past the limit. */
static bool walk_rows(const pxr_ring *ring, step *steps, uint32_t limit, bool ignores_last,
                      uint32_t *count)
{
    row_header headers[HEADERS_AT_ONCE];
    step *from = &steps[*count - 1];
    uint32_t room = limit - *count;
    uint32_t found = cursor_steps_after(
        ring, &from->at, (uint32_t)min_u64(room + !ignores_last, HEADERS_AT_ONCE), headers);
    for (uint32_t i = 0; i < found; i++) {
        from[i].last = false;
        if (i == room)
            return true;
        from[i + 1].at = from->at;
        from[i + 1].at.row += i + 1;
        from[i + 1].at.header = headers[i];
        ++*count;
    }
    return false;
}

run_end run_walk(const pxr_ring *ring, step *steps, uint32_t limit, bool cross_episodes,
                 bool ignores_last, uint32_t *count)
{
    for (*count = 1;; ++*count) {
        if (walk_rows(ring, steps, limit, ignores_last, count))
            return RUN_FULL;
        step *current = &steps[*count - 1];
        current->last = current->at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED);
        if (*count == limit && ignores_last)
            return RUN_FULL;
        cursor next = current->at;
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
