/* A batch in staging: first its outputs, or their descriptors, and then the pieces. */
#pragma once

#include "learner/backend.h"
#include "learner/batch/outputs.h"

/* Where the caller will have a batch of this shape expanded. */
typedef struct loan {
    ARRAY(void *) outputs; /* NULL for one that is not wanted */
    uint32_t rows;         /* 0 if there is no loan */
    uint32_t length;
} loan;

typedef struct batch {
    const output_list *outputs;
    ARRAY(staged_output) placed; /* by output */
    staging memory;
    uint64_t bytes;
    uint64_t bytes_passed; /* that were lent, or staged for earlier slices */
    void *const *lent;     /* by output, or NULL. If set, the batch ends up expanded there */
    receipt receipt;
    const field *too_large; /* the last whose packed frames the back end could not take, or NULL */
} batch;

/* Take `bytes` more of the staging, which must be grown before they are used. */
static inline uint64_t batch_take(batch *self, uint64_t bytes)
{
    uint64_t offset = self->bytes;
    self->bytes += round_up(bytes, 8);
    return offset;
}

/* What staging holds for one item: its value, or a descriptor for each of its frames. */
static inline size_t staged_item_bytes(const output *out)
{
    return out->shape.stack ? out->shape.stack * sizeof(frame_descriptor) : out->item_bytes;
}

/* Whether its values go straight to the caller's memory. Frames must be decoded on the way. */
static inline bool batch_bypasses(const batch *self, size_t number)
{
    return self->lent && self->lent[number] && !self->outputs->items[number].shape.stack;
}

/* A sample's first item of output `number`. */
static inline void *batch_items(const batch *self, size_t number, const selection *chosen,
                                size_t sample)
{
    const output *out = &self->outputs->items[number];
    uint8_t *first = batch_bypasses(self, number)
                         ? self->lent[number]
                         : self->memory.host + self->placed.items[number].offset;
    return first + sample * items_per_sample(out, chosen) * staged_item_bytes(out);
}
