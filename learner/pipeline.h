/* The one path from a selection to an uploaded slot: resolve, plan, feed, verify, upload. */
#ifndef PXR_LEARNER_PIPELINE_H
#define PXR_LEARNER_PIPELINE_H

#include "learner/backend.h"
#include "learner/feed.h"
#include "learner/recipe.h"
#include "learner/select.h"
#include "lib/compress.h"

/* A staged batch. */
typedef struct slot {
    staging memory;
    staged_output *outputs;
    uint32_t rows;
    uint32_t length;
    uint32_t steps;
    uint32_t clears;
    uint64_t bytes;
    cursor_list releases; /* queue mode: its last step in each block */
    ARRAY(uint64_t) tokens;
} slot;

void slot_free(slot *self, backend *device);

enum area { AREA_STAGING, AREA_PACKED, AREAS };

/* A key frame or a delta that the batch needs. Descriptors hold 1 + its number until verified. */
typedef struct piece {
    uint64_t source;
    uint32_t generation;
    uint32_t length; /* with EXTENT_COMPRESSED */
    uint32_t frame_bytes;
    bool is_delta;
    bool valid;
    uint32_t bytes;  /* once inflated */
    uint64_t packed; /* where it is fed to if it is compressed */
    uint64_t offset; /* in the slot */
    uint64_t ranks;
} piece;

/* The tag, which is part of the source, saves looking at a piece that is not the one. */
typedef struct recent_piece {
    uint32_t tag;
    uint32_t number;
} recent_piece;

#define RECENT_PIECES 1024

typedef struct pipeline {
    pxr_ring *ring;
    const recipe *how;
    selector *chooser;
    backend *device;
    workers *pool;
    feed source;
    inflater *inflaters[PXR_MAX_THREADS];
    bool avx2;

    uint64_t seed;
    uint64_t batches;
    size_t staging_bytes; /* what every slot is grown to */
    uint64_t
        uncompressed_bytes; /* what this batch would stage if no frame were shared or encoded */
    selection chosen;
    ARRAY(uint32_t) unstaged; /* rows */
    ARRAY(uint8_t) row_states;
    ARRAY(piece) pieces;
    ARRAY(range) ranges;
    ARRAY(uint8_t) packed;
    recent_piece recent[RECENT_PIECES]; /* by a hash of their source */

    /* Shared with the user's thread. Relaxed: none of them orders anything. */
    _Atomic double beta;
    _Atomic uint64_t redrawn;
    _Atomic uint64_t scratch_bytes;
    /* Set after releasing steps, so the producer that sees it sees the room they left. */
    atomic_bool awaited;
    atomic_bool stopping; /* ends a wait, once reader_interrupt() follows it */
} pipeline;

typedef enum row_state { ROW_SOUND, ROW_UNREADABLE, ROW_LOST } row_state;

/* `chooser`, `device` and `pool` are borrowed. A failed init must still be freed. */
int pipeline_init(pipeline *self, pxr_ring *ring, const recipe *how, selector *chooser,
                  backend *device, workers *pool, pxr_error *error);
void pipeline_free(pipeline *self, bool inherited);

/* Wait for a batch and stage it. `index` is for gather. */
int pipeline_fill(pipeline *self, slot *into, waiter *wait, const int64_t *index, size_t count,
                  pxr_error *error);

int fail_finished(const pxr_ring *ring, pxr_error *error);

/* Grow the slot, keeping its first `keep` bytes, until `into->bytes` fit. */
int pipeline_reserve(pipeline *self, slot *into, size_t keep, pxr_error *error);

/* Take `bytes` more of the slot, which are backed once pipeline_reserve() has run. */
static inline uint64_t slot_take(slot *self, uint64_t bytes)
{
    uint64_t offset = self->bytes;
    self->bytes += round_up(bytes, 8);
    return offset;
}

/* A row of the block that `at` is in. */
typedef struct place {
    const cursor *at;
    uint32_t row;
} place;

static inline uint32_t row_items(const output *out, const slot *in)
{
    return out->info.per_row ? 1 : in->length;
}

static inline frame_descriptor *row_descriptors(const pipeline *self, const slot *in, size_t number,
                                                size_t row)
{
    const output *out = &self->how->outputs.items[number];
    frame_descriptor *all = (frame_descriptor *)(in->memory.host + in->outputs[number].offset);
    return all + row * row_items(out, in) * out->shape.stack;
}

/* ---- resolve.c ---- */

/* Where item `position` of a row's output is stored. False for padding. */
bool resolve_place(const pipeline *self, const output *out, size_t row, uint32_t position,
                   place *found);

/* Fill in a row of every output that is not stored as frames, except the weights. */
void resolve_row(const pipeline *self, slot *into, size_t row);
void resolve_weights(const pipeline *self, slot *into);

/* ---- plan.c ---- */

/* Add a row's pieces and ranges, and write its descriptors. False if memory ran out. */
bool plan_row(pipeline *self, slot *into, size_t row);

/* ---- verify.c ---- */

/* After the feed: mark the rows that were overwritten, and make the others safe to expand. */
int verify_rows(pipeline *self, slot *into, const uint32_t *rows, size_t count, pxr_error *error);

#endif
