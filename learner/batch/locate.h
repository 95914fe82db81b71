/* Which row holds an item of an output: at its anchor, or some steps from there. */
#pragma once

#include "learner/batch/outputs.h"
#include "learner/select/runs.h"

/* The position whose steps an output's item belongs to. Past the run, it is padding. */
static inline uint32_t output_position(const output *out, const selection *chosen, size_t sample,
                                       uint32_t item)
{
    return out->from.per_sample ? run_positions(chosen, sample) - 1 : item;
}

/* For a field with no offsets: the step whose block holds it, and its row. NULL for padding. */
static inline const cursor *output_locate(const output *out, const selection *chosen, size_t sample,
                                          uint32_t position, uint32_t *row)
{
    if (position >= chosen->runs.items[sample].count)
        return NULL;
    const step *found = run_steps(chosen, sample) + position;
    if (out->from.anchor != ANCHOR_START)
        found = out->from.anchor == ANCHOR_END
                    ? run_steps(chosen, sample) + run_window_end(chosen, sample, position)
                    : &chosen->around.items[sample].aside;
    bool is_final = chosen->rules.arrival && found->last;
    /* A step starts from the observation in the row before its own. */
    *row =
        (uint32_t)minus_or_zero(found->at.row + out->from.offset + is_final, out->is_observation);
    return is_final && !out->is_observation ? NULL : &found->at;
}

/* The numbers of a position's anchor, and of the first and last steps found of its episode. */
typedef struct bounds {
    int32_t anchor;
    int32_t first;
    int32_t last;
    bool has_final; /* the observation after `last` counts as part of the episode */
} bounds;

static inline bounds output_bounds(const output *out, const selection *chosen, size_t sample,
                                   uint32_t position)
{
    const step *own = run_steps(chosen, sample) + position;
    uint64_t before =
        min_u64(row_position(own->at.header), position + chosen->around.items[sample].before);
    uint32_t end =
        out->from.anchor == ANCHOR_END ? run_window_end(chosen, sample, position) : position;
    return (bounds){
        (int32_t)end, (int32_t)position - (int32_t)before, (int32_t)(position + own->after),
        out->is_observation && (out->from.anchor != ANCHOR_START || !chosen->rules.no_final_obs)};
}

/* Where an offset leads, or else the nearest that its episode has. */
typedef struct target {
    int32_t number;
    bool row_before; /* the observation that the step starts from */
    bool is_padded;
} target;

static inline target output_target(const output *out, bounds episode, uint32_t time)
{
    int32_t offset = out->offsets[time] + out->from.offset;
    int32_t number = episode.anchor + (episode.has_final ? step_of_observation(offset) : offset);
    if (number < episode.first)
        return (target){episode.first, out->is_observation, true};
    if (number > episode.last)
        return (target){episode.last, false, true};
    return (target){number, out->is_observation && (offset <= 0 || !episode.has_final), false};
}

static inline bool target_is_blank(target self, const selection *chosen)
{
    return self.is_padded && chosen->rules.edge != PXR_EDGE_CLAMP;
}

static inline uint32_t target_row(target self, const stretch *in)
{
    return (uint32_t)minus_or_zero(in->row + (uint32_t)(self.number - in->number), self.row_before);
}
