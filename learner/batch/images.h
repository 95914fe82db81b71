/* The image options of a read: their checking, the shapes they make, and their random draws. */
#pragma once

#include "learner/staged.h"
#include "lib/schema.h"

/* How an image is moved at random: a window slides over it, and `shift` pixels past each edge. */
typedef struct image_moves {
    uint32_t shift;
    uint32_t spare_rows; /* that a crop leaves out */
    uint32_t spare_columns;
    uint32_t draw; /* images with the same one move together */
} image_moves;

/* What the options ask of one field. */
typedef struct image_rule {
    pxr_normalize normalize; /* its count is 0 if there is none */
    uint32_t dtype;
    bool channels_first;
    image_moves moves;
} image_rule;

/* Check the options, and write a rule for each field of the schema. */
int image_rules_import(image_rule *rules, const pxr_read_options *options, const pxr_schema *schema,
                       pxr_error *error);

/* The dtype, shapes and pairs (for free(), or NULL) of a field as read. False if memory ran out. */
bool image_describe(const field *of, const image_rule *rule, pxr_output *info, expand_shape *shape,
                    float **pairs);

static inline bool image_is_moved(const image_moves *moves)
{
    return moves->shift || moves->spare_rows || moves->spare_columns;
}

/* A descriptor with its shifts alone. Outputs of a sample that differ in `apart` move apart. */
frame_descriptor image_draw(const image_moves *moves, uint64_t sample_key, uint64_t apart);
