/* Writing packets from another machine's queue into a ring. */
#include "collector/unpack.h"
#include "collector/writer.h"
#include "lib/error.h"
#include "shm/format/packet.h"
#include "shm/side/priorities.h"

#define MAX_MIRROR_BYTES (1ULL << 31)

/* A stream of the source, with a copy of its current block. */
typedef struct mirror {
    uint64_t stream;
    pxr_writer *writer;
    uint8_t *block;
    uint32_t rows;
} mirror;

struct pxr_importer {
    pxr_ring *ring;
    const pxr_schema *schema;
    const row_layout *layout;
    uint32_t block_bytes; /* of the source, fixed by the first packet */
    ARRAY(mirror) mirrors;

    /* How far the current packet has got, so that repeating it writes nothing twice. */
    uint64_t packets_done;
    uint32_t records_done;
    uint32_t rows_done;
    uint64_t steps;

    unpacker reader;
    unpacked_row rows[2]; /* where a step starts, and the step */
    bool is_exact;        /* the source, so that lossy fields here have yet to change */
};

int pxr_importer_open(pxr_ring *ring, pxr_importer **importer, pxr_error *error)
{
    pxr_importer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "an importer");
    self->ring = ring_retain(ring);
    self->schema = pxr_ring_schema(ring);
    self->layout = ring_get_facts(ring).row;
    if (!unpacker_init(&self->reader, self->schema) ||
        !unpacked_row_init(&self->rows[0], self->schema, self->schema) ||
        !unpacked_row_init(&self->rows[1], self->schema, self->schema)) {
        pxr_importer_close(self);
        return fail_no_memory(error, "an importer");
    }
    *importer = self;
    return 0;
}

static void close_mirror(pxr_importer *self, size_t position)
{
    mirror *closing = &self->mirrors.items[position];
    pxr_writer_close(closing->writer);
    free(closing->block);
    memmove(closing, &self->mirrors.items[--self->mirrors.count], sizeof *closing);
}

void pxr_importer_close(pxr_importer *self)
{
    if (!self)
        return;
    while (self->mirrors.count)
        close_mirror(self, 0);
    unpacked_row_free(&self->rows[0]);
    unpacked_row_free(&self->rows[1]);
    pxr_ring_close(self->ring);
    unpacker_free(&self->reader);
    free(self->mirrors.items);
    free(self);
}

static int fail_packet(pxr_error *error, const char *problem)
{
    return fail(error, -EBADMSG,
                "a packet is unusable: %s. Pass each exporter's packets unchanged and in order to "
                "an importer of its own, with the same pixring at both ends.",
                problem);
}

static bool decode_row(pxr_importer *self, const block_view *view, uint32_t row, int side)
{
    return unpack_row(&self->reader, view, row, &self->rows[side]);
}

static source decoded(const pxr_importer *self, int side)
{
    return (source){self->rows[side].values, 0, self->is_exact ? NULL : self->rows[side].settled};
}

static int write_step(pxr_importer *self, mirror *copy, uint32_t row, const uint8_t *tail,
                      bool may_follow_gap, waiter *wait, pxr_error *error)
{
    block_view view = {copy->block, self->block_bytes, self->layout};
    row_header header = view_header(&view, row);
    pxr_writer *writer = copy->writer;
    bool starts = header.flags & ROW_FIRST;
    bool needs_start = starts || may_follow_gap || !writer_in_episode(writer);
    if (row == 0 || !decode_row(self, &view, row, 1) ||
        (needs_start && !decode_row(self, &view, row - 1, 0)))
        return fail_packet(error, "a frame is damaged");
    if (header.flags & ROW_AFTER_FLUSH)
        stream_flush(&writer->out);
    source start = decoded(self, 0);
    int status = starts && writer->episode != EPISODE_FRESH
                     ? writer_reset(writer, start, wait, error)
                 : needs_start ? writer_move_to(writer, start, wait, error)
                               : 0;
    float priority;
    memcpy(&priority, tail, sizeof priority);
    step_input step = {.from = decoded(self, 1),
                       .observation = decoded(self, 1),
                       .mutable_values = tail + sizeof priority,
                       .reward = header.reward,
                       .terminated = header.flags & ROW_TERMINATED,
                       .truncated = header.flags & ROW_TRUNCATED,
                       .priority = priority_check(priority, 0, NULL) ? NULL : &priority,
                       .version = header.version};
    return status ? status : writer_step(writer, &step, wait, NULL, error);
}

static int find_mirror(pxr_importer *self, uint64_t id, mirror **found, pxr_error *error)
{
    for (size_t i = 0; i < self->mirrors.count; i++) {
        *found = &self->mirrors.items[i];
        if ((*found)->stream == id)
            return writer_check_owner((*found)->writer, error);
    }
    mirror fresh = {.stream = id, .block = calloc(1, self->block_bytes + PIECE_SLACK)};
    int status = fresh.block && array_reserve(&self->mirrors, self->mirrors.count + 1)
                     ? pxr_writer_open(self->ring, &fresh.writer, error)
                     : fail_no_memory(error, "an imported stream");
    if (status) {
        free(fresh.block);
        return status;
    }
    *found = &self->mirrors.items[self->mirrors.count++];
    **found = fresh;
    return 0;
}

static int write_record(pxr_importer *self, const packet_record *record, const uint8_t *body,
                        waiter *wait, pxr_error *error)
{
    mirror *copy;
    int status = find_mirror(self, record->stream, &copy, error);
    if (status)
        return status;
    if (record->row_begin == record->row_end) {
        stream_flush(&copy->writer->out);
        return 0;
    }
    if (record->row_begin && record->row_begin != copy->rows)
        return fail_packet(error, "rows are missing before it");
    size_t data_bytes = record->data_end - record->data_begin;
    size_t row_bytes = (size_t)(record->row_end - record->row_begin) * self->layout->bytes;
    memcpy(copy->block + record->data_begin, body, data_bytes);
    memcpy(copy->block + self->block_bytes - (size_t)record->row_end * self->layout->bytes,
           body + data_bytes, row_bytes);
    block_view view = {copy->block, self->block_bytes, self->layout};
    uint64_t first = max_u64(max_u64(record->first_new_row, record->row_begin), self->rows_done);
    for (uint32_t row = (uint32_t)first, written = 0; row < record->row_end;
         self->rows_done = ++row) {
        if (!(view_header(&view, row).flags & ROW_STEP))
            continue;
        const uint8_t *tail = body + data_bytes + row_bytes +
                              (row - record->row_begin) * packet_tail_bytes(self->schema);
        /* A clear at the source drops steps between two records, never within one. */
        status = write_step(self, copy, row, tail, written++ == 0, wait, error);
        if (status)
            return status;
        self->steps++;
    }
    if (record->flushed)
        stream_flush(&copy->writer->out);
    copy->rows = record->row_end;
    self->rows_done = 0;
    return 0;
}

static int read_header(pxr_importer *self, const void *packet, size_t bytes, packet_header *header,
                       pxr_error *error)
{
    if (bytes < sizeof *header)
        return fail_packet(error, "it is cut short");
    memcpy(header, packet, sizeof *header);
    uint64_t version = header->magic << 8 == PACKET_MAGIC << 8 ? header->magic >> 56 : 0;
    if (version > PACKET_VERSIONS)
        return fail_newer(error, "a packet", "version", version);
    if (!version || header->checksum != packet_checksum(packet, bytes) ||
        header->open_streams > (bytes - sizeof *header) / sizeof(uint64_t) ||
        header->block_bytes > MAX_MIRROR_BYTES || header->block_bytes < self->layout->bytes)
        return fail_packet(error, "it is damaged, or of another format");
    if (header->fields != packet_fields_id(self->schema))
        return fail(error, -EINVAL,
                    "a packet's fields differ from those of ring \"%s\". Give both rings the same "
                    "spaces, extras, mutable and frame_stack.",
                    pxr_ring_name(self->ring));
    /* Rounding twice, to two grids, could leave a value further off than either allows. */
    if (header->errors && header->errors != packet_errors_id(self->schema))
        return fail(error, -EINVAL,
                    "a packet's max_error or quality differs from that of ring \"%s\". Give its "
                    "source the same, or neither.",
                    pxr_ring_name(self->ring));
    if (header->number != self->packets_done ||
        (self->block_bytes && self->block_bytes != header->block_bytes))
        return fail_packet(error, "it is out of order");
    self->block_bytes = header->block_bytes;
    self->is_exact = !header->errors;
    return 0;
}

/* Records come in stream order, so the streams before `below` have no more in this packet. */
static void close_ended_streams(pxr_importer *self, const packet_header *header,
                                const uint8_t *open, uint64_t below)
{
    for (size_t i = self->mirrors.count; i-- > 0;) {
        const uint64_t *id = &self->mirrors.items[i].stream;
        bool ended = *id < min_u64(header->closed_below, below);
        for (uint32_t k = 0; ended && k < header->open_streams; k++)
            ended = memcmp(open + k * sizeof *id, id, sizeof *id) != 0;
        if (ended)
            close_mirror(self, i);
    }
}

int pxr_importer_write(pxr_importer *self, const void *packet, size_t bytes, double timeout,
                       uint64_t *steps, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    packet_header header;
    int status = read_header(self, packet, bytes, &header, error);
    if (status)
        return status;
    const uint8_t *open = (const uint8_t *)packet + sizeof header;
    size_t at = sizeof header + header.open_streams * sizeof(uint64_t);
    for (uint32_t number = 0; number < header.records; number++) {
        packet_record record;
        if (bytes - at < sizeof record)
            return fail_packet(error, "it is cut short");
        memcpy(&record, (const uint8_t *)packet + at, sizeof record);
        at += sizeof record;
        uint64_t body = minus_or_zero(record.data_end, record.data_begin) +
                        minus_or_zero(record.row_end, record.row_begin) *
                            (self->layout->bytes + packet_tail_bytes(self->schema));
        if (record.data_end < record.data_begin || record.row_end < record.row_begin ||
            record.data_end + (uint64_t)record.row_end * self->layout->bytes > self->block_bytes ||
            body > bytes - at)
            return fail_packet(error, "a record is impossible");
        if (number == self->records_done) {
            close_ended_streams(self, &header, open, record.stream);
            status = write_record(self, &record, (const uint8_t *)packet + at, &wait, error);
            if (status)
                return status;
            self->records_done++;
        }
        at += body;
    }
    close_ended_streams(self, &header, open, UINT64_MAX);
    if (steps)
        *steps = self->steps;
    self->packets_done++;
    self->records_done = 0;
    self->steps = 0;
    return 0;
}
