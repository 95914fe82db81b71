#include "shm/transfer/transfer.h"

#include "lib/codec/piece.h"
#include "lib/error.h"

int transfer_create(const char *path, int (*step)(pxr_transfer *, pxr_error *), pxr_transfer **out,
                    pxr_error *error)
{
    pxr_transfer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a snapshot");
    self->step = step;
    self->forks = fork_generation;
    self->file.fd = -1;
    if (!path_resolve(path, self->path)) {
        int status = fail_errno(error, "cannot use \"%.300s\" as a snapshot", path);
        free(self);
        return status;
    }
    *out = self;
    return 0;
}

int transfer_make_buffer(pxr_transfer *self, const region_header *ring, uint64_t limit,
                         pxr_error *error)
{
    uint64_t largest = sizeof(snapshot_record) + ring->config.block_bytes +
                       ring->layout.rows_per_block * (sizeof(float) + ring->layout.row_value_bytes);
    if (ring->schema->mutable_bytes)
        largest = max_u64(largest, sizeof(snapshot_values) + values_per_record(ring->schema) *
                                                                 ring->schema->mutable_bytes);
    self->record = calloc(1, min_u64(largest, limit) + PIECE_SLACK);
    return self->record ? 0 : fail_no_memory(error, "a snapshot's buffer");
}

int pxr_transfer_advance(pxr_transfer *self, uint64_t *bytes_done, uint64_t *bytes_total,
                         pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "transfer");
    for (uint64_t end = self->offset + self->reread_bytes + TRANSFER_STRIDE;
         !self->complete && !self->failure.code && self->offset + self->reread_bytes < end;)
        self->failure.code = self->step(self, &self->failure);
    if (self->failure.code) {
        if (error)
            *error = self->failure;
        return self->failure.code;
    }
    if (bytes_done)
        *bytes_done = self->offset + (self->complete ? self->reread_total : self->reread_bytes);
    if (bytes_total)
        *bytes_total = self->reread_total +
                       (self->complete ? self->offset : max_u64(self->total_bytes, self->offset));
    return !self->complete;
}

pxr_ring *pxr_transfer_end(pxr_transfer *self)
{
    /* What a forked child inherited is the parent's to clean up. */
    if (!self || self->forks != fork_generation)
        return NULL;
    pxr_ring *loaded = self->loading && self->complete ? self->ring : NULL;
    if (self->cleanup)
        self->cleanup(self);
    if (self->unborn)
        ring_abandon(self->unborn);
    if (!loaded)
        pxr_ring_close(self->ring);
    draft_close(&self->file);
    free(self->blocks.found.items);
    free(self->record);
    pxr_schema_free(self->saved.schema);
    free(self);
    return loaded;
}

int transfer_run(pxr_transfer *self, pxr_ring **ring, pxr_error *error)
{
    int status;
    do
        status = pxr_transfer_advance(self, NULL, NULL, error);
    while (status == 1);
    if (self->notice.code && !atomic_flag_test_and_set(&self->ring->told_of_lapped_save))
        ring_post_notice(self->ring, NOTICE_LAPPED_SAVE, "%s", self->notice.message);
    *ring = pxr_transfer_end(self);
    return status;
}
