/* The snapshot file, as docs/formats.md specifies it, and what saving and loading share. */
#ifndef PXR_SHM_SNAPSHOT_H
#define PXR_SHM_SNAPSHOT_H

#include "lib/files.h"
#include "shm/queue.h"
#include "shm/region.h"

#define SNAPSHOT_MAGIC "PIXSNAP\x01"
#define TRAILER_MAGIC "PIXSEND\x01"

/* One call of pxr_transfer_advance() moves about this much. */
#define TRANSFER_PIECE (4 * MIB)

/* Followed by the ring's configuration and schema. */
typedef struct snapshot_header {
    char magic[MAGIC_BYTES];
    uint32_t format_version;
    uint32_t zero;
} snapshot_header;

#define SNAPSHOT_SCHEMA_OFFSET (sizeof(snapshot_header) + sizeof(region_config))

/* Followed by a block's frames, its rows as they lie in memory, and a float32 priority per row. */
typedef struct snapshot_record {
    uint64_t checksum; /* of the rest of the record, seeded with the checksum before it */
    uint64_t stream;
    uint32_t sequence;
    uint32_t rows;
    uint32_t released_rows;
    uint32_t data_bytes;
} snapshot_record;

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

_Static_assert(sizeof(snapshot_header) == 16 && sizeof(snapshot_record) == 32 &&
                   sizeof(snapshot_trailer) == 112,
               "part of the format");

struct pxr_transfer {
    /* Move one record, or finish and set `complete`. */
    int (*step)(pxr_transfer *self, pxr_error *error);
    uint32_t forks;
    bool complete;
    pxr_error failure; /* once a step fails, so does every later one */

    pxr_ring *ring;
    unborn_ring *unborn; /* of a load */
    bool loading;
    char path[PATH_MAX];
    draft file;
    uint64_t offset;
    uint64_t total_bytes;
    uint64_t checksum;
    snapshot_trailer trailer;

    cursor_list blocks;
    size_t blocks_done;
    uint32_t attempts; /* of a save */
    bool had_steps;    /* when this attempt began */
    uint8_t *record;   /* room for the largest */
};

int transfer_create(const char *path, int (*step)(pxr_transfer *, pxr_error *), pxr_transfer **out,
                    pxr_error *error);

/* Allocate `record`, of at most `limit` bytes, once `ring` is set. */
int transfer_make_buffer(pxr_transfer *self, uint64_t limit, pxr_error *error);

static inline uint64_t record_bytes(const pxr_ring *ring, const snapshot_record *record)
{
    return sizeof *record + record->data_bytes +
           (uint64_t)record->rows * (ring->layout.row.bytes + sizeof(float));
}

uint64_t record_checksum(const pxr_transfer *self, uint64_t bytes);
uint64_t trailer_checksum(const snapshot_trailer *trailer);

#endif
