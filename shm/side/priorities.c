#include "shm/side/priorities.h"

#include "lib/error.h"
#include "shm/log/index.h"
#include "shm/region/backing.h"
#include "shm/side/columns.h"

#include <math.h>

/* A log entry is the low bits of 1 + its number, above the slot. */
#define SLOT_BITS 36
_Static_assert((PXR_MAX_CAPACITY - 1) >> SLOT_BITS == 0, "a slot fits in a log entry");

/* Non-negative floats order as their bits do. Adding 0 turns -0 into 0. */
static uint32_t note_priority(pxr_ring *ring, float priority)
{
    uint32_t bits = bits_from_float(priority + 0.0F);
    raise_to(&ring->state->max_priority, uint32_t, bits);
    return bits;
}

void priority_install(pxr_ring *ring, uint64_t ticket, const float *priority)
{
    /* A queue keeps only those that were given, for an exporter to pass on. */
    if (ring->config.mode == PXR_QUEUE && !priority)
        return;
    word_column_put(ring, ticket,
                    priority ? note_priority(ring, *priority) : peek(&ring->state->max_priority));
}

bool priority_read(const pxr_ring *ring, uint64_t ticket, float *priority)
{
    uint32_t bits = 0;
    bool found = word_column_get(ring, ticket, &bits);
    *priority = float_from_bits(bits);
    return found && !priority_check(*priority, 0, NULL);
}

int priority_check(float priority, size_t position, pxr_error *error)
{
    if (priority >= 0 && isfinite(priority))
        return 0;
    return fail(error, -EINVAL,
                "the priority at position %zu is %g. Priorities must be finite and not negative; "
                "check the loss that they come from.",
                position, (double)priority);
}

static int check_replay_mode(const pxr_ring *ring, pxr_error *error)
{
    if (ring->config.mode == PXR_REPLAY)
        return 0;
    return fail(error, -EINVAL, "a queue has no priorities. Use mode=\"replay\".");
}

static void log_updates(pxr_ring *ring, const int64_t *tickets, size_t count, uint64_t low,
                        uint64_t held)
{
    /* Pairs with updates_logged(): a learner that sees this count sees the new priorities. */
    uint64_t number = atomic_fetch_add(&ring->state->updates, held);
    /* With no room to log them they are a gap, after which a learner reads every priority. */
    if (!backing_grow_table(ring, &ring->log_table, number + held))
        return;
    for (size_t i = 0; i < count; i++) {
        if (tickets[i] < (int64_t)low)
            continue;
        poke(&ring->update_log[number % ring->layout.log_entries],
             (number + 1) << SLOT_BITS | (uint64_t)tickets[i] % ring->config.slots);
        number++;
    }
}

int pxr_ring_update_priorities(pxr_ring *ring, const int64_t *index, const float *priorities,
                               size_t count, pxr_error *error)
{
    int status = check_replay_mode(ring, error);
    window now = ring_window(ring);
    for (size_t i = 0; !status && i < count; i++) {
        status = priority_check(priorities[i], i, error);
        if (!status)
            status = check_written(now, index[i], i, error);
        __builtin_prefetch(index_slot(ring, (uint64_t)index[i]), 1);
    }
    if (status)
        return status;
    uint64_t held = 0;
    uint64_t stale = 0;
    for (size_t i = 0; i < count; i++) {
        bool in_window = index[i] >= (int64_t)now.low;
        held += in_window;
        if (!in_window ||
            !word_column_replace(ring, (uint64_t)index[i], note_priority(ring, priorities[i])))
            stale += index[i] != -1;
    }
    log_updates(ring, index, count, now.low, held);
    tally(&ring->state->stale_updates, stale);
    return 0;
}

int pxr_ring_get_priorities(pxr_ring *ring, const int64_t *index, float *priorities, size_t count,
                            pxr_error *error)
{
    int status = check_replay_mode(ring, error);
    window now = ring_window(ring);
    for (size_t i = 0; !status && i < count; i++) {
        if (index[i] < (int64_t)now.low || !priority_read(ring, (uint64_t)index[i], &priorities[i]))
            status = fail_not_held(ring, index[i], i, error);
    }
    return status;
}

uint64_t updates_logged(const pxr_ring *ring)
{
    return atomic_load(&ring->state->updates);
}

bool update_read(const pxr_ring *ring, uint64_t number, uint64_t *slot)
{
    if (!table_backs(&ring->log_table, number))
        return false;
    uint64_t entry = peek(&ring->update_log[number % ring->layout.log_entries]);
    *slot = entry ^ (number + 1) << SLOT_BITS;
    return *slot < ring->config.slots;
}
