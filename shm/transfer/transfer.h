/* What saving and loading share. */
#pragma once

#include "lib/files.h"
#include "shm/format/snapshot.h"
#include "shm/log/listing.h"
#include "shm/region/birth.h"

/* One call of pxr_transfer_advance() moves about this much. */
#define TRANSFER_STRIDE (4 * MIB)

struct pxr_transfer {
    /* Move one record, or finish and set `complete`. */
    int (*step)(pxr_transfer *self, pxr_error *error);
    void (*cleanup)(pxr_transfer *self); /* of `more`, which is what the step needs besides */
    void *more;
    uint32_t forks;
    bool complete;
    pxr_error failure; /* once a step fails, so does every later one */

    pxr_ring *ring;
    unborn_ring *unborn; /* of a load */
    region_header saved; /* of a load */
    bool loading;
    char path[PATH_MAX];
    draft file;
    uint64_t offset;
    uint64_t total_bytes;
    uint64_t reread_bytes; /* of a load that reads records twice: so far, and in all */
    uint64_t reread_total;
    uint64_t checksum;
    uint64_t header_checksum; /* of a save */
    snapshot_trailer trailer;

    block_list blocks;
    size_t blocks_done;
    uint64_t values_done; /* steps, from `head` down, whose mutable fields have been moved */
    uint32_t attempts;    /* of a save */
    uint64_t steps_held;  /* when this attempt began */
    bool force;           /* of a save: replace a file of any kind */
    pxr_error notice;     /* of a save that lost many steps */
    uint8_t *record;      /* room for the largest */
};

int transfer_create(const char *path, int (*step)(pxr_transfer *, pxr_error *), pxr_transfer **out,
                    pxr_error *error);

/* The most steps in one snapshot_values. */
static inline uint64_t values_per_record(const pxr_schema *schema)
{
    return TRANSFER_STRIDE / schema->mutable_bytes + 1;
}

static inline bool transfer_lacks_values(const pxr_transfer *self)
{
    const region_config *config = self->loading ? &self->saved.config : &self->ring->config;
    return has_feature(config, FEATURE_COLUMNS) && config->mode == PXR_REPLAY &&
           self->values_done < self->trailer.head - self->trailer.low;
}

/* Advance to the end, and free it. `ring` gets what pxr_transfer_end() gives. */
int transfer_run(pxr_transfer *self, pxr_ring **ring, pxr_error *error);

/* Allocate `record`, for records of at most `limit` bytes from such a ring. */
int transfer_make_buffer(pxr_transfer *self, const region_header *ring, uint64_t limit,
                         pxr_error *error);
