/* The parts that a batch can have, and where the values of each come from. */
#pragma once

#include "learner/select/selection.h"

#define PART_COUNT 16

/* The step of a window that a value is counted from. */
typedef enum anchor { ANCHOR_START, ANCHOR_END, ANCHORS } anchor;

/* The steps that one position of a run covers. */
typedef struct span {
    const step *at[ANCHORS];
    double gamma;
    float weight;
} span;

typedef struct part part;

/* A part is computed, or else has an output for each field of its role. */
struct part {
    const char *name;
    void (*compute)(const part *self, const span *steps, void *item);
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

/* Set the anchors. False if the position is padding. */
static inline bool span_find(const selection *chosen, size_t sample, uint32_t position, span *found)
{
    uint32_t count = chosen->runs.items[sample].count;
    if (position >= count)
        return false;
    found->at[ANCHOR_START] = run_steps(chosen, sample) + position;
    found->at[ANCHOR_END] =
        run_steps(chosen, sample) + min_u64(position + chosen->n_step, count) - 1;
    return true;
}
