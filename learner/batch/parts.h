/* The parts that a batch can have, and where the values of each come from. */
#pragma once

#include "learner/select/selection.h"

#define PART_COUNT 21

/* The steps that one position of a run covers. */
typedef struct span {
    const step *at[ANCHOR_END + 1];
    uint32_t count; /* of the steps up to the end, whose rewards make its return */
    bool is_final;  /* it is a final observation or padding, and no step */
    double gamma;
    uint64_t future_steps;
} span;

typedef struct part part;

/* A part with no dtype of its own has an output for each field of its role. */
struct part {
    const char *name;
    void (*compute)(const part *self, const span *steps, size_t count, void *items);
    uint32_t dtype;
    anchor anchor;
    uint32_t flag; /* enum row_flag, for a part that tests one */
    uint32_t role;
    int32_t offset;  /* in steps. One past a step is the observation that it led to */
    uint8_t padding; /* each byte of an item with no step */
    bool per_sample; /* only the run's last position has it */
};

/* In the order of their bits in enum pxr_part. */
extern const part parts[PART_COUNT];

/* Padding gets a span from which every part computes its padding. */
static inline void span_find(const selection *chosen, size_t sample, uint32_t position,
                             span *restrict found)
{
    static const step no_step;
    if (position >= chosen->runs.items[sample].count) {
        *found = (span){{&no_step, &no_step}, 1, .is_final = true};
        return;
    }
    const step *start = run_steps(chosen, sample) + position;
    found->count = run_window_end(chosen, sample, position) - position + 1;
    found->at[ANCHOR_START] = start;
    found->at[ANCHOR_END] = start + found->count - 1;
    found->gamma = chosen->gamma;
    found->future_steps = chosen->rules.has_future ? chosen->around.items[sample].future_steps : 0;
    found->is_final = chosen->rules.arrival && start->last;
    /* An arrival's reward and flags are those of the step that led to it. */
    if (chosen->rules.arrival && !found->is_final)
        found->at[ANCHOR_END] = position == 0    ? &chosen->around.items[sample].aside
                                : start[-1].last ? &no_step
                                                 : start - 1;
}
