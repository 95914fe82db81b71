/*
 * A packet carries what has been added to each block since the last one, so the receiver can keep
 * a copy of each stream's current block, and no key frame crosses twice. It is a header, the ids
 * of the open streams, then records that are each followed by their data, their rows, and a
 * tail for each of those rows.
 */
#pragma once

#include "lib/checksum.h"
#include "shm/format/fields.h"

#define PACKET_MAGIC 0x0154454b43415058ULL /* "XPACKET" and its version */
#define PACKET_VERSIONS 3

/* The oldest version that can hold the ring's frames. */
static inline uint64_t packet_magic(const region_config *config)
{
    uint64_t later = has_feature(config, FEATURE_BANDS) ? 2 : has_feature(config, FEATURE_PACKED);
    return PACKET_MAGIC + (later << 56);
}

typedef struct packet_header {
    uint64_t checksum; /* of the rest of the packet */
    uint64_t magic;
    uint64_t fields;       /* packet_fields_id() */
    uint64_t number;       /* from 0 */
    uint64_t closed_below; /* streams below this that are not listed as open have ended */
    uint32_t open_streams;
    uint32_t records;
    uint32_t block_bytes;
    uint32_t errors; /* packet_errors_id() */
} packet_header;

typedef struct packet_record {
    uint64_t stream;
    uint32_t row_begin; /* 0 starts a new block. A record with no rows only flushes */
    uint32_t row_end;
    uint32_t first_new_row; /* earlier rows are only context */
    uint32_t data_begin;
    uint32_t data_end;
    uint32_t flushed;
} packet_record;

/* A tail is a float32 priority, which is -1 where none was given, then the mutable fields. */
static inline size_t packet_tail_bytes(const pxr_schema *schema)
{
    return sizeof(float) + schema->mutable_bytes;
}

/* Equal for two schemas whose rows and frames are laid out alike. */
static inline uint64_t packet_fields_id(const pxr_schema *schema)
{
    uint64_t id = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        stored_field stored = field_store(&schema->fields.items[i].spec);
        id = checksum(id, &stored, sizeof stored) + schema->fields.items[i].spec.is_mutable;
    }
    return id;
}

/* 0 if every field is exact, and equal for two schemas whose fields lose alike. */
static inline uint32_t packet_errors_id(const pxr_schema *schema)
{
    uint64_t id = 0;
    for (uint32_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        const uint32_t pair[] = {i, field_loss(each) | each->spec.quality << 16};
        id = pair[1] ? checksum(id, pair, sizeof pair) | 1 : id;
    }
    return (uint32_t)id;
}

static inline uint64_t packet_checksum(const void *packet, size_t bytes)
{
    return checksum(0, (const uint8_t *)packet + sizeof(uint64_t), bytes - sizeof(uint64_t));
}
