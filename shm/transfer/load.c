/* Loading a snapshot into a new ring, which nobody else can open until it is whole. */
#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/index.h"
#include "shm/log/queue.h"
#include "shm/region/backing.h"
#include "shm/region/names.h"
#include "shm/region/sizing.h"
#include "shm/side/columns.h"
#include "shm/side/priorities.h"
#include "shm/transfer/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#define LOADED_GENERATION 1ULL

static int damaged(const pxr_transfer *self, const char *problem, pxr_error *error)
{
    return fail_damaged(error, self->path, problem);
}

static int read_at(pxr_transfer *self, void *data, uint64_t bytes, uint64_t offset,
                   pxr_error *error)
{
    return read_stored(self->file.fd, data, bytes, offset, self->path, error);
}

/* Read the next record, of either kind, into the buffer. */
static int read_checked(pxr_transfer *self, uint64_t bytes, pxr_error *error)
{
    int status = read_at(self, self->record, bytes, self->offset, error);
    if (status)
        return status;
    self->checksum = record_checksum(self->checksum, self->record, bytes);
    self->offset += bytes;
    return memcmp(self->record, &self->checksum, sizeof self->checksum) == 0
               ? 0
               : damaged(self, "a block fails its checksum", error);
}

static int read_record(pxr_transfer *self, snapshot_record *record, pxr_error *error)
{
    const pxr_ring *ring = self->ring;
    int status = read_at(self, record, sizeof *record, self->offset, error);
    if (status)
        return status;
    uint64_t bytes = record_bytes(record, &ring->layout.row);
    if (record->data_bytes + (uint64_t)record->rows * ring->layout.row.bytes >
            ring->config.block_bytes ||
        bytes > self->total_bytes || record->released_rows > record->rows ||
        record->stream >= self->trailer.streams_opened)
        return damaged(self, "a block is impossible", error);
    return read_checked(self, bytes, error);
}

static bool list_block(pxr_transfer *self, uint32_t number, uint64_t stream, uint32_t sequence)
{
    listed_block *loaded = array_push(&self->blocks.found);
    if (loaded)
        loaded->at = (cursor){.block = number, .stream = stream, .sequence = sequence};
    return loaded;
}

/* Rebuild the block's entry and its steps' index entries from its rows. */
static int index_rows(pxr_transfer *self, uint32_t number, const snapshot_record *record,
                      const uint8_t *priorities, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    block_entry *entry = &ring->blocks[number];
    block_view view = block_contents(ring, number);
    block_rows rows = {.count = record->rows};
    uint64_t last_stream = record->stream;
    for (uint32_t row = 0; row < record->rows; row++) {
        row_header header = view_header(&view, row);
        float priority;
        memcpy(&priority, priorities + row * sizeof priority, sizeof priority);
        if (!(header.flags & ROW_STEP)) {
            if (has_feature(&ring->config, FEATURE_SHARED_BLOCKS))
                last_stream = header.stream;
            continue;
        }
        if (row == 0 || header.ticket >= self->trailer.head ||
            header.ticket < peek(&entry->end_ticket) || priority_check(priority, 0, NULL))
            return damaged(self, "a step is impossible", error);
        if (rows.step_end == 0)
            poke(&entry->first_ticket, header.ticket);
        poke(&entry->end_ticket, header.ticket + 1);
        rows.step_end = row + 1;
        if (ring->config.mode == PXR_REPLAY && header.ticket >= self->trailer.low) {
            priority_install(ring, header.ticket, &priority);
            index_install(ring, header.ticket, number, row);
        }
    }
    rows.shared = last_stream != record->stream;
    poke(&entry->committed, rows_pack(rows));
    /* A shared block ends one stream's chain and starts another's. */
    bool listed = list_block(self, number, record->stream, record->sequence) &&
                  (!rows.shared || list_block(self, number, last_stream, record->sequence));
    return listed ? 0 : fail_no_memory(error, "a snapshot");
}

static int load_block(pxr_transfer *self, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    uint32_t number = (uint32_t)self->blocks_done++;
    snapshot_record record;
    int status = read_record(self, &record, error);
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
    return index_rows(self, number, &record, data + record.data_bytes + row_bytes, error);
}

static int load_values(pxr_transfer *self, pxr_error *error)
{
    const pxr_schema *schema = self->ring->schema;
    snapshot_values record;
    int status = read_at(self, &record, sizeof record, self->offset, error);
    if (status)
        return status;
    uint64_t bytes = sizeof record + record.steps * schema->mutable_bytes;
    if (record.steps - 1 >= values_per_record(schema) || bytes > self->total_bytes ||
        record.steps > self->trailer.head - self->trailer.low - self->values_done)
        return damaged(self, "its mutable fields are impossible", error);
    status = read_checked(self, bytes, error);
    for (const uint8_t *value = self->record + sizeof record; !status && record.steps--;) {
        uint64_t ticket = self->trailer.head - ++self->values_done;
        for (uint32_t i = 0; i < schema->fields.count; i++) {
            if (!schema->fields.items[i].spec.is_mutable)
                continue;
            column_put(self->ring, 0, i, ticket, value);
            value += schema->fields.items[i].bytes;
        }
    }
    return status;
}

static void link_back(pxr_ring *ring, uint32_t number, uint64_t link)
{
    block_view view = block_contents(ring, number);
    if (has_feature(&ring->config, FEATURE_HISTORY))
        memcpy((uint8_t *)view_row(&view, 0) + offsetof(row_header, previous), &link, sizeof link);
}

static void link_chains(pxr_transfer *self)
{
    const listed_block *loaded = self->blocks.found.items;
    block_list_sort_by_stream(&self->blocks);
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
    if (self->offset + sizeof *trailer != trailer->file_bytes ||
        self->checksum != trailer->last_checksum)
        return damaged(self, "its blocks do not match its trailer", error);
    link_chains(self);
    raise_to(&state->max_priority, uint32_t, bits_from_float(trailer->max_priority));
    poke(&state->head, trailer->head);
    poke(&state->low, trailer->low);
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
    int status = ring_announce(self->unborn, self->ring, error);
    self->unborn = NULL;
    self->offset = trailer->file_bytes;
    self->complete = status == 0;
    return status;
}

static int load_step(pxr_transfer *self, pxr_error *error)
{
    if (self->blocks_done < self->trailer.records)
        return load_block(self, error);
    return transfer_lacks_values(self) ? load_values(self, error) : finish(self, error);
}

/* The header comes before the trailer, which a newer feature may have changed. */
static int read_header(pxr_transfer *self, region_header *header, pxr_error *error)
{
    struct stat facts;
    snapshot_header start = {0};
    self->file.fd = file_open(self->path, O_RDONLY | O_NONBLOCK);
    if (self->file.fd < 0 || fstat(self->file.fd, &facts) != 0)
        return fail_errno(error, "cannot open the snapshot \"%.300s\"", self->path);
    self->total_bytes = (uint64_t)facts.st_size;
    /* A file that is too short is told by its magic. */
    if (S_ISREG(facts.st_mode) && !file_read(self->file.fd, &start, sizeof start, 0) &&
        errno != EBADMSG)
        return fail_errno(error, "cannot read \"%.300s\"", self->path);
    int status = version_check(&start, SNAPSHOT_MAGIC, "snapshot", self->path, error);
    if (!status && self->total_bytes < SNAPSHOT_SCHEMA_OFFSET)
        status = damaged(self, "it is cut short", error);
    if (!status)
        status = header_read(self->file.fd, sizeof start, SNAPSHOT_SCHEMA_OFFSET, self->path,
                             header, error);
    if (!status && (start.zero || start.format_version != header->config.format_version))
        status = damaged(self, "its header is wrong", error);
    return status;
}

/* Before any record, so that a cut file is refused before any memory is reserved. */
static int read_trailer(pxr_transfer *self, const region_config *config, pxr_error *error)
{
    snapshot_trailer *trailer = &self->trailer;
    int status =
        read_at(self, trailer, sizeof *trailer, self->total_bytes - sizeof *trailer, error);
    if (status)
        return status;
    if (memcmp(trailer->magic, TRAILER_MAGIC, MAGIC_BYTES) != 0 ||
        trailer->file_bytes != self->total_bytes)
        return damaged(self, "it is cut short, or has something after its end", error);
    if (trailer->checksum != trailer_checksum(trailer) || trailer->low > trailer->head ||
        trailer->head > INT64_MAX / 2 || trailer->streams_opened > INT64_MAX / 2 ||
        !(trailer->max_priority >= 1) || priority_check(trailer->max_priority, 0, NULL))
        return damaged(self, "its trailer is wrong", error);
    if (trailer->records > config->block_count)
        return damaged(self, "it has more blocks than its ring", error);
    return 0;
}

static int make_ring(pxr_transfer *self, const region_header *saved,
                     const pxr_ring_options *options, pxr_error *error)
{
    region_config config = saved->config;
    pxr_ring *ring;
    uint64_t room = 0;
    self->checksum = config.checksum;
    self->offset = SNAPSHOT_SCHEMA_OFFSET + config.schema_bytes;
    pxr_reclaim();
    /* What the saving machine had free must not bind this one. */
    if (!config.reserved_at_once && config.capacity && !room_to_grow(options, &room, NULL))
        sizing_enlarge(&config, saved->schema, room);
    self->trailer.memory_limited &= config.block_count == saved->config.block_count;
    int status = ring_prepare(&config, saved->schema, options, &self->unborn, &ring, error);
    if (status)
        return status;
    self->ring = ring;
    return backing_cover_tickets(ring, self->trailer.head)
               ? 0
               : fail_errno(error, "cannot get the index that \"%.300s\" needs", self->path);
}

int pxr_load_begin(const char *path, const pxr_ring_options *given, pxr_transfer **transfer,
                   pxr_error *error)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    pxr_transfer *self = NULL;
    int status =
        given ? struct_import(&options, sizeof options, given, "pxr_ring_options", error) : 0;
    if (!status && options.name)
        status = name_check(options.name, error);
    if (!status)
        status = transfer_create(path, load_step, &self, error);
    if (status)
        return status;
    self->loading = true;
    region_header saved = {0};
    status = read_header(self, &saved, error);
    if (!status)
        status = read_trailer(self, &saved.config, error);
    if (!status)
        status = make_ring(self, &saved, &options, error);
    pxr_schema_free(saved.schema);
    if (!status)
        status = transfer_make_buffer(self, self->total_bytes, error);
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
