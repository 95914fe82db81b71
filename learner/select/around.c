#include "learner/select/around.h"

#include "learner/select/ends.h"
#include "lib/random.h"

#include <math.h>

/* Far from the counters that a sample's draws and shifts use. */
#define FUTURE_COUNTER (1ULL << 62)

/* A way along an episode. */
typedef struct trail {
    cursor at;
    uint64_t steps;       /* gone so far */
    surroundings *record; /* of the stretches passed, or NULL to leap over them */
    int32_t origin;       /* the number of the step that it set out from */
} trail;

void around_begin(selection *self, size_t sample)
{
    surroundings *around = &self->around.items[sample];
    /* A sample that is drawn again gives its stretches back, unless another's follow them. */
    if (around->first_stretch + around->stretches == self->stretches.count)
        self->stretches.count = around->first_stretch;
    *around = (surroundings){.first_stretch = (uint32_t)self->stretches.count,
                             .oldest = run_steps(self, sample)->at.header.ticket};
}

static void note_stretch(selection *self, const trail *way, uint32_t row, uint32_t count,
                         int64_t number)
{
    if (!way->record)
        return;
    stretch *added = array_push(&self->stretches);
    self->out_of_memory |= !added;
    if (!added)
        return;
    *added = (stretch){way->at.block, way->at.generation, row, count, (int32_t)number};
    way->record->stretches++;
}

/* Go on until `most` steps are gone. An episode that ends just there is reported as ended. */
static run_end go_on(selection *self, trail *way, uint64_t most)
{
    for (;;) {
        if (!way->record)
            way->steps += leaps_take(&self->leaps, self->ring, &way->at, most - way->steps);
        if (way->at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED))
            break;
        cursor next = way->at;
        walk moved = cursor_next(self->ring, &next);
        if (moved.outcome == WALK_LOST)
            return RUN_LOST;
        if (moved.new_episode)
            break;
        if (way->steps == most || moved.outcome == WALK_PENDING)
            return way->steps == most ? RUN_FULL : RUN_PENDING;
        if (!way->record)
            leaps_learn(&self->leaps, &way->at, &next);
        uint32_t row = next.row;
        if (!cursor_skip(self->ring, &next, most - way->steps - 1))
            return RUN_LOST;
        way->at = next;
        note_stretch(self, way, row, next.row - row + 1, way->origin + (int64_t)way->steps + 1);
        way->steps += next.row - row + 1;
    }
    return RUN_EPISODE_ENDED;
}

/* The same, backwards. False if the steps are no longer held. */
static bool go_back(selection *self, trail *way, uint64_t most)
{
    while (way->steps < most) {
        cursor before = way->at;
        walk_outcome moved = cursor_previous(self->ring, &before);
        uint32_t row = before.row;
        if (moved != WALK_STEP || !cursor_skip_back(self->ring, &before, most - way->steps - 1))
            return moved == WALK_END;
        way->at = before;
        way->steps += row - before.row + 1;
        note_stretch(self, way, before.row, row - before.row + 1, -(int64_t)way->steps);
    }
    return true;
}

/* How far the offsets of one position offset_reach from its own step. */
static offset_reach reach_at(const selection *self, size_t sample, uint32_t position)
{
    const offset_reach *from = self->rules.from;
    uint32_t end = run_window_end(self, sample, position) - position;
    return (offset_reach){
        (uint32_t)max_u64(from[ANCHOR_START].behind, minus_or_zero(from[ANCHOR_END].behind, end)),
        (uint32_t)max_u64(from[ANCHOR_START].ahead, from[ANCHOR_END].ahead + end)};
}

/* Whether an offset names a step before its episode's first, or after one known to be its last. */
static bool leaves_episode(const selection *self, size_t sample, bool last_has_ended)
{
    const step *steps = run_steps(self, sample);
    for (uint32_t position = 0; position < run_positions(self, sample); position++) {
        const step *each = &steps[position];
        offset_reach needed = reach_at(self, sample, position);
        bool has_ended =
            last_has_ended || position + each->after + 1 < self->runs.items[sample].count;
        if (needed.behind > row_position(each->at.header) ||
            (has_ended && needed.ahead > each->after))
            return true;
    }
    return false;
}

/* For a sample whose offsets leave its episode. `end` is how the walk past its run ended. */
static verdict judge_outside(selection *self, size_t sample, run_end end)
{
    if (!self->rules.offsets_keep_ends)
        return NEVER;
    uint32_t after = run_steps(self, sample)->after;
    uint64_t reach = self->length - 1 + steps_needed_after(&self->rules, self->n_step);
    bool has_ended = end == RUN_EPISODE_ENDED || after + 1 < self->runs.items[sample].count;
    if (after > reach || (!has_ended && end == RUN_FULL))
        return NEVER;
    if (!has_ended)
        return NOT_YET;
    return end_needs_sample(self, sample, reach - after, false) ? WHOLE : NEVER;
}

verdict around_find_offsets(selection *self, size_t sample)
{
    surroundings *around = &self->around.items[sample];
    step *steps = run_steps(self, sample);
    uint32_t last = self->runs.items[sample].count - 1;
    uint32_t position = run_positions(self, sample) - 1;

    trail back = {steps->at, .record = around};
    bool is_held = go_back(self, &back, reach_at(self, sample, 0).behind);
    around->before = (uint32_t)back.steps;
    around->oldest = back.at.header.ticket;

    trail on = {steps[last].at, .record = around, .origin = (int32_t)last};
    uint64_t lacking = minus_or_zero(position + reach_at(self, sample, position).ahead, last);
    run_end end = steps[last].last ? RUN_EPISODE_ENDED
                  : lacking        ? go_on(self, &on, lacking)
                                   : RUN_FULL;
    /* The episode may have been ended since the run was walked. */
    steps[last].last = end == RUN_EPISODE_ENDED && !on.steps;
    around->ending = end == RUN_EPISODE_ENDED ? (int32_t)(last + on.steps) : 0;
    steps[last].after = (uint32_t)on.steps;
    for (uint32_t i = last; i--;)
        steps[i].after = steps[i].last ? 0 : steps[i + 1].after + 1;

    verdict found = is_held ? WHOLE : NEVER;
    if (is_held && self->rules.edge == PXR_EDGE_INSIDE &&
        leaves_episode(self, sample, end == RUN_EPISODE_ENDED))
        found = judge_outside(self, sample, end);
    return found == WHOLE && (end == RUN_PENDING || end == RUN_LOST) ? NOT_YET : found;
}

/* Below `choices`, with the chance of k in proportion to gamma ** k. */
static uint64_t draw_distance(uint64_t bits, uint64_t choices, double gamma)
{
    if (gamma == 1 || gamma == 0)
        return gamma == 1 ? random_below(bits, choices) : 0;
    double rate = log(gamma);
    double distance = log1p(random_fraction(bits) * expm1((double)choices * rate)) / rate;
    return min_u64((uint64_t)distance, choices - 1);
}

verdict around_draw_future(selection *self, size_t sample)
{
    const cursor *start = &run_steps(self, sample)->at;
    trail way = {.at = *start};
    if (go_on(self, &way, UINT64_MAX) != RUN_EPISODE_ENDED)
        return NOT_YET;
    uint64_t bits = random_at(random_at(self->random_key, sample), FUTURE_COUNTER);
    uint64_t distance = draw_distance(bits, way.steps + 1, self->rules.future_gamma);
    way = (trail){.at = *start};
    if (go_on(self, &way, distance) == RUN_LOST || way.steps != distance)
        return NOT_YET;
    self->around.items[sample].aside.at = way.at;
    self->around.items[sample].future_steps = distance;
    return WHOLE;
}

verdict around_find_arrival(selection *self, size_t sample)
{
    surroundings *around = &self->around.items[sample];
    trail back = {.at = run_steps(self, sample)->at};
    if (!go_back(self, &back, 1))
        return NEVER;
    if (back.steps)
        around->aside.at = back.at;
    around->oldest = back.at.header.ticket;
    return WHOLE;
}
