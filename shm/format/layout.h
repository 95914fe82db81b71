/* Where the parts of a region lie, given its configuration and schema. */
#pragma once

#include "shm/format/rows.h"
#include "shm/format/versions.h"

typedef struct region_layout {
    row_layout row;
    uint32_t rows_per_block;
    uint32_t row_bits;
    uint32_t place_bits;
    uint32_t seat_bits; /* of an owner; the rest are its epoch */
    uint32_t mailbox_bytes;
    uint64_t log_entries;
    uint64_t seats_offset;
    uint64_t table_offset;
    uint64_t log_offset;
    uint64_t index_offset;
    uint64_t columns_offset;
    uint64_t column_bytes;                   /* of one entry of every column */
    uint32_t column_offsets[PXR_MAX_FIELDS]; /* within those */
    uint32_t spares;                         /* the entries before the cells' */
    uint64_t cells;
    uint64_t row_value_bytes; /* of the mutable fields if cells go with rows, as in a queue, or 0 */
    uint64_t mailboxes_offset;
    uint64_t blocks_offset;
    uint64_t divided_bytes; /* FEATURE_DIVISION: what the blocks and the cells share */
    uint64_t total_bytes;
} region_layout;

/* The bytes of a row with a whole observation that did not compress. */
uint64_t layout_largest_row(const pxr_schema *schema);

/* What the columns take for each cell. `offsets`, unless NULL, gets where each one starts. */
uint64_t layout_column_bytes(const pxr_schema *schema, uint32_t *offsets);

/* A queue with columns has a cell for each row, so it gives a row at least this much of a block. */
uint64_t layout_row_share(const region_config *config, const pxr_schema *schema);

void layout_place(region_layout *layout, const region_config *config, const pxr_schema *schema);

/* The same for a configuration that nobody has vouched for. False if no ring could have it. */
bool layout_derive(region_layout *layout, const region_config *config, const pxr_schema *schema);

static inline bool layout_fits(const region_layout *layout, const region_config *config)
{
    return layout->total_bytes <= config->memory &&
           (!layout->column_bytes || layout->cells <= MAX_COLUMN_SLOTS);
}

/* FEATURE_DIVISION: the blocks that fit beside all the cells. */
static inline uint64_t layout_sure_blocks(const region_layout *layout, const region_config *config)
{
    return minus_or_zero(layout->divided_bytes, layout->cells * layout->column_bytes) /
           config->block_bytes;
}

static inline uint32_t layout_most_writers(const region_config *config)
{
    return has_feature(config, FEATURE_MANY_SEATS) ? PXR_MAX_STREAMS : FEW_WRITER_SEATS;
}

static inline uint32_t bits_for(uint64_t count)
{
    return count > 1 ? 64 - (uint32_t)__builtin_clzll(count - 1) : 0;
}
