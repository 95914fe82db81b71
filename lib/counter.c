#include "lib/error.h"
#include "lib/wait.h"

#include <inttypes.h>

typedef struct shared_counter {
    _Atomic uint64_t total;
    event grew;
} shared_counter;

_Static_assert(sizeof(shared_counter) <= sizeof(pxr_counter), "the public struct has room for it");

void pxr_counter_add(pxr_counter *counter, uint64_t amount)
{
    shared_counter *self = (shared_counter *)counter;
    /* Pairs with the load in pxr_counter_read(). */
    event_signal(&self->grew, atomic_fetch_add(&self->total, amount) + amount);
}

uint64_t pxr_counter_read(const pxr_counter *counter)
{
    /* Pairs with the additions in pxr_counter_add(): what came before them is written. */
    return atomic_load(&((const shared_counter *)counter)->total);
}

int pxr_counter_await(pxr_counter *counter, uint64_t least, double timeout, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    uint64_t progress = least < WAKE_ALL ? least : WAKE_ALL;
    while (pxr_counter_read(counter) < least) {
        if (!waiter_spin(&wait, WAIT_SLICE) &&
            !waiter_pause(&wait, &((shared_counter *)counter)->grew, progress, WAIT_SLICE))
            return fail(error, -ETIMEDOUT,
                        "a counter has not reached %" PRIu64 ". Check those who add to it.", least);
    }
    return 0;
}
