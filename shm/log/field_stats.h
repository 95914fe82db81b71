/* What a field's frames cost and how they are stored, from the rows of blocks. */
#pragma once

#include "lib/codec/codec.h"
#include "shm/format/rows.h"

/* The encoding in use is judged by this many of the newest rows. */
#define RECENT_ROWS 16

/* Start it zeroed. */
typedef struct field_tally {
    uint64_t bytes;
    uint64_t steps;
    uint64_t rows;
    uint32_t encodings[ENCODINGS];
} field_tally;

/* Add field `number` of the last `most` of a block's `rows`. */
void field_tally_add(field_tally *sum, const block_view *view, const field *of, uint32_t number,
                     uint32_t rows, uint32_t most);

pxr_field_stats field_stats_of(const field_tally *sample, const field_tally *recent);
