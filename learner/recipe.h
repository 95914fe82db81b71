/* A loader's options, checked and turned into the list of arrays that each batch has. */
#ifndef PXR_LEARNER_RECIPE_H
#define PXR_LEARNER_RECIPE_H

#include "learner/staged.h"
#include "shm/log/ring.h"

typedef struct output {
    pxr_output info;
    const field *of;    /* or NULL */
    expand_shape shape; /* its stack is 0 unless the field is stored as frames */
    float *norm;        /* pairs of mean and std, or NULL */
    uint32_t norm_count;
} output;

typedef struct recipe {
    /* Those that do not apply to the read are neutral, and its pointers are NULL. */
    pxr_read_options options;
    ring_facts facts;
    bool over_time; /* batches are [B, T] */
    bool from_queue;
    ARRAY(output) outputs;
} recipe;

int recipe_init(recipe *self, const pxr_ring *ring, const pxr_read_options *given,
                pxr_error *error);
void recipe_free(recipe *self);

int check_beta(double beta, pxr_error *error);

/* ---- outputs.c ---- */

int recipe_list_outputs(recipe *self, const pxr_schema *schema, pxr_error *error);

#endif
