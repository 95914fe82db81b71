/* The arrays of a batch: which there are, and where their items come from. */
#pragma once

#include "learner/batch/images.h"
#include "learner/batch/parts.h"
#include "learner/select/reads.h"

typedef struct output {
    pxr_output info;
    part from;
    const field *of;    /* NULL if it is computed */
    expand_shape shape; /* its stack is 0 unless the field is stored as frames */
    float *norm;        /* shape.norm_count pairs of mean and std, or NULL */
    image_moves moves;
    uint32_t apart; /* see image_draw() */
    bool moves_each_step;
    bool is_observation;
    int32_t *offsets;    /* from its anchor, in steps, or NULL for no time axis */
    uint32_t times;      /* their number, or 1 */
    uint64_t item_bytes; /* of the value at one time */
} output;

/* The computed ones come last. */
typedef ARRAY(output) output_list;

/* After a failure the list must still be freed. */
int outputs_list(output_list *self, const read_kind *kind, const pxr_read_options *options,
                 const pxr_schema *schema, pxr_error *error);
void outputs_free(output_list *self);

/* Refuse a batch of this many rows if it could never fit in the host's memory. */
int outputs_check_size(const output_list *self, const pxr_read_options *options, uint64_t rows,
                       pxr_error *error);

static inline uint32_t positions_per_sample(const output *out, const selection *chosen)
{
    return out->from.per_sample ? 1 : chosen->length;
}

static inline uint32_t items_per_sample(const output *out, const selection *chosen)
{
    return positions_per_sample(out, chosen) * out->times;
}
