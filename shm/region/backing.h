/* The memory or disk behind a region. */
#pragma once

#include "shm/region/mapping.h"

uint8_t *backing_map(int fd, const region_config *config, uint64_t bytes);

/* These take real memory or disk, and fail with errno set. */

/* What a new ring takes at once. */
uint64_t backing_upfront_bytes(const region_config *config, const region_layout *layout);
bool backing_commit_upfront(pxr_ring *ring);

/* Back this much past the end of the region, where nothing is mapped. */
bool backing_append(pxr_ring *ring, uint64_t bytes);

/* Back a table's entries for all numbers below `end`. */
bool backing_grow_table(pxr_ring *ring, const lazy_table *table, uint64_t end);

/* The same for the index and the columns. */
bool backing_cover_tickets(pxr_ring *ring, uint64_t end);

/* A copy of a file may have holes, and filling one on a full disk would be SIGBUS. */
bool backing_fill_holes(pxr_ring *ring);

/* Make a block cheap to write, before its new owner starts on it. False with errno set. */
bool backing_recycle(pxr_ring *ring, uint32_t number);

/* Commit and count blocks up to `count`. False with errno set. */
bool backing_extend(pxr_ring *ring, uint32_t count);
