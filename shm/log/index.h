/* The index: from a ticket to its block and row. */
#pragma once

#include "shm/region/mapping.h"

static inline index_entry *index_slot(const pxr_ring *ring, uint64_t ticket)
{
    return &ring->index[ticket % ring->config.slots];
}

/* 1 + the ticket's lap, so that a zeroed entry is older than any. */
static inline uint64_t ticket_lap(const pxr_ring *ring, uint64_t ticket)
{
    return ticket / ring->config.slots + 1;
}

static inline uint64_t lap_field(const pxr_ring *ring, uint64_t ticket)
{
    return ticket_lap(ring, ticket) << ring->layout.place_bits;
}

/* Call before taking a ticket. */
int index_make_room(pxr_ring *ring, pxr_error *error);

void index_install(pxr_ring *ring, uint64_t ticket, uint32_t number, uint32_t row);

/* Where the index says the ticket is. The row itself has the last word. */
static inline bool index_lookup(const pxr_ring *ring, uint64_t ticket, uint32_t *number,
                                uint32_t *row)
{
    if (!table_backs(&ring->index_table, ticket))
        return false;
    /* Pairs with the exchange in index_install(): the row is committed. */
    uint64_t entry = atomic_load_explicit(&index_slot(ring, ticket)->place, memory_order_acquire);
    uint64_t place = entry ^ lap_field(ring, ticket);
    *row = (uint32_t)(place & ((1ULL << ring->layout.row_bits) - 1));
    *number = (uint32_t)(place >> ring->layout.row_bits);
    return place >> ring->layout.place_bits == 0 && *number < ring->config.block_count &&
           *row < ring->layout.rows_per_block;
}
