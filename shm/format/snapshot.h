/* The snapshot file, as docs/internals/formats.md specifies it. */
#pragma once

#include "lib/checksum.h"
#include "shm/format/layout.h"

#define TRAILER_MAGIC "PIXSEND\x01"

/* Followed by the ring's configuration and schema. */
typedef struct snapshot_header {
    char magic[MAGIC_BYTES];
    uint32_t format_version;
    uint32_t zero;
} snapshot_header;

#define SNAPSHOT_SCHEMA_OFFSET (sizeof(snapshot_header) + sizeof(region_config))

/*
 * Followed by a block's frames, its rows as they lie in memory, and a float32 priority per row. In
 * a queue, each row's mutable fields come next.
 */
typedef struct snapshot_record {
    uint64_t checksum; /* of the rest of the record, seeded with the checksum before it */
    uint64_t stream;
    uint32_t sequence;
    uint32_t rows;
    uint32_t released_rows;
    uint32_t data_bytes;
} snapshot_record;

/* After a replay ring's records. Followed by each step's mutable fields, from `head` down. */
typedef struct snapshot_values {
    uint64_t checksum; /* like a record's */
    uint64_t steps;
} snapshot_values;

typedef struct snapshot_trailer {
    char magic[MAGIC_BYTES];
    uint64_t file_bytes;
    uint64_t records;
    uint64_t last_checksum; /* of the last record, or else of the configuration */
    uint64_t low;
    uint64_t head;
    uint64_t streams_opened;
    uint64_t episodes;
    uint64_t delivered;
    uint64_t ratio_start;
    uint64_t ratio_forgiven;
    uint64_t weights_version;
    float max_priority;
    uint32_t memory_limited;
    uint64_t checksum; /* of the trailer before it */
} snapshot_trailer;

static inline uint64_t record_bytes(const snapshot_record *record, const region_layout *layout)
{
    return sizeof *record + record->data_bytes +
           record->rows * (layout->row.bytes + sizeof(float) + layout->row_value_bytes);
}

static inline uint64_t record_checksum(uint64_t before, const uint8_t *record, uint64_t bytes)
{
    return checksum(before, record + sizeof before, bytes - sizeof before);
}

static inline uint64_t trailer_checksum(const snapshot_trailer *trailer)
{
    return checksum(0, trailer, offsetof(snapshot_trailer, checksum));
}
