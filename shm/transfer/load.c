#include "shm/transfer/load.h"

#include "lib/codec/codec.h"
#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/index.h"
#include "shm/log/queue.h"
#include "shm/region/backing.h"
#include "shm/region/division.h"
#include "shm/region/names.h"
#include "shm/region/sizing.h"
#include "shm/side/columns.h"
#include "shm/transfer/source.h"

#define LOADED_GENERATION 1ULL

static bool list_block(pxr_transfer *self, uint32_t number, uint64_t stream, uint32_t sequence)
{
    listed_block *loaded = array_push(&self->blocks.found);
    if (loaded)
        loaded->at = (cursor){.block = number, .stream = stream, .sequence = sequence};
    return loaded;
}

/* Rebuild the block's entry and its steps' index entries from its rows. */
static int index_rows(pxr_transfer *self, uint32_t number, const snapshot_record *record,
                      pxr_error *error)
{
    pxr_ring *ring = self->ring;
    block_entry *entry = &ring->blocks[number];
    block_view block = source_block(self, record);
    block_survey found;
    int status = source_survey(self, record, &found, error);
    if (status)
        return status;
    for (uint32_t row = 0; row < record->rows; row++) {
        row_header header = view_header(&block, row);
        if (!(header.flags & ROW_STEP))
            continue;
        if (ring->layout.row_value_bytes) {
            cursor at = {.block = number, .row = row, .header = header};
            step_set_values(ring, 0, &at, source_values(self, record, row));
        } else if (ring->config.mode == PXR_REPLAY && header.ticket >= self->trailer.low) {
            word_column_put(ring, header.ticket, bits_from_float(source_priority(&block, row)));
            index_install(ring, header.ticket, number, row);
        }
    }
    block_rows rows = {.count = record->rows,
                       .step_end = found.step_end,
                       .shared = found.last_stream != record->stream};
    poke(&entry->first_ticket, found.first_ticket);
    poke(&entry->end_ticket, found.end_ticket);
    poke(&entry->committed, rows_pack(rows));
    /* A shared block ends one stream's chain and starts another's. */
    bool listed = list_block(self, number, record->stream, record->sequence) &&
                  (!rows.shared || list_block(self, number, found.last_stream, record->sequence));
    return listed ? 0 : fail_no_memory(error, "a snapshot");
}

static int load_block(pxr_transfer *self, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    uint32_t number = (uint32_t)self->blocks_done++;
    snapshot_record record;
    int status = source_next_block(self, &record, error);
    if (status)
        return status;
    if (!backing_extend(ring, number + 1))
        return fail_errno(error, "cannot get the %s that \"%.300s\" needs (path= loads it to disk)",
                          SIZE_TEXT(self->trailer.records * ring->config.block_bytes), self->path);

    uint8_t *memory = ring->base + block_offset(ring, number);
    const uint8_t *data = self->record + sizeof record;
    size_t row_bytes = (size_t)record.rows * ring->layout.row.bytes;
    memcpy(memory, data, record.data_bytes);
    memcpy(memory + ring->config.block_bytes - row_bytes, data + record.data_bytes, row_bytes);
    block_entry *entry = &ring->blocks[number];
    poke(&entry->stream, record.stream);
    poke(&entry->sequence, record.sequence);
    poke(&entry->data_bytes, record.data_bytes);
    poke(&entry->released, LOADED_GENERATION << 32 | record.released_rows);
    poke(&entry->word, LOADED_GENERATION << 32 | BLOCK_SEALED);
    return index_rows(self, number, &record, error);
}

static int load_values(pxr_transfer *self, pxr_error *error)
{
    const pxr_schema *schema = self->ring->schema;
    snapshot_values record;
    int status = source_next_values(self, &record, error);
    for (const uint8_t *value = self->record + sizeof record; !status && record.steps--;) {
        cursor at = {.header.ticket = self->trailer.head - ++self->values_done};
        if (at.header.ticket >= peek(&self->ring->state->low))
            step_set_values(self->ring, 0, &at, value);
        value += schema->mutable_bytes;
    }
    return status;
}

static void link_back(pxr_ring *ring, uint32_t number, uint64_t link)
{
    block_view view = block_contents(ring, number);
    memcpy((uint8_t *)view_row(&view, 0) + offsetof(row_header, previous), &link, sizeof link);
}

/* Give the rows of format 1, whose blocks are sorted by stream, what FEATURE_HISTORY adds. */
static void add_history(pxr_transfer *self)
{
    const listed_block *loaded = self->blocks.found.items;
    uint32_t position = 0;
    for (size_t i = 0; i < self->blocks.found.count; i++) {
        const cursor *at = &loaded[i].at;
        block_view view = block_contents(self->ring, at->block);
        if (i == 0 || loaded[i - 1].at.stream != at->stream)
            position = UNKNOWN_POSITION;
        uint32_t rows = block_committed(self->ring, &self->ring->blocks[at->block]).count;
        for (uint32_t row = 0; row < rows; row++) {
            row_header header = view_header(&view, row);
            position = header.flags & ROW_FIRST ? 0 : position;
            if (header.flags & ROW_STEP) {
                header.flags |= position << ROW_POSITION_SHIFT;
                position += position < ROW_LAST_POSITION;
            } else {
                header.stream = at->stream;
            }
            memcpy((uint8_t *)view_row(&view, row), &header, sizeof header);
        }
    }
}

static void link_chains(pxr_transfer *self)
{
    const listed_block *loaded = self->blocks.found.items;
    block_list_sort_by_stream(&self->blocks);
    if (!has_feature(&self->saved.config, FEATURE_HISTORY))
        add_history(self);
    for (uint32_t number = 0; number < self->blocks_done; number++)
        link_back(self->ring, number, 0);
    for (size_t i = 1; i < self->blocks.found.count; i++) {
        const cursor *before = &loaded[i - 1].at;
        const cursor *after = &loaded[i].at;
        if (before->stream != after->stream)
            continue;
        poke(&self->ring->blocks[before->block].next, link_to(after->block, LOADED_GENERATION));
        if (before->sequence + 1 == after->sequence)
            link_back(self->ring, after->block, link_to(before->block, LOADED_GENERATION));
    }
}

static int finish(pxr_transfer *self, pxr_error *error)
{
    const snapshot_trailer *trailer = &self->trailer;
    region_state *state = self->ring->state;
    int status = source_finish(self, error);
    if (status)
        return status;
    poke(&state->max_priority, bits_from_float(trailer->max_priority + 0.0F));
    poke(&state->head, trailer->head);
    raise_to(&state->low, uint64_t, trailer->low);
    poke(&state->streams_opened, trailer->streams_opened);
    poke(&state->streams_before_job, trailer->streams_opened);
    poke(&state->episodes, trailer->episodes);
    poke(&state->delivered, trailer->delivered);
    poke(&state->ratio_start, trailer->ratio_start);
    poke(&state->ratio_forgiven, trailer->ratio_forgiven);
    poke(&state->weights_base, trailer->weights_version);
    poke(&state->memory_limited, trailer->memory_limited);
    if (self->ring->config.mode == PXR_QUEUE) {
        queue_finish_clear(self->ring);
        queue_recount(self->ring);
    }
    status = ring_announce(self->unborn, self->ring, error);
    self->unborn = NULL;
    self->complete = status == 0;
    return status;
}

int load_rest(pxr_transfer *self, pxr_error *error)
{
    return transfer_lacks_values(self) ? load_values(self, error) : finish(self, error);
}

static int load_step(pxr_transfer *self, pxr_error *error)
{
    if (self->blocks_done < self->trailer.records)
        return load_block(self, error);
    link_chains(self);
    self->step = load_rest;
    return 0;
}

static bool is_stored_as_saved(const pxr_ring *ring, const region_header *saved)
{
    for (size_t i = 0; i < ring->schema->fields.count; i++) {
        const field *now = &ring->schema->fields.items[i];
        const field *was = &saved->schema->fields.items[i];
        if (field_codec(now, ring->config.codec) != field_codec(was, saved->config.codec) ||
            field_max_error(now, ring->config.max_error) !=
                field_max_error(was, saved->config.max_error) ||
            field_quality(now, ring->config.quality) != field_quality(was, saved->config.quality))
            return false;
    }
    return true;
}

/* Tickets that have gone round take all the cells that they can, so the blocks get theirs first. */
static void divide_as_saved(pxr_transfer *self)
{
    pxr_ring *ring = self->ring;
    const region_config *saved = &self->saved.config;
    double scale = (double)ring->config.memory / (double)saved->memory;
    double bytes = (double)self->trailer.records * saved->block_bytes * scale;
    if (is_stored_as_saved(ring, &self->saved))
        division_add_blocks(ring, (uint64_t)(bytes / ring->config.block_bytes));
    division_add_cells(ring, self->trailer.head);
}

int load_prepare_ring(pxr_transfer *self, const region_config *config, const pxr_schema *schema,
                      const pxr_ring_options *options, pxr_error *error)
{
    pxr_ring *ring;
    region_config loaded = *config;
    loaded.origin = self->trailer.checksum;
    loaded.ratio_was_set = self->saved.config.ratio_was_set;
    int status = ring_prepare(&loaded, schema, options, &self->unborn, &ring, error);
    if (status)
        return status;
    self->ring = ring;
    divide_as_saved(self);
    return backing_cover_tickets(ring, self->trailer.head)
               ? 0
               : fail_errno(error, "cannot get the index that \"%.300s\" needs", self->path);
}

static int make_ring(pxr_transfer *self, const pxr_ring_options *options, pxr_error *error)
{
    const region_header *saved = &self->saved;
    region_config config = saved->config;
    uint64_t room = 0;
    if ((options->capacity && options->capacity != config.capacity) ||
        (options->memory && options->memory != config.memory) ||
        (options->max_error && options->max_error != config.max_error) ||
        (options->quality && options->quality != config.quality) ||
        (options->replay_ratio != 0 && options->replay_ratio != config.replay_ratio))
        return fail(
            error, -EINVAL,
            "\"%.300s\" was saved with another size, max_error, quality or replay_ratio. To change "
            "them, use pxr_load_as_begin().",
            self->path);
    pxr_reclaim();
    /* What the saving machine had free must not bind this one. */
    if (!config.reserved_at_once && config.capacity && !room_to_grow(options, &room, NULL))
        sizing_enlarge(&config, saved->schema, room);
    self->trailer.memory_limited &= config.block_count == saved->config.block_count;
    /* These leave the geometry as it is, and all reads need the first. */
    config.format_version = FORMAT_VERSION;
    config.features |=
        FEATURE_HISTORY |
        (config.mode == PXR_REPLAY ? FEATURE_LIVE_RATIO | FEATURE_PRIORITY_MARKS : 0);
    return load_prepare_ring(self, &config, saved->schema, options, error);
}

int pxr_load_begin(const char *path, const pxr_ring_options *given, pxr_transfer **transfer,
                   pxr_error *error)
{
    int status = given ? check_started(given, "pxr_ring_options", error) : 0;
    if (status)
        return status;
    pxr_ring_options options = given ? *given : (pxr_ring_options)PXR_RING_OPTIONS_INIT;
    pxr_transfer *self = NULL;
    if (options.name)
        status = name_check(options.name, error);
    if (!status)
        status = source_open(path, load_step, &self, error);
    if (status)
        return status;
    status = make_ring(self, &options, error);
    if (status)
        pxr_transfer_end(self);
    else
        *transfer = self;
    return status;
}

int pxr_ring_load(const char *path, const pxr_ring_options *options, pxr_ring **ring,
                  pxr_error *error)
{
    pxr_transfer *transfer;
    int status = pxr_load_begin(path, options, &transfer, error);
    return status ? status : transfer_run(transfer, ring, error);
}
