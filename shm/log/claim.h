/* Choosing the block that a writer gets next, and claiming it. */
#pragma once

#include "shm/region/mapping.h"

/* Take a block for `owner`, evicting in replay mode. -EAGAIN if none can be had now. */
int block_claim(pxr_ring *ring, uint32_t owner, uint32_t *number, pxr_error *error);

/* Make the next claim look at every block, so that it evicts nothing while one is spent. */
void block_forget_victims(pxr_ring *ring);

/* Note that the ring evicts for lack of memory, and say so once if it has a capacity. */
void report_memory_limit(pxr_ring *ring);

/* Whether a writer could claim a block now. */
bool block_available(const pxr_ring *ring);

/* Open again, for `owner`, a sealed block whose rows stay. False if it has been reused. */
bool block_reopen(pxr_ring *ring, uint64_t link, uint32_t owner);
