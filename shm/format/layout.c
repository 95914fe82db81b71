#include "shm/format/layout.h"

#include "lib/codec/codec.h"

#include <math.h>

#define SHORT_LOG_ENTRIES 16384

/* A queue's cells for rows that its blocks seldom get would cost more than they save. */
#define BLOCK_BYTES_PER_COLUMN_BYTE 4

/* A loader that falls further behind than this reads every priority, which then costs no more. */
static uint64_t log_entries(const region_config *config)
{
    if (has_feature(config, FEATURE_LONG_LOG))
        return config->slots / 2 | 1; /* odd, so that an entry's tag differs from lap to lap */
    return config->mode == PXR_REPLAY ? min_u64(config->slots / 8 + 1, SHORT_LOG_ENTRIES) : 0;
}

uint64_t layout_largest_row(const pxr_schema *schema)
{
    uint64_t bytes = row_layout_of(schema).bytes;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (each->frame_bytes)
            bytes += each->spec.stack * (padded_bytes(each->frame_bytes) + sizeof(frame_ref));
    }
    return bytes;
}

uint64_t layout_column_bytes(const pxr_schema *schema, uint32_t *offsets)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (offsets)
            offsets[i] = (uint32_t)bytes;
        bytes += each->spec.is_mutable ? sizeof(column_entry) + round_up(each->bytes, 8) : 0;
    }
    return bytes;
}

uint64_t layout_row_share(const region_config *config, const pxr_schema *schema)
{
    uint64_t columns = config->mode == PXR_QUEUE ? layout_column_bytes(schema, NULL) : 0;
    uint64_t row = row_layout_of(schema).bytes;
    uint64_t wanted = min_u64(BLOCK_BYTES_PER_COLUMN_BYTE * columns, layout_largest_row(schema));
    return max_u64(max_u64(row, wanted), sizeof(row_header));
}

void layout_place(region_layout *layout, const region_config *config, const pxr_schema *schema)
{
    layout->row = row_layout_of(schema);
    layout->rows_per_block = (uint32_t)(config->block_bytes / layout_row_share(config, schema));
    layout->row_bits = bits_for(layout->rows_per_block);
    layout->place_bits = layout->row_bits + bits_for(config->block_count);
    layout->mailbox_bytes = (uint32_t)round_up(layout->row.reply_end + schema->fields.count, 64);
    layout->log_entries = log_entries(config);
    layout->seat_bits =
        bits_for(FIRST_WRITER_SEAT + max_u64(config->writer_seats, FEW_WRITER_SEATS));
    layout->seats_offset = round_up(SCHEMA_OFFSET + config->schema_bytes, 64);
    layout->table_offset =
        layout->seats_offset + (FIRST_WRITER_SEAT + config->writer_seats) * sizeof(seat_entry);
    layout->log_offset = layout->table_offset + config->block_count * sizeof(block_entry);
    layout->index_offset = round_up(layout->log_offset + layout->log_entries * 8, 64);
    layout->columns_offset =
        round_up(layout->index_offset + config->slots * sizeof(index_entry), 64);
    layout->column_bytes = layout_column_bytes(schema, layout->column_offsets);
    layout->spares = UPDATERS + config->writer_seats;
    layout->row_value_bytes = config->mode == PXR_QUEUE ? schema->mutable_bytes : 0;
    layout->cells = config->mode == PXR_QUEUE
                        ? (uint64_t)config->block_count * layout->rows_per_block
                        : config->slots;
    bool divides = has_feature(config, FEATURE_DIVISION);
    uint64_t columns = (layout->spares + layout->cells) * layout->column_bytes;
    layout->mailboxes_offset = round_up(layout->columns_offset + (divides ? 0 : columns), 64);
    layout->blocks_offset =
        round_up(layout->mailboxes_offset + (uint64_t)config->writer_seats * layout->mailbox_bytes,
                 REGION_ALIGNMENT);
    layout->total_bytes =
        round_up(layout->blocks_offset + (uint64_t)config->block_count * config->block_bytes,
                 REGION_ALIGNMENT);
    layout->divided_bytes = 0;
    if (divides) {
        layout->total_bytes = config->memory / REGION_ALIGNMENT * REGION_ALIGNMENT;
        layout->columns_offset = minus_or_zero(layout->total_bytes, columns);
        layout->divided_bytes = minus_or_zero(
            layout->total_bytes, layout->blocks_offset + layout->spares * layout->column_bytes);
    }
}

/* All the blocks leave a cell, and all the cells leave the blocks that the writers need. */
static bool division_fits(const region_layout *layout, const region_config *config)
{
    return config->mode == PXR_REPLAY && layout->column_bytes && config->reserved_at_once &&
           !has_feature(config, FEATURE_LAZY_TABLES) &&
           (uint64_t)config->block_count * config->block_bytes + layout->column_bytes <=
               layout->divided_bytes &&
           layout_sure_blocks(layout, config) > 2ULL * config->writer_seats;
}

bool layout_derive(region_layout *layout, const region_config *config, const pxr_schema *schema)
{
    bool sane = config->mode <= PXR_QUEUE && !codecs_check(schema, STORAGE_OF(config), NULL) &&
                config->level >= CODEC_MIN_LEVEL && config->level <= CODEC_MAX_LEVEL &&
                config->backing <= PXR_BACKING_FILE && config->replay_ratio >= 0 &&
                isfinite(config->replay_ratio) && !config->name[sizeof config->name - 1] &&
                config->slots >= 1 && config->slots <= PXR_MAX_CAPACITY &&
                config->memory <= PXR_MAX_MEMORY && config->block_count <= MAX_BLOCKS &&
                config->writer_seats >= 1 && config->writer_seats <= layout_most_writers(config) &&
                config->block_count > 2 * config->writer_seats && config->block_bytes % 64 == 0 &&
                config->block_bytes <= MAX_BLOCK_BYTES && schema_has_observation(schema) &&
                config->block_bytes >= 2 * layout_largest_row(schema);
    bool has_columns = has_feature(config, FEATURE_COLUMNS);
    if (!sane || has_columns != (schema->mutable_bytes != 0))
        return false;
    layout_place(layout, config, schema);
    return layout_fits(layout, config) &&
           (!has_feature(config, FEATURE_DIVISION) || division_fits(layout, config));
}
