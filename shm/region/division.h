/*
 * With FEATURE_DIVISION, blocks grow up and cells grow down in the same room, until they meet. One
 * word says how many there are of each. Neither count ever falls, so once the cells cannot grow
 * they never will, and only then do tickets start to go round them. Without it, each has its own
 * room.
 */
#pragma once

#include "shm/region/mapping.h"

static inline uint64_t division_cells(const region_config *config, uint64_t division)
{
    return has_feature(config, FEATURE_DIVISION)
               ? min_u64(max_u64((uint32_t)division, 1), config->slots)
               : config->slots;
}

/* In replay mode, the cells that tickets go round, and so the most steps held. Load the ticket or
 * `head` first. Pairs with division_add_cells(), which comes before a ticket is taken. */
static inline uint64_t ring_cells(const pxr_ring *ring)
{
    return has_feature(&ring->config, FEATURE_DIVISION)
               ? division_cells(&ring->config, atomic_load(&ring->state->division))
               : ring->config.slots;
}

/* The most blocks that the ring could still come to have. */
uint32_t ring_most_blocks(const pxr_ring *ring);

/* Blocks are added several at a time. */
static inline uint64_t blocks_after_growing(const pxr_ring *ring, uint64_t blocks)
{
    return blocks + max_u64(min_u64(HUGE_PAGE_BYTES / ring->config.block_bytes, blocks / 8), 1);
}

/* Whether it could have `blocks` and hold `steps` once tickets reach `end`, whichever grows first.
 */
bool division_has_room(const pxr_ring *ring, uint64_t blocks, uint64_t end, uint64_t steps);

/* Have this many, or as many as there is room for. Returns how many of them may be used. */
uint32_t division_add_blocks(pxr_ring *ring, uint64_t wanted);

/* Have a cell for each ticket below `end`, or all the cells that there will ever be. */
void division_add_cells(pxr_ring *ring, uint64_t end);
