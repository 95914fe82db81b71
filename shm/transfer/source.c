#include "shm/transfer/source.h"

#include "lib/error.h"
#include "shm/log/ring.h"
#include "shm/side/priorities.h"

#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>

int source_damaged(const pxr_transfer *self, const char *problem, pxr_error *error)
{
    return fail_damaged(error, self->path, problem);
}

int source_read(pxr_transfer *self, void *data, uint64_t bytes, uint64_t offset, pxr_error *error)
{
    return read_stored(self->file.fd, data, bytes, offset, self->path, error);
}

int source_next(pxr_transfer *self, uint64_t bytes, pxr_error *error)
{
    int status = source_read(self, self->record, bytes, self->offset, error);
    if (status)
        return status;
    self->checksum = record_checksum(self->checksum, self->record, bytes);
    self->offset += bytes;
    return memcmp(self->record, &self->checksum, sizeof self->checksum) == 0
               ? 0
               : source_damaged(self, "a block fails its checksum", error);
}

int source_next_block(pxr_transfer *self, snapshot_record *record, pxr_error *error)
{
    const region_header *saved = &self->saved;
    int status = source_read(self, record, sizeof *record, self->offset, error);
    if (status)
        return status;
    uint64_t bytes = record_bytes(record, &saved->layout);
    if (record->data_bytes + (uint64_t)record->rows * saved->layout.row.bytes >
            saved->config.block_bytes ||
        record->rows > saved->layout.rows_per_block || bytes > self->total_bytes ||
        record->released_rows > record->rows || record->stream >= self->trailer.streams_opened)
        return source_damaged(self, "a block is impossible", error);
    return source_next(self, bytes, error);
}

int source_next_values(pxr_transfer *self, snapshot_values *record, pxr_error *error)
{
    const pxr_schema *schema = self->saved.schema;
    int status = source_read(self, record, sizeof *record, self->offset, error);
    if (status)
        return status;
    uint64_t bytes = sizeof *record + record->steps * schema->mutable_bytes;
    if (record->steps - 1 >= values_per_record(schema) || bytes > self->total_bytes ||
        record->steps > self->trailer.head - self->trailer.low - self->values_done)
        return source_damaged(self, "its mutable fields are impossible", error);
    return source_next(self, bytes, error);
}

int source_finish(pxr_transfer *self, pxr_error *error)
{
    if (self->offset + sizeof self->trailer != self->trailer.file_bytes ||
        self->checksum != self->trailer.last_checksum)
        return source_damaged(self, "its blocks do not match its trailer", error);
    self->offset = self->trailer.file_bytes;
    return 0;
}

int source_survey(const pxr_transfer *self, const snapshot_record *record, block_survey *found,
                  pxr_error *error)
{
    block_view block = source_block(self, record);
    *found = (block_survey){.last_stream = record->stream};
    for (uint32_t row = 0; row < record->rows; row++) {
        row_header header = view_header(&block, row);
        if (!(header.flags & ROW_STEP)) {
            if (has_feature(&self->saved.config, FEATURE_SHARED_BLOCKS))
                found->last_stream = header.stream;
            continue;
        }
        if (row == 0 || header.ticket >= self->trailer.head || header.ticket < found->end_ticket ||
            !isfinite(source_priority(&block, row)))
            return source_damaged(self, "a step is impossible", error);
        if (found->step_end == 0)
            found->first_ticket = header.ticket;
        found->end_ticket = header.ticket + 1;
        found->step_end = row + 1;
        found->unreleased_steps += row >= record->released_rows;
    }
    return 0;
}

/* The header comes before the trailer, which a newer feature may have changed. */
static int read_header(pxr_transfer *self, pxr_error *error)
{
    region_header *header = &self->saved;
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
        status = source_damaged(self, "it is cut short", error);
    if (!status)
        status = header_read(self->file.fd, sizeof start, SNAPSHOT_SCHEMA_OFFSET, self->path,
                             header, error);
    if (!status && (start.zero || start.format_version != header->config.format_version))
        status = source_damaged(self, "its header is wrong", error);
    return status;
}

/* Before any record, so that a cut file is refused before any memory is reserved. */
static int read_trailer(pxr_transfer *self, pxr_error *error)
{
    snapshot_trailer *trailer = &self->trailer;
    int status =
        source_read(self, trailer, sizeof *trailer, self->total_bytes - sizeof *trailer, error);
    if (status)
        return status;
    if (memcmp(trailer->magic, TRAILER_MAGIC, MAGIC_BYTES) != 0 ||
        trailer->file_bytes != self->total_bytes)
        return source_damaged(self, "it is cut short, or has something after its end", error);
    if (trailer->checksum != trailer_checksum(trailer) || trailer->low > trailer->head ||
        trailer->head > INT64_MAX / 2 || trailer->streams_opened > INT64_MAX / 2 ||
        priority_check(trailer->max_priority, 0, NULL))
        return source_damaged(self, "its trailer is wrong", error);
    if (trailer->records > self->saved.config.block_count)
        return source_damaged(self, "it has more blocks than its ring", error);
    return 0;
}

int source_open(const char *path, int (*step)(pxr_transfer *, pxr_error *), pxr_transfer **out,
                pxr_error *error)
{
    int status = transfer_create(path, step, out, error);
    if (status)
        return status;
    pxr_transfer *self = *out;
    self->loading = true;
    status = read_header(self, error);
    if (!status)
        status = read_trailer(self, error);
    if (!status)
        status = transfer_make_buffer(self, &self->saved, self->total_bytes, error);
    self->checksum = self->saved.config.checksum;
    self->offset = SNAPSHOT_SCHEMA_OFFSET + self->saved.config.schema_bytes;
    if (status)
        pxr_transfer_end(self);
    return status;
}

int pxr_snapshot_settings(const char *path, pxr_schema **schema, pxr_ring_options *options,
                          pxr_error *error)
{
    pxr_transfer *self;
    int status = source_open(path, NULL, &self, error);
    if (status)
        return status;
    const region_config *config = &self->saved.config;
    pxr_ring_options saved = PXR_RING_OPTIONS_INIT;
    saved.mode = config->mode;
    saved.capacity = config->capacity;
    saved.memory = config->reserved_at_once ? config->memory : 0;
    saved.codec = config->codec;
    saved.max_error = config->max_error;
    saved.quality = config->quality;
    saved.level = config->level;
    saved.replay_ratio = config->replay_ratio;
    *options = saved;
    *schema = self->saved.schema;
    self->saved.schema = NULL;
    /* So that a change of the ring's option reaches the fields that had none of their own. */
    for (size_t i = 0; i < (*schema)->fields.count; i++) {
        field_spec *spec = &(*schema)->fields.items[i].spec;
        spec->has_codec &= spec->codec != config->codec;
        spec->max_error = spec->max_error == config->max_error ? 0 : spec->max_error;
        spec->quality = spec->quality == config->quality ? 0 : spec->quality;
    }
    pxr_transfer_end(self);
    return 0;
}

int pxr_ring_check_origin(pxr_ring *ring, const char *path, pxr_error *error)
{
    pxr_transfer *self;
    int status = source_open(path, NULL, &self, error);
    if (status)
        return status;
    const region_config *own = &ring->config;
    const region_config *saved = &self->saved.config;
    /* A ring with no id is known only by its name and settings. */
    bool saved_it = own->id ? saved->id == own->id : saved->checksum == own->checksum;
    if (!(saved_it || own->origin == self->trailer.checksum) ||
        ring_window(ring).head < self->trailer.head)
        status = fail(error, -EINVAL,
                      "ring \"%s\" does not go on from \"%.300s\": it was neither loaded from that "
                      "snapshot nor the last to save it. Remove the ring, or choose another name "
                      "or file.",
                      ring->name, self->path);
    pxr_transfer_end(self);
    return status;
}
