/*
 * Saving while writers run. `head` is fixed first, and blocks are copied newest first: writers eat
 * the oldest, so the first block found overwritten marks where the snapshot's window starts.
 */
#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/reaper.h"
#include "shm/side/columns.h"
#include "shm/side/priorities.h"
#include "shm/transfer/transfer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

/* For a writer in the middle of a step. Once `head` is fixed, waiting costs the oldest steps. */
#define PATIENCE_BEFORE (200 * MILLISECOND)
#define PATIENCE_AFTER (5 * MILLISECOND)

/* Writers can lap a small ring whenever the saver loses the processor. */
#define SAVE_ATTEMPTS 16

/* Any save beside writers loses a few of the oldest steps. */
#define UNREMARKABLE_SHARE 10

static int list_blocks(pxr_transfer *self, pxr_error *error)
{
    block_list_clear(&self->blocks);
    if (!blocks_list(self->ring, &self->blocks))
        return fail_no_memory(error, "a snapshot");
    for (size_t i = 0; i < self->blocks.found.count; i++) {
        listed_block *each = &self->blocks.found.items[i];
        snapshot_record size = {.rows = each->rows, .data_bytes = each->data_bytes};
        /* A block with no step before the fixed head is left out, like one that is evicted. */
        each->end_ticket = each->first_ticket < self->trailer.head
                               ? min_u64(each->end_ticket, self->trailer.head)
                               : 0;
        self->total_bytes += each->end_ticket ? record_bytes(&size, &self->ring->layout) : 0;
    }
    block_list_sort_by_age(&self->blocks);
    return 0;
}

static void fix_window(pxr_transfer *self)
{
    pxr_ring *ring = self->ring;
    const region_state *state = ring->state;
    bool settled = seats_settle(ring, PATIENCE_BEFORE);
    window now = ring_window(ring);
    self->trailer = (snapshot_trailer){
        .low = now.low,
        .head = now.head,
        .streams_opened = streams_opened(ring),
        .episodes = peek(&state->episodes),
        .delivered = peek(&state->delivered),
        .ratio_start = peek(&state->ratio_start),
        .ratio_forgiven = peek(&state->ratio_forgiven),
        .weights_version = max_u64(peek(&state->weights_version), peek(&state->weights_base)),
        .max_priority = float_from_bits(peek(&state->max_priority)),
        .memory_limited = ring_is_memory_limited(ring)};
    self->steps_held = now.head - now.low;
    /* A step that is still unfinished is the last of its stream, so it leaves a hole but no gap. */
    seats_settle(ring, settled ? PATIENCE_AFTER : 0);
}

static void catch_up_with_low(pxr_transfer *self)
{
    self->trailer.low = min_u64(ring_window(self->ring).low, self->trailer.head);
}

static int begin_attempt(pxr_transfer *self, pxr_error *error)
{
    self->attempts++;
    self->checksum = self->header_checksum;
    self->offset = SNAPSHOT_SCHEMA_OFFSET + self->ring->config.schema_bytes;
    self->total_bytes = self->offset + sizeof(snapshot_trailer);
    self->blocks_done = self->values_done = 0;
    fix_window(self);
    if (transfer_lacks_values(self))
        self->total_bytes +=
            (self->trailer.head - self->trailer.low) * self->ring->schema->mutable_bytes;
    int status = list_blocks(self, error);
    /* A block evicted before the scan reached it raised `low` first. */
    catch_up_with_low(self);
    return status;
}

/*
 * Copy the block's rows before the fixed head into the record, or fail with errno set. Through the
 * mapping, a file would be read a page at a time, and all of any ring would become resident.
 */
static bool copy_block(pxr_transfer *self, const cursor *at, snapshot_record *record)
{
    const pxr_ring *ring = self->ring;
    const block_entry *entry = &ring->blocks[at->block];
    block_view view = block_contents(ring, at->block);
    uint32_t rows = block_committed(ring, entry).step_end;
    while (rows && (view_header(&view, rows - 1).ticket >= self->trailer.head ||
                    !(view_header(&view, rows - 1).flags & ROW_STEP)))
        rows--;
    size_t row_bytes = (size_t)rows * view.layout->bytes;
    /* Pairs with commit_rows(). It may count frames of later rows, which does no harm. */
    uint32_t data_bytes = atomic_load_explicit(&entry->data_bytes, memory_order_acquire);
    *record = (snapshot_record){
        .stream = at->stream,
        .sequence = at->sequence,
        .rows = rows,
        .released_rows = (uint32_t)min_u64((uint32_t)peek(&entry->released), rows),
        .data_bytes = (uint32_t)min_u64(data_bytes, view.bytes - row_bytes)};
    uint8_t *data = self->record + sizeof *record;
    uint64_t start = block_offset(ring, at->block);
    return file_read(ring->fd, data, record->data_bytes, start) &&
           file_read(ring->fd, data + record->data_bytes, row_bytes,
                     start + view.bytes - row_bytes);
}

static void copy_priorities(pxr_transfer *self, const snapshot_record *record)
{
    const pxr_ring *ring = self->ring;
    uint32_t bytes = record->data_bytes + record->rows * ring->layout.row.bytes;
    block_view copy = {self->record + sizeof *record, bytes, &ring->layout.row};
    for (uint32_t row = 0; row < record->rows; row++) {
        row_header header = view_header(&copy, row);
        float priority = 0;
        if (ring->config.mode == PXR_REPLAY && header.flags & ROW_STEP &&
            !priority_read_stored(ring, header.ticket, &priority)) {
            /* A later lap has its slot, so the step is evicted like an overwritten one. */
            self->trailer.low =
                max_u64(self->trailer.low, min_u64(header.ticket + 1, self->trailer.head));
            priority = 0;
        }
        memcpy(self->record + sizeof *record + bytes + row * sizeof priority, &priority,
               sizeof priority);
    }
}

static void copy_row_values(pxr_transfer *self, uint32_t number, const snapshot_record *record)
{
    const pxr_ring *ring = self->ring;
    block_view view = block_contents(ring, number);
    uint64_t bytes = ring->layout.row_value_bytes;
    uint8_t *values = self->record + record_bytes(record, &ring->layout) - record->rows * bytes;
    for (uint32_t row = 0; bytes && row < record->rows; row++) {
        cursor at = {.block = number, .row = row, .header = view_header(&view, row)};
        row_values(ring, &at, values + row * bytes);
    }
}

static int fail_to_save(const pxr_transfer *self, pxr_error *error)
{
    return fail_errno(error, "cannot save to \"%.300s\", which is left as it was", self->path);
}

/* So that the final sync is short. The kernel reports a failed write once, and it may be here. */
static bool start_writing_out(int fd)
{
    return sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0 ||
           errno == ENOSYS || errno == EPERM || errno == EINVAL || errno == EINTR;
}

static int append(pxr_transfer *self, const void *data, size_t bytes, pxr_error *error)
{
    bool ends_stride = self->offset / TRANSFER_STRIDE != (self->offset + bytes) / TRANSFER_STRIDE;
    if (!file_write(self->file.fd, data, bytes, self->offset) ||
        (ends_stride && !start_writing_out(self->file.fd)))
        return fail_to_save(self, error);
    self->offset += bytes;
    return 0;
}

/* An empty snapshot of a full ring must not take the place of a good one. */
static int try_again(pxr_transfer *self, pxr_error *error)
{
    if (self->attempts == SAVE_ATTEMPTS)
        return fail(error, -ENOBUFS,
                    "the writers of ring \"%s\" overwrite all of it before any can be saved, so "
                    "\"%.300s\" is left as it was. Pause them, or make the ring larger.",
                    self->ring->name, self->path);
    int status = begin_attempt(self, error);
    if (!status && ftruncate(self->file.fd, (off_t)self->offset) != 0)
        return fail_to_save(self, error);
    return status;
}

/* What a queue's consumer takes meanwhile is not lost. */
static void note_losses(pxr_transfer *self)
{
    uint64_t lost = minus_or_zero(self->steps_held, self->trailer.head - self->trailer.low);
    if (self->ring->config.mode == PXR_REPLAY && lost > self->steps_held / UNREMARKABLE_SHARE)
        error_format(
            &self->notice, -ENOBUFS,
            "the snapshot \"%.250s\" lacks the oldest %" PRIu64 " of %" PRIu64
            " steps, which writers overwrote before they could be saved. Pause the writers, "
            "save to a faster disk, or set a replay_ratio.",
            self->path, lost, self->steps_held);
}

const char *pxr_transfer_notice(const pxr_transfer *self)
{
    return self->notice.code ? self->notice.message : NULL;
}

static int finish(pxr_transfer *self, pxr_error *error)
{
    snapshot_trailer *trailer = &self->trailer;
    /* A clear releases a queue's blocks in any order, so the load has to finish it. */
    if (self->ring->config.mode == PXR_QUEUE)
        catch_up_with_low(self);
    else if (self->steps_held && trailer->low == trailer->head)
        return try_again(self, error);
    memcpy(trailer->magic, TRAILER_MAGIC, MAGIC_BYTES);
    trailer->file_bytes = self->offset + sizeof *trailer;
    trailer->last_checksum = self->checksum;
    trailer->checksum = trailer_checksum(trailer);
    int status = append(self, trailer, sizeof *trailer, error);
    if (status)
        return status;
    if (fsync(self->file.fd) != 0)
        return fail_to_save(self, error);
    /* Again, because a save can take minutes. */
    status = pxr_check_replace(self->path, PXR_FILE_SNAPSHOT, self->force, error);
    if (status)
        return status;
    if (!draft_publish(&self->file, self->path, true))
        return fail_to_save(self, error);
    if (!folder_sync(self->path))
        return fail_errno(error, "\"%.300s\" is saved, but a crash might undo that", self->path);
    note_losses(self);
    self->complete = true;
    return 0;
}

static int append_record(pxr_transfer *self, uint64_t bytes, pxr_error *error)
{
    self->checksum = record_checksum(self->checksum, self->record, bytes);
    memcpy(self->record, &self->checksum, sizeof self->checksum);
    return append(self, self->record, bytes, error);
}

static int save_values(pxr_transfer *self, pxr_error *error)
{
    const pxr_schema *schema = self->ring->schema;
    snapshot_values record = {0};
    uint64_t bytes = sizeof record;
    uint64_t end = self->trailer.head - self->values_done;
    for (; record.steps < values_per_record(schema) && end > self->trailer.low; end--) {
        if (!step_values(self->ring, &(cursor){.header.ticket = end - 1}, self->record + bytes)) {
            self->trailer.low = end;
            break;
        }
        record.steps++;
        bytes += schema->mutable_bytes;
    }
    self->values_done += record.steps;
    memcpy(self->record, &record, sizeof record);
    return record.steps ? append_record(self, bytes, error) : 0;
}

static int save_block(pxr_transfer *self, pxr_error *error)
{
    const listed_block *next = &self->blocks.found.items[self->blocks_done++];
    const cursor *at = &next->at;
    snapshot_record record;
    if (next->end_ticket <= self->trailer.low)
        return 0;
    if (!copy_block(self, at, &record))
        return fail_errno(error, "cannot read ring \"%s\" to save it", self->ring->name);
    copy_row_values(self, at->block, &record);
    if (!block_unchanged(&self->ring->blocks[at->block], at->generation)) {
        /* In a queue the block was consumed, which takes nothing from the others. */
        if (self->ring->config.mode == PXR_REPLAY)
            self->trailer.low = next->end_ticket;
        return 0;
    }
    if (record.rows == record.released_rows)
        return 0;
    copy_priorities(self, &record);
    uint64_t bytes = record_bytes(&record, &self->ring->layout);
    memcpy(self->record, &record, sizeof record);
    self->trailer.records++;
    return append_record(self, bytes, error);
}

static int save_step(pxr_transfer *self, pxr_error *error)
{
    if (self->blocks_done < self->blocks.found.count)
        return save_block(self, error);
    return transfer_lacks_values(self) ? save_values(self, error) : finish(self, error);
}

static int open_file(pxr_transfer *self, pxr_error *error)
{
    const pxr_ring *ring = self->ring;
    if (file_is_at(ring->fd, self->path))
        return fail(error, -EINVAL, "\"%.300s\" is the ring itself. Save to another path.",
                    self->path);
    int status = pxr_check_replace(self->path, PXR_FILE_SNAPSHOT, self->force, error);
    if (status)
        return status;
    if (!draft_open(&self->file, self->path))
        return fail_errno(error, "cannot save to \"%.300s\"", self->path);
    snapshot_header header = {.format_version = ring->config.format_version};
    memcpy(header.magic, SNAPSHOT_MAGIC, MAGIC_BYTES);
    /* From this process's checked copy: a damaged one would make a snapshot that never loads. */
    region_config config = ring->config;
    config.replay_ratio = ring_replay_ratio(ring);
    config.ratio_was_set |= config.replay_ratio != ring->config.replay_ratio;
    bool written =
        file_write(self->file.fd, &header, sizeof header, 0) &&
        header_write(self->file.fd, &config, ring->schema, sizeof header, SNAPSHOT_SCHEMA_OFFSET);
    self->header_checksum = config.checksum;
    return written ? 0 : fail_to_save(self, error);
}

static int begin(pxr_ring *ring, const char *path, bool force, pxr_transfer **transfer,
                 pxr_error *error)
{
    pxr_transfer *self;
    int status = transfer_create(path, save_step, &self, error);
    if (status)
        return status;
    self->ring = ring_retain(ring);
    self->force = force;
    status = transfer_make_buffer(self, &(region_header){ring->config, ring->layout, ring->schema},
                                  UINT64_MAX, error);
    if (!status)
        status = open_file(self, error);
    if (!status)
        status = begin_attempt(self, error);
    if (status)
        pxr_transfer_end(self);
    else
        *transfer = self;
    return status;
}

int pxr_save_begin(pxr_ring *ring, const char *path, pxr_transfer **transfer, pxr_error *error)
{
    return begin(ring, path, false, transfer, error);
}

int pxr_save_forced_begin(pxr_ring *ring, const char *path, pxr_transfer **transfer,
                          pxr_error *error)
{
    return begin(ring, path, true, transfer, error);
}

int pxr_ring_save(pxr_ring *ring, const char *path, pxr_error *error)
{
    pxr_transfer *transfer;
    pxr_ring *none;
    int status = pxr_save_begin(ring, path, &transfer, error);
    return status ? status : transfer_run(transfer, &none, error);
}
