/* The steps that a selector chose for a batch. The later stages know nothing else of the read. */
#pragma once

#include "learner/select/leaps.h"
#include "shm/log/held.h"
#include "shm/log/queue.h"

/* What is at one position of a run. */
typedef struct step {
    cursor at;
    bool last;      /* of its episode. In the arrival layout: the observation that it led to */
    uint32_t after; /* with offsets: the steps of its episode that were found after it */
} step;

/* Consecutive steps of one stream, which make one sample. With none, it is padding. */
typedef struct run {
    uint32_t count;
    uint64_t draws; /* made for it so far */
    double mass;    /* its probability, up to a factor */
} run;

/* The step that a value is counted from: a window's first, its last, or one drawn further on. */
typedef enum anchor { ANCHOR_START, ANCHOR_END, ANCHOR_FUTURE } anchor;

/* The furthest steps, each way, that offsets name. Both are 0 at least. */
typedef struct offset_reach {
    uint32_t behind;
    uint32_t ahead;
} offset_reach;

/* What a read's options ask of each run. */
typedef struct run_rules {
    bool cross_episodes;
    bool pad;
    bool pads_lost_ends; /* by default: a run may end early if no whole one holds its steps */
    bool
        offsets_keep_ends; /* by default: offsets may leave an episode that is too short for them */
    bool arrival;
    bool has_offsets;
    bool has_future;
    bool looks_around; /* any of the last three */
    bool ignores_last; /* nothing asks whether a run's last step ends its episode */
    bool no_final_obs;
    uint32_t edge;
    uint32_t stride;
    offset_reach from[ANCHOR_END + 1];
    bool reward_has_offsets;
    uint32_t reward_ahead; /* the furthest of them, or 0 */
    double future_gamma;
} run_rules;

/* Steps of one episode in consecutive rows of one block. Steps are numbered from a run's first. */
typedef struct stretch {
    uint32_t block;
    uint32_t generation;
    uint32_t row;
    uint32_t count;
    int32_t number;
} stretch;

static inline bool stretch_has(const stretch *self, int32_t number)
{
    return (uint32_t)(number - self->number) < self->count;
}

/* The steps outside a run that its sample also needs. */
typedef struct surroundings {
    uint32_t first_stretch;
    uint32_t stretches;
    uint32_t before; /* steps found before the run, in its first episode */
    int32_t ending;  /* the number of the step after it that ends its last episode, or 0 */
    uint64_t oldest; /* ticket */
    step aside;      /* the future step, or in the arrival layout the one before the run */
    uint64_t future_steps;
} surroundings;

/* A run has `length` positions, and at each a window of up to `n_step` steps begins. */
typedef struct selection {
    const pxr_ring *ring;
    run_rules rules;
    const ticket_list *among; /* NULL, or the only starts, sorted */
    uint64_t ends_kept;       /* runs so far that were whole only so that an end is not lost */
    uint64_t random_key;      /* of this batch */
    uint32_t length;
    uint32_t n_step;
    ARRAY(uint32_t) n_steps; /* by sample, each up to `n_step`; or empty */
    uint32_t changes;        /* of `n_step`, so far */
    double gamma;
    uint32_t most_steps; /* in a run */
    ARRAY(run) runs;
    ARRAY(step) steps;
    ARRAY(surroundings) around; /* by sample, if the rules look around */
    ARRAY(stretch) stretches;
    bool out_of_memory; /* for a stretch, so the batch must not be used */
    leap_table leaps;   /* for future steps */
} selection;

/* Start afresh, with empty runs. */
int selection_resize(selection *self, size_t runs, uint64_t length, pxr_error *error);

/* One for all samples, or one for each. */
int selection_set_n_steps(selection *self, const uint32_t *n_steps, size_t count, pxr_error *error);

void selection_free(selection *self);

static inline step *run_steps(const selection *self, size_t sample)
{
    return &self->steps.items[sample * self->most_steps];
}

/* Those that are not padding. */
static inline uint32_t run_positions(const selection *self, size_t sample)
{
    return (uint32_t)min_u64(self->runs.items[sample].count, self->length);
}

/* The number of the last step in the window that begins at `position`. */
static inline uint32_t run_window_end(const selection *self, size_t sample, uint32_t position)
{
    if (self->n_step == 1)
        return position;
    uint32_t n_step = self->n_steps.count ? self->n_steps.items[sample] : self->n_step;
    uint32_t end = (uint32_t)min_u64(position + n_step, self->runs.items[sample].count) - 1;
    if (!self->rules.cross_episodes)
        return end;
    while (position < end && !run_steps(self, sample)[position].last)
        position++;
    return position;
}

/* The stretch that holds step `number`, which must have been found. */
stretch run_stretch(const selection *self, size_t sample, int32_t number);

/* Call after copying all that a sample needs. False if any of it was overwritten meanwhile. */
bool run_is_intact(const selection *self, size_t sample);

/* The first of the samples [first, end) that is not intact, or else `end`. */
size_t runs_intact_until(const selection *self, size_t first, size_t end);

typedef enum verdict { WHOLE, NOT_YET, NEVER } verdict;
typedef enum run_end { RUN_FULL, RUN_EPISODE_ENDED, RUN_PENDING, RUN_LOST } run_end;

/*
 * Extend a run from steps[0].at to at most `limit` steps, noting which are last in an episode. For
 * the step at the limit that takes a look at one more row, unless it `ignores_last`.
 */
run_end run_walk(const pxr_ring *ring, step *steps, uint32_t limit, bool cross_episodes,
                 bool ignores_last, uint32_t *count);

/* What is kept of a selection until its batch is delivered. */
typedef struct receipt {
    uint32_t samples;
    uint32_t length;
    uint32_t steps; /* without padding */
    uint32_t clears;
    cursor_list releases;   /* the last step in each block, of those that a queue must get back */
    ARRAY(uint64_t) tokens; /* of the requests to answer */
    ticket_list trace;      /* what its selector needs to choose it again */
} receipt;
