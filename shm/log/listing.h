/* Listing the blocks that hold steps, for whoever reads a ring block by block. */
#pragma once

#include "shm/log/cursor.h"

typedef struct listed_block {
    cursor at; /* before its first unreleased row */
    uint64_t first_ticket;
    uint64_t end_ticket;
    uint32_t rows;
    uint32_t data_bytes;
    bool idle;     /* open, with nothing to read */
    uint32_t scan; /* which call of blocks_list() found it, from 0 */
} listed_block;

typedef struct block_list {
    ARRAY(listed_block) found;
    uint32_t scans;
} block_list;

static inline void block_list_clear(block_list *list)
{
    list->found.count = list->scans = 0;
}

/*
 * Add the blocks that are open, flushed, or hold a step that is neither evicted nor released.
 * A scan can miss a block that is claimed behind it. False if memory ran out.
 */
bool blocks_list(const pxr_ring *ring, block_list *list);

/* Sort by stream and then by place in it, or newest first. */
void block_list_sort_by_stream(block_list *list);
void block_list_sort_by_age(block_list *list);
