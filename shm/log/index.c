#include "shm/log/index.h"

#include "lib/error.h"
#include "shm/region/backing.h"

int index_make_room(pxr_ring *ring, pxr_error *error)
{
    if (table_backs(&ring->index_table, UINT64_MAX - 1) &&
        table_backs(&ring->column_table, UINT64_MAX - 1))
        return 0;
    /* Each seat gets one ticket for each look here, so none is further ahead than this. */
    uint64_t end = atomic_load(&ring->state->head) + ring->config.writer_seats + 1;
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
