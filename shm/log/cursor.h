/* Reading steps without a lock: note a block's generation, copy, and check it again. */
#pragma once

#include "shm/log/ring.h"

#define BEFORE_FIRST_ROW UINT32_MAX

/* A row of one life of a block. `header` is that of the last step at or before it. */
typedef struct cursor {
    uint64_t stream;
    uint32_t block;
    uint32_t generation;
    uint32_t sequence;
    uint32_t row;
    row_header header;
} cursor;

/* False for a step that is evicted, released, or not published (yet, or ever). */
bool cursor_find(pxr_ring *ring, uint64_t ticket, cursor *found);

/* The same, in the place that the index gave for it. */
bool cursor_find_at(const pxr_ring *ring, uint64_t ticket, uint32_t number, uint32_t row,
                    cursor *found);

/* Stand before the first unreleased row of a block, leaving `header`. False if it has no rows. */
bool cursor_enter(const pxr_ring *ring, uint32_t number, cursor *at);

/* Move to a committed row of the block that `at` is in, and take that row's header. */
bool cursor_stand(const pxr_ring *ring, uint32_t row, cursor *at);

/* A row as one number, with enough of its block's generation to tell a mistake. Never stored. */
int64_t cursor_place(uint32_t number, uint32_t generation, uint32_t row);
bool cursor_find_place(const pxr_ring *ring, int64_t place, cursor *found);

/* Make the row's observation that of the step that will follow it, though it is not taken yet. */
static inline void cursor_stand_on_next_step(cursor *at)
{
    at->row++;
    at->header.flags = at->header.flags & ROW_STEP ? 0 : at->header.flags & ROW_FIRST;
}

typedef enum walk_outcome {
    WALK_STEP,
    WALK_PENDING, /* the writer may add more */
    WALK_END,     /* the stream is closed, or its writer died */
    WALK_LOST,    /* replay mode: the step we came from is evicted */
} walk_outcome;

typedef struct walk {
    walk_outcome outcome;
    bool new_episode; /* no step of the same episode follows */
    bool flushed;     /* the stream was flushed in between */
} walk;

/* Move to the stream's next step. With no such step, it moves as far as there is to go. */
walk cursor_next(const pxr_ring *ring, cursor *at);

/*
 * The headers of up to `most` steps that go on with the episode in the rows after a step. Returns
 * how many. It looks no further than the block, so only cursor_next() can tell that there are none.
 */
uint32_t cursor_steps_after(const pxr_ring *ring, const cursor *at, uint32_t most,
                            row_header *headers);

/* Move to the step before in the episode. WALK_END at its first, and WALK_LOST if that is gone. */
walk_outcome cursor_previous(const pxr_ring *ring, cursor *at);

/* From an episode's first step, move to the stream's step before. False if none is held. */
bool cursor_previous_episode(const pxr_ring *ring, cursor *at);

/*
 * Move by up to `most` steps, as far as the episode's held steps go in this block, without reading
 * the rows between. They need FEATURE_HISTORY. False if the block was reused.
 */
bool cursor_skip(const pxr_ring *ring, cursor *at, uint64_t most);
bool cursor_skip_back(const pxr_ring *ring, cursor *at, uint64_t most);

/* Call after copying from the cursor's block. False: discard the copy. */
bool cursor_intact(const pxr_ring *ring, uint32_t number, uint32_t generation);

/* Whether a queue's consumer has by now released the step that the cursor stands on. */
bool cursor_was_released(const pxr_ring *ring, const cursor *at);

uint32_t cursor_block_count(const pxr_ring *ring);
block_view cursor_view(const pxr_ring *ring, uint32_t number);
