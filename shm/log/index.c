#include "shm/log/index.h"

#include "lib/error.h"
#include "shm/region/backing.h"
#include "shm/region/division.h"

int index_make_room(pxr_ring *ring, pxr_error *error)
{
    if (table_backs(&ring->index_table, UINT64_MAX - 1) &&
        table_backs(&ring->column_table, UINT64_MAX - 1) && ring_cells(ring) == ring->config.slots)
        return 0;
    /* Each seat gets one ticket for each look here, so whoever looked last has covered them all.
     * `head` first. Pairs with try_seat(): whoever looked before us is counted. */
    uint64_t end = atomic_load(&ring->state->head);
    end += minus_or_zero(seats_touched(ring), FIRST_WRITER_SEAT) + 1;
    division_add_cells(ring, end);
    return backing_cover_tickets(ring, end)
               ? 0
               : fail_errno(error,
                            "ring \"%s\" cannot grow its index (memory= reserves it at once)",
                            ring->name);
}

void index_install(pxr_ring *ring, uint64_t ticket, uint32_t number, uint32_t row)
{
    _Atomic uint64_t *place = &index_slot(ring, ticket)->place;
    uint64_t lap = lap_field(ring, ticket);
    uint64_t entry = lap | (uint64_t)number << ring->layout.row_bits | row;
    /* Only over an older lap: a writer that was stopped here must not hide a newer step. */
    for (uint64_t seen = peek(place);
         seen < lap && !atomic_compare_exchange_weak(place, &seen, entry);) {
    }
}
