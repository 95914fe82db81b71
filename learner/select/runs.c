#include "learner/select/runs.h"

#include "learner/select/around.h"
#include "learner/select/ends.h"

static void widen_reach(run_rules *self, const pxr_offsets *rule)
{
    bool is_next = rule->part == PXR_PART_NEXT_OBS;
    offset_reach *from = &self->from[is_next ? ANCHOR_END : ANCHOR_START];
    for (uint32_t i = 0; i < rule->count; i++) {
        int32_t number = rule->steps[i];
        if (is_next || (rule->part == PXR_PART_OBS && !self->no_final_obs))
            number = step_of_observation(number + is_next);
        uint32_t *side = number < 0 ? &from->behind : &from->ahead;
        *side = (uint32_t)max_u64(*side, (uint32_t)abs(number));
        if (rule->part == PXR_PART_REWARD && number > 0)
            self->reward_ahead = (uint32_t)max_u64(self->reward_ahead, (uint32_t)number);
    }
    self->reward_has_offsets |= rule->part == PXR_PART_REWARD;
}

run_rules run_rules_of(const pxr_read_options *options)
{
    run_rules rules = {.cross_episodes = options->cross_episodes,
                       .pad = options->pad == true,
                       .pads_lost_ends = options->pad == PXR_UNSET,
                       .offsets_keep_ends = options->edge == PXR_UNSET,
                       .arrival = options->layout == PXR_LAYOUT_ARRIVAL,
                       .has_offsets = options->offsets_count,
                       .has_future = options->future_mask,
                       .edge = options->edge == PXR_UNSET ? PXR_EDGE_INSIDE : options->edge,
                       .no_final_obs = options->no_final_obs,
                       .stride = options->stride,
                       .future_gamma = options->future_gamma};
    rules.looks_around = rules.arrival || rules.has_offsets || rules.has_future;
    for (uint32_t i = 0; i < options->offsets_count; i++)
        widen_reach(&rules, options->offsets[i]);
    return rules;
}

bool run_awaits_ends(const selection *self)
{
    return self->n_step > 1 || self->rules.pad || self->rules.pads_lost_ends ||
           self->rules.looks_around;
}

/* A run may cross episodes, but the window of its last position does not. */
static run_end walk_windows(selection *self, size_t sample)
{
    step *steps = run_steps(self, sample);
    uint32_t *count = &self->runs.items[sample].count;
    if (!self->rules.cross_episodes)
        return run_walk(self->ring, steps, self->most_steps, false, self->rules.ignores_last,
                        count);
    run_end end = run_walk(self->ring, steps, self->length, true, false, count);
    if (end != RUN_FULL || self->n_step == 1)
        return end;
    end = run_walk(self->ring, steps + self->length - 1, self->n_step, false, false, count);
    *count += self->length - 1;
    return end;
}

/* The positions that the steps walked can fill. In the arrival layout an episode has one more. */
static uint32_t count_positions(const selection *self, size_t sample)
{
    uint32_t count = self->runs.items[sample].count;
    uint32_t finals = 0;
    for (uint32_t i = 0; self->rules.arrival && i < count; i++)
        finals += run_steps(self, sample)[i].last;
    return count + finals;
}

/* Give each final observation its position. From the back, so that no step is overwritten. */
static void insert_finals(selection *self, size_t sample)
{
    step *steps = run_steps(self, sample);
    run *whole = &self->runs.items[sample];
    uint32_t position = count_positions(self, sample);
    uint32_t positions = (uint32_t)min_u64(position, self->length);
    for (uint32_t i = whole->count; i--;) {
        cursor at = steps[i].at;
        if (steps[i].last && --position < positions) {
            steps[position] = (step){at, .last = true};
            steps[position].at.header.flags &= ~(uint32_t)ROW_FIRST;
        }
        if (--position < positions)
            steps[position] = (step){.at = at};
    }
    steps->at.header.flags |= ROW_FIRST;
    whole->count = positions;
}

static verdict judge_length(selection *self, size_t sample)
{
    run_end end = walk_windows(self, sample);
    if (end == RUN_FULL || end == RUN_LOST)
        return end == RUN_FULL ? WHOLE : NOT_YET;
    uint64_t spare = minus_or_zero(self->length, count_positions(self, sample));
    if (end == RUN_PENDING)
        return self->rules.arrival && !spare ? WHOLE : NOT_YET;
    /* An episode's end may cut a window short, but must leave every position its step. */
    if (!spare || self->rules.pad)
        return WHOLE;
    return self->rules.pads_lost_ends &&
                   end_needs_sample(self, sample, spare, self->rules.cross_episodes)
               ? WHOLE
               : NEVER;
}

static verdict judge_surroundings(selection *self, size_t sample)
{
    around_begin(self, sample);
    verdict found = self->rules.has_offsets ? around_find_offsets(self, sample) : WHOLE;
    if (found == WHOLE && self->rules.has_future)
        found = around_draw_future(self, sample);
    if (found == WHOLE && self->rules.arrival)
        found = around_find_arrival(self, sample);
    if (found == WHOLE && self->rules.arrival)
        insert_finals(self, sample);
    if (found != WHOLE)
        self->runs.items[sample].count = 1;
    return found;
}

verdict run_judge(selection *self, size_t sample)
{
    if (!is_on_stride(&self->rules, run_steps(self, sample)->at.header)) {
        self->runs.items[sample].count = 1;
        return NEVER;
    }
    verdict found = judge_length(self, sample);
    return found == WHOLE && self->rules.looks_around ? judge_surroundings(self, sample) : found;
}

bool run_follow(selection *self, size_t sample)
{
    if (walk_windows(self, sample) == RUN_LOST)
        return false;
    if (self->rules.has_offsets) {
        around_begin(self, sample);
        around_find_offsets(self, sample);
    }
    return true;
}
