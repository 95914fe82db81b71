/* Finding many steps in turn. Each is fetched some turns ahead, so that the cache misses overlap.
 */
#pragma once

#include "shm/log/cursor.h"

/* Tickets are looked up in groups of this many, one group ahead. */
#define SCOUT_GROUP 8

/* The rows around each step that its reader will need. */
typedef struct row_reach {
    uint32_t behind;
    uint32_t ahead;
} row_reach;

/* Where the index had a ticket. Only a hint: the row has the last word. */
typedef struct sighting {
    uint32_t block;
    uint32_t row; /* 0 if it had none */
    const uint8_t *header;
} sighting;

typedef struct scout {
    pxr_ring *ring;
    const uint64_t *tickets;
    size_t count;
    size_t taken;
    uint32_t bytes_above; /* to fetch, from the start of a step's row */
    uint32_t bytes_below;
    sighting ahead[2 * SCOUT_GROUP];
} scout;

/* The tickets are borrowed. Those that were taken may be changed. */
void scout_start(scout *self, pxr_ring *ring, const uint64_t *tickets, size_t count,
                 row_reach needed);

/* cursor_find() for the next ticket. */
bool scout_next(scout *self, cursor *found);

/* Leave the next ticket out. */
void scout_pass(scout *self);

/* On disk a miss is a read. These start one, for an index entry or for the rows that it names. */
void scout_read_entry(const pxr_ring *ring, uint64_t ticket);
void scout_read_rows(const pxr_ring *ring, uint64_t ticket);

/* The bytes of the region that scout_read_rows() would read, or 0. */
size_t scout_rows_around(const pxr_ring *ring, uint64_t ticket, uint64_t *offset);
