/* Walking a sample's run, and whatever else its read's options ask for. */
#pragma once

#include "learner/select/selection.h"

/* From options that are checked, and whose pointers still hold. */
run_rules run_rules_of(const pxr_read_options *options);

/* Whether a reset or a close, which takes no ticket, can make a run whole. */
bool run_awaits_ends(const selection *self);

/*
 * Walk the run whose first cursor is set. If it falls short, so does a run from any of the steps
 * that it is left with.
 */
verdict run_judge(selection *self, size_t sample);

/* The same for a gather, which pads what is missing. False if the first step is gone. */
bool run_follow(selection *self, size_t sample);

/* Whether a step that is found makes a whole run, with nothing to walk. */
static inline bool run_is_one_step(const selection *self)
{
    return self->most_steps == 1 && self->rules.ignores_last && self->rules.stride <= 1;
}

/* An observation `offset` steps on is read from this step: a later one need not be taken yet. */
static inline int32_t step_of_observation(int32_t offset)
{
    return offset - (offset > 0);
}
