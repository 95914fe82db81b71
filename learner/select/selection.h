/* The steps that a selector chose for a batch. The later stages know nothing else of the read. */
#pragma once

#include "shm/log/queue.h"

typedef struct step {
    cursor at;
    bool last; /* of its episode */
} step;

/* Consecutive steps of one stream, which make one sample. With none, it is padding. */
typedef struct run {
    uint32_t count;
    uint64_t draws; /* made for it so far */
    double mass;    /* its probability, up to a factor */
} run;

/* A run has `length` positions, and at each a window of up to `n_step` steps begins. */
typedef struct selection {
    const pxr_ring *ring;
    uint64_t random_key; /* of this batch */
    uint32_t length;
    uint32_t n_step;
    uint32_t stride; /* the most steps in a run */
    ARRAY(run) runs;
    ARRAY(step) steps;
} selection;

/* Start afresh, with empty runs. */
int selection_resize(selection *self, size_t runs, uint64_t length, pxr_error *error);

static inline step *run_steps(const selection *self, size_t sample)
{
    return &self->steps.items[sample * self->stride];
}

typedef enum run_end { RUN_FULL, RUN_EPISODE_ENDED, RUN_PENDING, RUN_LOST } run_end;

/* Extend a run from steps[0].at to at most `limit` steps, noting which are last in an episode. */
run_end run_walk(const pxr_ring *ring, step *steps, uint32_t limit, bool cross_episodes,
                 uint32_t *count);

/* What is kept of a selection until its batch is delivered. */
typedef struct receipt {
    uint32_t samples;
    uint32_t length;
    uint32_t steps; /* without padding */
    uint32_t clears;
    cursor_list releases;   /* the last step in each block, of those that a queue must get back */
    ARRAY(uint64_t) tokens; /* of the requests to answer */
} receipt;
