/* Reading a snapshot, which nobody has vouched for. */
#pragma once

#include "shm/transfer/transfer.h"

/* Start a load: check the file's header and trailer, and stand before its first record. */
int source_open(const char *path, int (*step)(pxr_transfer *, pxr_error *), pxr_transfer **out,
                pxr_error *error);

int source_damaged(const pxr_transfer *self, const char *problem, pxr_error *error);
int source_read(pxr_transfer *self, void *data, uint64_t bytes, uint64_t offset, pxr_error *error);

/* These read the next record into the buffer, and move past it. The first takes either kind. */
int source_next(pxr_transfer *self, uint64_t bytes, pxr_error *error);
int source_next_block(pxr_transfer *self, snapshot_record *record, pxr_error *error);
int source_next_values(pxr_transfer *self, snapshot_values *record, pxr_error *error);

/* Fails unless the last record has been read. */
int source_finish(pxr_transfer *self, pxr_error *error);

/* The block in the buffer, without its free space. Its priorities follow it. */
static inline block_view source_block(const pxr_transfer *self, const snapshot_record *record)
{
    const row_layout *row = &self->saved.layout.row;
    return (block_view){self->record + sizeof *record,
                        record->data_bytes + record->rows * row->bytes, row};
}

static inline float source_priority(const block_view *block, uint32_t row)
{
    float priority;
    memcpy(&priority, block->memory + block->bytes + row * sizeof priority, sizeof priority);
    return priority;
}

/* A row's mutable fields, or NULL if they are not in the block's record. */
static inline const uint8_t *source_values(const pxr_transfer *self, const snapshot_record *record,
                                           uint32_t row)
{
    block_view block = source_block(self, record);
    uint64_t bytes = self->saved.layout.row_value_bytes;
    return bytes ? block.memory + block.bytes + record->rows * sizeof(float) + row * bytes : NULL;
}

/* What a block's rows say of it. */
typedef struct block_survey {
    uint64_t first_ticket;
    uint64_t end_ticket;
    uint64_t last_stream;
    uint32_t step_end;
    uint32_t unreleased_steps;
} block_survey;

/* Check the rows of the block in the buffer. */
int source_survey(const pxr_transfer *self, const snapshot_record *record, block_survey *found,
                  pxr_error *error);
