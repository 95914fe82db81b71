/* Reading a block's entry, and taking blocks back from the dead. */
#pragma once

#include "shm/region/mapping.h"

/* A block's `committed` word, unpacked. */
typedef struct block_rows {
    uint32_t count;
    uint32_t step_end; /* 1 + the row of its last step, or 0 */
    bool flushed;      /* the stream was flushed after its last step */
    bool closed;       /* its last stream has ended, whoever owns it now */
    bool shared;       /* more than one stream has rows in it */
} block_rows;

static inline uint64_t rows_pack(block_rows rows)
{
    return (uint64_t)rows.shared << 63 | (uint64_t)rows.closed << 62 |
           (uint64_t)rows.step_end << 32 | (uint64_t)rows.flushed << 31 | rows.count;
}

static inline block_rows block_committed(const pxr_ring *ring, const block_entry *entry)
{
    /* Pairs with the release in commit_rows(): the rows counted, and their frames, are written. */
    uint64_t word = atomic_load_explicit(&entry->committed, memory_order_acquire);
    uint32_t count = (uint32_t)min_u64(word & INT32_MAX, ring->layout.rows_per_block);
    return (block_rows){.count = count,
                        .step_end = (uint32_t)min_u64(word << 2 >> 34, count),
                        .flushed = word >> 31 & 1,
                        .closed = word >> 62 & 1,
                        .shared = word >> 63};
}

static inline uint64_t block_word(const block_entry *entry)
{
    /* Pairs with the stores that open and seal it: what they follow is visible. */
    return atomic_load_explicit(&entry->word, memory_order_acquire);
}

static inline bool word_has_rows(uint64_t word)
{
    return word_state(word) >= BLOCK_OPEN;
}

/* False if the block was reclaimed while we read from it: discard what was read. */
static inline bool block_unchanged(const block_entry *entry, uint32_t generation)
{
    /* Pairs with the fence in try_claim(): if we read a new byte, we see the new generation. */
    atomic_thread_fence(memory_order_acquire);
    return word_generation(atomic_load_explicit(&entry->word, memory_order_relaxed)) == generation;
}

/* Whether none of the block's steps is held any more. */
bool block_is_spent(const pxr_ring *ring, const block_entry *entry, uint64_t low);

/* Seal or free whatever a seat holds that is marked with the word `dead`. Idempotent. */
void blocks_abandon(pxr_ring *ring, uint32_t seat, uint64_t dead);
