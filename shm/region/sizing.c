#include "shm/region/sizing.h"

#include "lib/codec/codec.h"
#include "lib/error.h"

#include <math.h>

/* Smaller blocks than this are claimed so often that the search for a victim shows. */
#define ROOMY_BLOCK_BYTES (64 * KIB)

/* But each stream wastes about one, so it should have this many. */
#define BLOCKS_PER_STREAM 8

/* The index and its log take at most this much for each slot. */
#define SLOT_BYTES (sizeof(index_entry) + sizeof(uint64_t) / 2 + 1)

/* A ring with only a capacity can add blocks freely, so it has seats for at least this many. */
#define SPARE_WRITERS 1024

/* An odd number of cache lines. */
#define SKEW_BYTES (5 * 64)

/* With only `memory`, the index is sized for steps as small as is `likely`, and no smaller. */
static uint64_t small_step_bytes(const region_config *config, const pxr_schema *schema, bool likely)
{
    uint64_t bytes = row_layout_of(schema).bytes + sizeof(index_entry);
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        const codec_ops *codec = field_quality(each, config->quality)
                                     ? &codec_lossy
                                     : codec_numbered(field_codec(each, config->codec));
        if (each->spec.dtype != PXR_TEXT) /* which takes no piece while it repeats */
            bytes += min_u64(codec->least_bytes(each->frame_bytes, likely), each->frame_bytes);
    }
    return bytes;
}

uint64_t sizing_least_step_bytes(const region_config *config, const pxr_schema *schema)
{
    return small_step_bytes(config, schema, false);
}

/* Each stream wastes about one block and each block one context: this balances the two. */
static uint64_t best_block_bytes(const region_config *config, const pxr_schema *schema,
                                 uint64_t memory, uint32_t streams)
{
    double context = (double)layout_largest_row(schema);
    double share = (double)layout_row_share(config, schema);
    double cell = config->mode == PXR_QUEUE ? (double)layout_column_bytes(schema, NULL) : 0;
    double for_blocks = (double)memory * share / (share + cell);
    double filled = for_blocks;
    if (config->capacity)
        filled = fmin(filled, (double)config->capacity * context);
    double roomy = fmin(fmin(filled, for_blocks / BLOCKS_PER_STREAM) / streams, ROOMY_BLOCK_BYTES);
    double best = fmax(sqrt(context * filled / streams), roomy);
    return (uint64_t)fmin(fmax(best, 4 * context), MAX_BLOCK_BYTES);
}

static void set_blocks(region_config *config, uint64_t count)
{
    config->block_count = (uint32_t)min_u64(count, MAX_BLOCKS);
    config->writer_seats =
        (uint32_t)min_u64(minus_or_zero(config->block_count, 1) / 2, layout_most_writers(config));
}

static uint32_t whole_block_bytes(uint64_t wanted, const pxr_schema *schema)
{
    uint64_t least = 2 * layout_largest_row(schema);
    uint64_t unit = wanted >= 4 * REGION_ALIGNMENT ? REGION_ALIGNMENT : 64;
    return (uint32_t)(wanted / unit * unit >= least ? wanted / unit * unit : round_up(least, 64));
}

/*
 * Streams in lock step write at the same offset of their blocks. With blocks of whole pages, all
 * those rows would compete for a few sets of each cache. Frames put streams out of step anyway.
 */
static uint32_t skewed(uint32_t block_bytes, const region_config *config, const pxr_schema *schema)
{
    bool only_rows = layout_largest_row(schema) == row_layout_of(schema).bytes;
    bool helps = only_rows && config->backing != PXR_BACKING_FILE &&
                 block_bytes % REGION_ALIGNMENT == 0 &&
                 block_bytes >= 4 * layout_largest_row(schema) + SKEW_BYTES;
    return helps ? block_bytes - SKEW_BYTES : block_bytes;
}

static uint64_t total_bytes(const region_config *config, const pxr_schema *schema)
{
    region_layout layout;
    layout_place(&layout, config, schema);
    return layout.total_bytes;
}

uint64_t sizing_most_blocks(const region_config *config, const pxr_schema *schema, uint64_t steps)
{
    /* Episodes of one step take two rows each, and a block loses a row at either end. */
    uint64_t rows = max_u64(minus_or_zero(config->block_bytes / layout_largest_row(schema), 1), 1);
    return 2 * steps / rows;
}

static uint64_t worst_case_with_blocks(region_config trial, const pxr_schema *schema,
                                       uint32_t streams)
{
    trial.slots = trial.capacity;
    set_blocks(&trial, sizing_most_blocks(&trial, schema, trial.capacity) +
                           2 * max_u64(streams, SPARE_WRITERS) + 4);
    return min_u64(total_bytes(&trial, schema) + REGION_ALIGNMENT, PXR_MAX_MEMORY);
}

uint64_t sizing_worst_case(const region_config *config, const pxr_schema *schema, uint32_t streams)
{
    region_config trial = *config;
    trial.block_bytes =
        whole_block_bytes(best_block_bytes(config, schema, UINT64_MAX, streams), schema);
    trial.block_bytes = skewed(trial.block_bytes, config, schema);
    return worst_case_with_blocks(trial, schema, streams);
}

/* Of a block, if the step's newest frames do not compress. */
static uint64_t whole_step_bytes(const pxr_schema *schema)
{
    uint64_t bytes = row_layout_of(schema).bytes;
    for (size_t i = 0; i < schema->fields.count; i++)
        bytes += padded_bytes(schema->fields.items[i].frame_bytes);
    return bytes;
}

uint64_t sizing_full_bytes(const region_config *config, const region_layout *layout,
                           const pxr_schema *schema)
{
    uint64_t rows = (config->block_bytes - layout_largest_row(schema)) / whole_step_bytes(schema);
    uint64_t bytes = layout->blocks_offset + (config->slots / rows + 1) * config->block_bytes;
    return config->reserved_at_once ? layout->total_bytes : min_u64(bytes, layout->total_bytes);
}

/*
 * The memory for which a ring gets one slot. A slot with columns is dear, so room is left for
 * spares, and for frames that compress badly. Frames that are counted whole need less of that.
 */
static uint64_t slot_share(const region_config *config, const pxr_schema *schema, bool likely)
{
    uint64_t cell = layout_column_bytes(schema, NULL);
    uint64_t step = small_step_bytes(config, schema, likely);
    uint64_t frames = step - row_layout_of(schema).bytes - sizeof(index_entry);
    uint64_t largest = layout_largest_row(schema);
    bool are_whole = frames > largest / 2;
    return step + min_u64(cell, largest / (are_whole ? 8 : 4)) + cell + cell / 8;
}

uint64_t sizing_memory_for(const region_config *config, const pxr_schema *schema, uint64_t writers)
{
    region_config trial = *config;
    trial.slots = 1;
    trial.block_bytes = whole_block_bytes(0, schema);
    set_blocks(&trial, 2 * writers + 1);
    uint64_t without_index = total_bytes(&trial, schema);
    uint64_t step = slot_share(config, schema, false);
    uint64_t slot = SLOT_BYTES + layout_column_bytes(schema, NULL);
    uint64_t index = without_index / (step - slot) * slot;
    if (config->capacity)
        index = min_u64(index, config->capacity * slot);
    /* A little over, so that the figure is still enough after it is rounded for a message. */
    return (without_index + index + 2 * REGION_ALIGNMENT) / 16 * 17;
}

/* As many blocks as fit in the memory. */
static void fit_blocks(region_config *config, const pxr_schema *schema)
{
    uint64_t fits = 0;
    uint64_t too_many = min_u64(config->memory / config->block_bytes, MAX_BLOCKS) + 1;
    while (too_many - fits > 1) {
        uint64_t middle = (fits + too_many) / 2;
        region_layout layout;
        set_blocks(config, middle);
        layout_place(&layout, config, schema);
        *(layout_fits(&layout, config) ? &fits : &too_many) = middle;
    }
    set_blocks(config, fits);
}

static void fit_slots(region_config *config, const pxr_schema *schema)
{
    uint64_t fitting = minus_or_zero(config->memory, UPDATERS * layout_column_bytes(schema, NULL)) /
                       slot_share(config, schema, !config->capacity);
    if (schema->mutable_bytes)
        fitting = min_u64(fitting, MAX_COLUMN_SLOTS);
    config->slots =
        max_u64(min_u64(fitting, config->capacity ? config->capacity : PXR_MAX_CAPACITY), 1);
}

/*
 * The cells were counted for frames that compress well. If frames that do not would hold a tenth
 * more steps with the room of the cells that they never reach, let blocks and cells share it.
 */
static void allow_division(region_config *config, const pxr_schema *schema, uint32_t streams)
{
    region_config divided = *config;
    region_layout layout;
    divided.features |= FEATURE_DIVISION;
    /* The table of blocks takes some of the room, so it is first placed as large as it can be. */
    divided.block_count = (uint32_t)min_u64(config->memory / config->block_bytes, MAX_BLOCKS);
    layout_place(&layout, &divided, schema);
    uint64_t fewest_cells = layout.divided_bytes / (whole_step_bytes(schema) + layout.column_bytes);
    uint64_t for_blocks = layout.divided_bytes - fewest_cells * layout.column_bytes;
    divided.block_count = (uint32_t)min_u64(for_blocks / config->block_bytes, MAX_BLOCKS);
    layout_place(&layout, &divided, schema);
    divided.writer_seats = (uint32_t)min_u64(
        config->writer_seats, minus_or_zero(layout_sure_blocks(&layout, &divided), 1) / 2);
    if (config->block_count < divided.block_count * 9 / 10 &&
        divided.writer_seats >= min_u64(streams, config->writer_seats) &&
        layout_derive(&layout, &divided, schema))
        *config = divided;
}

void sizing_enlarge(region_config *config, const pxr_schema *schema, uint64_t room)
{
    region_config larger = *config;
    larger.memory = min_u64(worst_case_with_blocks(larger, schema, 1), room);
    fit_slots(&larger, schema);
    fit_blocks(&larger, schema);
    if (larger.block_count > config->block_count && larger.slots >= config->slots)
        *config = larger;
}

int sizing_plan(region_config *config, const pxr_schema *schema, uint32_t streams, pxr_error *error)
{
    if (!schema_has_observation(schema))
        return fail(error, -EINVAL, "the schema has no observation. Add at least one such field.");
    fit_slots(config, schema);

    /* Shrink the blocks until the hinted streams fit, or they can shrink no more. */
    uint64_t wanted = min_u64(best_block_bytes(config, schema, config->memory, streams),
                              config->memory / (2ULL * streams + 1));
    wanted = max_u64(wanted, min_u64(config->memory / MAX_BLOCKS, MAX_BLOCK_BYTES));
    for (;; wanted -= wanted / 8 + 1) {
        config->block_bytes = skewed(whole_block_bytes(wanted, schema), config, schema);
        fit_blocks(config, schema);
        if (config->writer_seats >= streams || wanted < 2 * layout_largest_row(schema))
            break;
    }
    if (config->writer_seats == 0)
        return fail(error, -EINVAL,
                    "%s is too little memory for steps of %s%s. One writer needs memory=%s, and %u "
                    "need %s.",
                    SIZE_TEXT(config->memory), SIZE_TEXT(schema->step_bytes),
                    schema->mutable_bytes ? ", whose mutable fields are not compressed, and need "
                                            "spare copies for each writer and updater"
                                          : "",
                    SIZE_TEXT(sizing_memory_for(config, schema, 1)), streams,
                    SIZE_TEXT(sizing_memory_for(config, schema, streams)));
    allow_division(config, schema, streams);
    return 0;
}
