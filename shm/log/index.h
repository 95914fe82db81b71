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

/* Call before taking a ticket. */
int index_make_room(pxr_ring *ring, pxr_error *error);

void index_install(pxr_ring *ring, uint64_t ticket, uint32_t number, uint32_t row);

/* Where the index says the ticket is. The row itself has the last word. */
bool index_lookup(const pxr_ring *ring, uint64_t ticket, uint32_t *number, uint32_t *row);
