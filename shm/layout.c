#include "shm/layout.h"

#include "lib/compress.h"
#include "lib/delta.h"
#include "lib/error.h"

#include <math.h>

/* Smaller blocks than this are claimed so often that the search for a victim shows. */
#define ROOMY_BLOCK_BYTES (64 * KIB)

/* A ring with only a capacity can add blocks freely, so it has seats for at least this many. */
#define SPARE_WRITERS 1024

/* With only `memory`, the index is sized for frames that compress this well, and no better. */
#define BEST_DELTA_RATIO 32
#define BEST_ZSTD_RATIO 64
#define LEAST_ZSTD_BYTES 16

static uint32_t bits_for(uint64_t count)
{
    return count > 1 ? 64 - (uint32_t)__builtin_clzll(count - 1) : 0;
}

static uint64_t row_bytes(const pxr_schema *schema)
{
    row_layout row;
    row_layout_init(&row, schema);
    return row.bytes;
}

/* A row with a whole observation that did not compress. */
static uint64_t largest_row(const pxr_schema *schema)
{
    uint64_t bytes = row_bytes(schema);
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (each->frame_bytes)
            bytes += each->spec.stack * (delta_padded_bytes(each->frame_bytes) + sizeof(frame_ref));
    }
    return bytes;
}

static uint64_t small_step_bytes(const region_config *config, const pxr_schema *schema, bool likely)
{
    uint64_t bytes = row_bytes(schema) + sizeof(index_entry);
    for (size_t i = 0; i < schema->fields.count; i++) {
        uint64_t frame = schema->fields.items[i].frame_bytes;
        uint64_t least = frame;
        if (config->codec == PXR_CODEC_DELTA)
            least = max_u64(delta_bitmap_bytes(frame), likely ? frame / BEST_DELTA_RATIO : 0);
        if (config->codec == PXR_CODEC_ZSTD)
            least = max_u64(LEAST_ZSTD_BYTES, likely ? min_u64(frame / BEST_ZSTD_RATIO, 256) : 0);
        bytes += min_u64(least, frame);
    }
    return bytes;
}

uint64_t layout_least_step_bytes(const region_config *config, const pxr_schema *schema)
{
    return small_step_bytes(config, schema, false);
}

static void place_tables(region_layout *layout, const region_config *config,
                         const pxr_schema *schema)
{
    row_layout_init(&layout->row, schema);
    layout->rows_per_block = config->block_bytes / layout->row.bytes;
    layout->row_bits = bits_for(layout->rows_per_block);
    layout->place_bits = layout->row_bits + bits_for(config->block_count);
    layout->mailbox_bytes = (uint32_t)round_up(layout->row.action_end + schema->fields.count, 64);
    layout->log_entries =
        config->mode == PXR_REPLAY ? min_u64(config->slots / 8 + 1, UPDATE_LOG_ENTRIES) : 0;
    layout->peers_offset = round_up(SCHEMA_OFFSET + config->schema_bytes, 64);
    layout->table_offset =
        layout->peers_offset + (FIRST_WRITER_SEAT + config->writer_seats) * sizeof(peer);
    layout->log_offset = layout->table_offset + config->block_count * sizeof(block);
    layout->index_offset = round_up(layout->log_offset + layout->log_entries * 8, 64);
    layout->mailboxes_offset =
        round_up(layout->index_offset + config->slots * sizeof(index_entry), 64);
    layout->blocks_offset =
        round_up(layout->mailboxes_offset + (uint64_t)config->writer_seats * layout->mailbox_bytes,
                 PAGE_BYTES);
    layout->total_bytes = round_up(
        layout->blocks_offset + (uint64_t)config->block_count * config->block_bytes, PAGE_BYTES);
}

static bool has_observation(const pxr_schema *schema)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        if (schema->fields.items[i].spec.role == PXR_OBSERVATION)
            return true;
    }
    return false;
}

bool layout_derive(region_layout *layout, const region_config *config, const pxr_schema *schema)
{
    bool sane = config->mode <= PXR_QUEUE && config->codec <= PXR_CODEC_ZSTD &&
                config->level >= COMPRESS_MIN_LEVEL && config->level <= COMPRESS_MAX_LEVEL &&
                config->backing <= PXR_BACKING_FILE && config->replay_ratio >= 0 &&
                isfinite(config->replay_ratio) && !config->name[sizeof config->name - 1] &&
                config->slots >= 1 && config->slots <= PXR_MAX_CAPACITY &&
                config->memory <= PXR_MAX_MEMORY && config->block_count <= MAX_BLOCKS &&
                config->writer_seats >= 1 && config->writer_seats <= PXR_MAX_STREAMS &&
                config->block_count > 2 * config->writer_seats && config->block_bytes % 64 == 0 &&
                config->block_bytes <= MAX_BLOCK_BYTES && has_observation(schema) &&
                config->block_bytes >= 2 * largest_row(schema);
    if (!sane)
        return false;
    place_tables(layout, config, schema);
    return layout->total_bytes <= config->memory;
}

/* Each stream wastes about one block and each block one context: this balances the two. */
static uint64_t best_block_bytes(const region_config *config, const pxr_schema *schema,
                                 uint64_t memory, uint32_t streams)
{
    double context = (double)largest_row(schema);
    double filled = (double)memory;
    if (config->capacity)
        filled = fmin(filled, (double)config->capacity * context);
    double best = fmax(sqrt(context * filled / streams), fmin(filled / streams, ROOMY_BLOCK_BYTES));
    return (uint64_t)fmin(fmax(best, 4 * context), MAX_BLOCK_BYTES);
}

static void set_blocks(region_config *config, uint64_t count)
{
    config->block_count = (uint32_t)min_u64(count, MAX_BLOCKS);
    config->writer_seats = (uint32_t)min_u64(excess(config->block_count, 1) / 2, PXR_MAX_STREAMS);
}

static uint32_t whole_block_bytes(uint64_t wanted, const pxr_schema *schema)
{
    uint64_t least = 2 * largest_row(schema);
    uint64_t unit = wanted >= 4 * PAGE_BYTES ? PAGE_BYTES : 64;
    return (uint32_t)(wanted / unit * unit >= least ? wanted / unit * unit : round_up(least, 64));
}

static uint64_t total_bytes(const region_config *config, const pxr_schema *schema)
{
    region_layout layout;
    place_tables(&layout, config, schema);
    return layout.total_bytes;
}

uint64_t layout_worst_case(const region_config *config, const pxr_schema *schema, uint32_t streams)
{
    /* Episodes of one step take two rows each, and a block loses a row at either end. */
    region_config trial = *config;
    uint64_t row = largest_row(schema);
    trial.slots = config->capacity;
    trial.block_bytes =
        whole_block_bytes(best_block_bytes(config, schema, UINT64_MAX, streams), schema);
    uint64_t rows = max_u64(excess(trial.block_bytes / row, 1), 1);
    set_blocks(&trial, 2 * config->capacity / rows + 2 * max_u64(streams, SPARE_WRITERS) + 4);
    return min_u64(total_bytes(&trial, schema) + PAGE_BYTES, PXR_MAX_MEMORY);
}

uint64_t layout_memory_for(const region_config *config, const pxr_schema *schema, uint64_t writers)
{
    region_config trial = *config;
    trial.slots = 1;
    trial.block_bytes = whole_block_bytes(0, schema);
    set_blocks(&trial, 2 * writers + 1);
    uint64_t without_index = total_bytes(&trial, schema);
    uint64_t step = layout_least_step_bytes(config, schema);
    /* The index and its log take at most 17 bytes for each step that could fit. */
    uint64_t index = without_index / (step - 17) * 17;
    if (config->capacity)
        index = min_u64(index, config->capacity * 17);
    /* A little over, so that the figure is still enough after it is rounded for a message. */
    return (without_index + index + 2 * PAGE_BYTES) / 16 * 17;
}

/* As many blocks as fit in the memory. */
static void fit_blocks(region_config *config, const pxr_schema *schema)
{
    uint64_t fits = 0;
    uint64_t too_many = min_u64(config->memory / config->block_bytes, MAX_BLOCKS) + 1;
    while (too_many - fits > 1) {
        uint64_t middle = (fits + too_many) / 2;
        set_blocks(config, middle);
        *(total_bytes(config, schema) <= config->memory ? &fits : &too_many) = middle;
    }
    set_blocks(config, fits);
}

int layout_plan(region_config *config, const pxr_schema *schema, uint32_t streams, pxr_error *error)
{
    if (!has_observation(schema))
        return fail(error, -EINVAL, "the schema has no observation. Add at least one such field.");
    uint64_t fitting = config->memory / small_step_bytes(config, schema, !config->capacity);
    config->slots =
        max_u64(min_u64(fitting, config->capacity ? config->capacity : PXR_MAX_CAPACITY), 1);

    /* Shrink the blocks until the hinted streams fit, or they can shrink no more. */
    uint64_t wanted = min_u64(best_block_bytes(config, schema, config->memory, streams),
                              config->memory / (2ULL * streams + 1));
    wanted = max_u64(wanted, min_u64(config->memory / MAX_BLOCKS, MAX_BLOCK_BYTES));
    for (;; wanted -= wanted / 8 + 1) {
        config->block_bytes = whole_block_bytes(wanted, schema);
        fit_blocks(config, schema);
        if (config->writer_seats >= streams || wanted < 2 * largest_row(schema))
            break;
    }
    if (config->writer_seats == 0)
        return fail(error, -EINVAL,
                    "%s is too little memory for steps of %s. One writer needs memory=%s, and %u "
                    "need %s.",
                    SIZE_TEXT(config->memory), SIZE_TEXT(schema->step_bytes),
                    SIZE_TEXT(layout_memory_for(config, schema, 1)), streams,
                    SIZE_TEXT(layout_memory_for(config, schema, streams)));
    return 0;
}
