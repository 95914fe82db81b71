/* Consuming a queue as packets. */
#include "lib/error.h"
#include "shm/format/packet.h"
#include "shm/log/blocks.h"
#include "shm/log/queue.h"
#include "shm/log/reader.h"
#include "shm/log/seats.h"
#include "shm/side/columns.h"
#include "shm/side/priorities.h"

/* What the receiver has of a block. */
typedef struct sent_block {
    uint32_t generation;
    uint32_t rows;
    uint32_t data_bytes;
    bool flushed;
} sent_block;

struct pxr_exporter {
    reader seat;
    uint32_t forks;
    uint64_t packets;
    uint64_t open_streams_id; /* as of the last packet */
    uint64_t recounts_done;
    uint64_t clears;
    bool settled;
    uint64_t held_back; /* 1 + the last stream that had steps left for the next packet */
    sent_block *sent;
    block_list blocks;
    ARRAY(uint8_t) packet;
};

int pxr_exporter_open(pxr_ring *ring, pxr_exporter **exporter, pxr_error *error)
{
    if (ring->config.mode != PXR_QUEUE)
        return fail(error, -EINVAL, "only a queue can be exported. Create it with mode=\"queue\".");
    pxr_exporter *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "an exporter");
    self->forks = fork_generation;
    self->clears = self->recounts_done = UINT64_MAX;
    self->sent = calloc(ring->config.block_count, sizeof *self->sent);
    int status = reader_open(&self->seat, ring_retain(ring), READER_CONSUMER, error);
    if (!status && !self->sent)
        status = fail_no_memory(error, "an exporter");
    if (status)
        pxr_exporter_close(self);
    else
        *exporter = self;
    return status;
}

void pxr_exporter_close(pxr_exporter *self)
{
    if (!self)
        return;
    if (self->forks == fork_generation)
        reader_close(&self->seat);
    pxr_ring_close(self->seat.ring);
    free(self->sent);
    free(self->blocks.found.items);
    free(self->packet.items);
    free(self);
}

/* The room is reserved beforehand, so that nothing is released and then lost. */
static void put(pxr_exporter *self, const void *data, size_t bytes)
{
    validated_copy(self->packet.items + self->packet.count, data, bytes);
    self->packet.count += bytes;
}

static void put_open_streams(pxr_exporter *self, packet_header *header)
{
    const pxr_ring *ring = self->seat.ring;
    header->closed_below = streams_opened(ring);
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        if (!seat_is_live(&ring->seats[seat]))
            continue;
        uint64_t stream = atomic_load(&ring->seats[seat].stream);
        /* It has not stored its id yet, so it could be any. */
        if (stream == NO_STREAM)
            header->closed_below = 0;
        put(self, &stream, sizeof stream);
        header->open_streams++;
    }
}

static void put_tail(pxr_exporter *self, const cursor *at)
{
    pxr_ring *ring = self->seat.ring;
    float priority;
    if (!(at->header.flags & ROW_STEP) || !priority_read(ring, at->header.ticket, &priority))
        priority = -1;
    put(self, &priority, sizeof priority);
    row_values(ring, at, self->packet.items + self->packet.count);
    self->packet.count += ring->schema->mutable_bytes;
}

/* Only steps below `head` go: all that come before them in their streams are committed. */
static bool put_block(pxr_exporter *self, cursor at, uint64_t head)
{
    pxr_ring *ring = self->seat.ring;
    const block_entry *entry = &ring->blocks[at.block];
    block_view view = block_contents(ring, at.block);
    sent_block *sent = &self->sent[at.block];
    if (sent->generation != at.generation)
        *sent = (sent_block){.generation = at.generation};
    block_rows rows = block_committed(ring, entry);
    packet_record record = {at.stream, sent->rows, sent->rows, at.row + 1, sent->data_bytes, 0, 0};
    for (uint32_t row = at.row + 1; row < rows.step_end; row++) {
        row_header header = view_header(&view, row);
        if (header.flags & ROW_STEP && header.ticket < head)
            record.row_end = row + 1;
    }
    if (max_u64(record.row_end, at.row + 1) < rows.step_end)
        self->held_back = at.stream + 1;
    record.flushed = rows.flushed && self->held_back != at.stream + 1 && !peek(&entry->next);
    if (record.row_end <= record.row_begin && (!record.flushed || sent->flushed))
        return false;
    /* Pairs with commit_rows(). A record that only flushes carries no data. */
    uint64_t data_end =
        min_u64(atomic_load(&entry->data_bytes), view.bytes - record.row_end * view.layout->bytes);
    record.data_end =
        (uint32_t)max_u64(record.data_begin, record.row_end > record.row_begin ? data_end : 0);
    size_t start = self->packet.count;
    put(self, &record, sizeof record);
    put(self, view.memory + record.data_begin, record.data_end - record.data_begin);
    put(self, view.memory + view.bytes - record.row_end * view.layout->bytes,
        (size_t)minus_or_zero(record.row_end, record.row_begin) * view.layout->bytes);
    for (uint32_t row = record.row_begin; row < record.row_end; row++)
        put_tail(self, &(cursor){.block = at.block, .row = row, .header = view_header(&view, row)});
    if (!block_unchanged(entry, at.generation)) {
        self->packet.count = start;
        return false;
    }
    *sent = (sent_block){at.generation, record.row_end, record.data_end, record.flushed};
    at.row = record.row_end - 1;
    queue_release(ring, &at);
    return true;
}

/* -EAGAIN if there is nothing to tell. */
static int build_packet(pxr_exporter *self, pxr_error *error)
{
    pxr_ring *ring = self->seat.ring;
    packet_header header = {.magic = packet_magic(&ring->config),
                            .fields = packet_fields_id(ring->schema),
                            .number = self->packets,
                            .block_bytes = ring->config.block_bytes,
                            .errors = packet_errors_id(ring->schema)};
    if (!array_reserve(&self->packet, sizeof header + ring->config.writer_seats * sizeof(uint64_t)))
        return fail_no_memory(error, "a packet");
    self->packet.count = sizeof header;
    put_open_streams(self, &header);
    uint64_t streams_id = checksum(header.closed_below, self->packet.items + sizeof header,
                                   self->packet.count - sizeof header);
    self->held_back = 0;
    if (self->clears != ring_clears(ring)) {
        self->clears = ring_clears(ring);
        queue_finish_clear(ring);
    }
    uint64_t head = ring_window(ring).head;
    size_t largest_record = sizeof(packet_record) + header.block_bytes +
                            ring->layout.rows_per_block * packet_tail_bytes(ring->schema);
    block_list_clear(&self->blocks);
    bool listed = blocks_list(ring, &self->blocks);
    const listed_block *found = self->blocks.found.items;
    size_t room = self->packet.count;
    for (size_t i = 0; i < self->blocks.found.count; i++)
        room += found[i].idle ? 0 : largest_record;
    if (!listed || !array_reserve(&self->packet, room))
        return fail_no_memory(error, "a packet");
    block_list_sort_by_stream(&self->blocks);
    for (size_t i = 0; i < self->blocks.found.count; i++)
        header.records += !found[i].idle && put_block(self, found[i].at, head);
    queue_announce_room(ring);
    if (header.records == 0 && (self->packets == 0 || streams_id == self->open_streams_id))
        return -EAGAIN;
    self->open_streams_id = streams_id;
    self->packets++;
    memcpy(self->packet.items, &header, sizeof header);
    header.checksum = packet_checksum(self->packet.items, self->packet.count);
    memcpy(self->packet.items, &header, sizeof header);
    return 0;
}

int pxr_exporter_next(pxr_exporter *self, uint64_t min_steps, double timeout, const void **packet,
                      size_t *bytes, pxr_error *error)
{
    pxr_ring *ring = self->seat.ring;
    waiter wait = {.timeout = timeout};
    if (self->forks != fork_generation)
        return fail_inherited(error, "exporter");
    min_steps = min_u64(max_u64(min_steps, 1), ring->config.slots);
    for (bool in_time = true;;) {
        writers_state writers = reader_survey(ring);
        writers.shut_down = queue_is_final(ring, &self->settled);
        queue_recount_if_due(ring, &self->recounts_done);
        uint64_t head = ring_window(ring).head;
        uint64_t missing = minus_or_zero(min_steps, pxr_ring_length(ring));
        bool due = !missing || !in_time || writers.shut_down || queue_writers_blocked(ring);
        int status = due ? build_packet(self, error) : -EAGAIN;
        if (status != -EAGAIN) {
            *packet = self->packet.items;
            *bytes = self->packet.count;
            return status;
        }
        if (writers.shut_down)
            return fail(error, -ENODATA, "ring \"%s\" is shut down and empty.", ring->name);
        if (!in_time)
            return fail(error, -ETIMEDOUT, "an exporter is waiting for steps in ring \"%s\". %s",
                        ring->name, writers_advice(&writers));
        in_time = reader_pause(ring, &wait, head + missing);
    }
}
