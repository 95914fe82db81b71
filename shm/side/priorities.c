#include "shm/side/priorities.h"

#include "lib/error.h"
#include "shm/log/index.h"
#include "shm/region/backing.h"
#include "shm/region/division.h"
#include "shm/side/columns.h"

#include <math.h>

/* A log entry is the low bits of 1 + its number, above the slot. */
#define SLOT_BITS 36
_Static_assert((PXR_MAX_CAPACITY - 1) >> SLOT_BITS == 0, "a slot fits in a log entry");

/*
 * A step that is given no priority inherits the largest. That counts towards the largest only once
 * the step is no longer recent, or each new step would pass one spike on to the next for ever.
 *
 * A stored priority's sign says that it was inherited. For 1 it says the opposite, so that a ring
 * that uses no priorities stores plain ones. All this depends only on what a snapshot holds.
 */
#define SIGN 0x80000000U
#define ONE 0x3f800000U

static uint32_t as_stored(uint32_t bits, bool inherited)
{
    return inherited == (bits == ONE) ? bits : bits | SIGN;
}

/* A ring that an earlier release made has no place for the mark. */
static uint32_t to_store(const pxr_ring *ring, uint32_t bits, bool inherited)
{
    return has_feature(&ring->config, FEATURE_PRIORITY_MARKS) ? as_stored(bits, inherited) : bits;
}

static bool counts(uint32_t stored, uint64_t ticket, window held)
{
    bool is_recent = held.head - ticket <= (held.head - held.low) / 4;
    return !is_recent || stored == as_stored(stored & ~SIGN, false);
}

/* Non-negative floats order as their bits do. Adding 0 turns -0 into 0. */
static uint32_t note_priority(pxr_ring *ring, float priority)
{
    uint32_t bits = bits_from_float(priority + 0.0F);
    raise_to(&ring->state->max_priority, uint32_t, bits);
    return to_store(ring, bits, false);
}

/* Raise `largest` to the bits of each priority in `part` that counts, until it is `enough`. */
static int64_t find_largest(const pxr_ring *ring, window held, window part, int64_t largest,
                            uint32_t enough)
{
    uint64_t slot = part.low % ring->config.slots;
    uint64_t lap = ticket_lap(ring, part.low);
    for (uint64_t ticket = part.low; ticket < part.head && largest < enough; ticket++) {
        uint64_t word = peek(&ring->index[slot].priority);
        uint32_t bits = (uint32_t)word & ~SIGN;
        if (bits > largest && word >> 32 == (uint32_t)lap && bits < bits_from_float(INFINITY) &&
            counts((uint32_t)word, ticket, held))
            largest = bits;
        if (++slot == ring->config.slots) {
            slot = 0;
            lap++;
        }
    }
    return largest;
}

/*
 * Lower the largest, unless some step still has as much. The search widens from the ticket `near`,
 * so that updates in order do not go over the same steps again and again. Nothing here orders
 * anything: a review that misses an update lowers it too far, until the next priority raises it.
 */
static void review_largest(pxr_ring *ring, window held, uint64_t near)
{
    uint32_t was = peek(&ring->state->max_priority);
    bool has_steps = held.low < held.head && table_backs(&ring->index_table, held.head - 1);
    near = min_u64(max_u64(near, held.low), held.head);
    window seen = {near, near};
    int64_t largest = -1;
    for (uint64_t reach = 64;
         has_steps && largest < was && (seen.low > held.low || seen.head < held.head); reach *= 2) {
        window wider = {max_u64(minus_or_zero(near, reach), held.low),
                        min_u64(near + reach, held.head)};
        largest = find_largest(ring, held, (window){seen.head, wider.head}, largest, was);
        largest = find_largest(ring, held, (window){wider.low, seen.low}, largest, was);
        seen = wider;
    }
    if (largest < was)
        atomic_compare_exchange_strong(&ring->state->max_priority, &was,
                                       largest < 0 ? ONE : (uint32_t)largest);
}

/* Two to four times in a lap. */
static bool review_is_due(const pxr_ring *ring, uint64_t ticket)
{
    uint64_t held = min_u64(minus_or_zero(ticket, peek(&ring->state->low)), ring_cells(ring));
    return __builtin_ctzll(ticket + 1) >= 63 - __builtin_clzll(held / 2 | 1);
}

void priority_install(pxr_ring *ring, uint64_t ticket, const float *priority)
{
    /* A queue keeps only those that were given, for an exporter to pass on. */
    if (ring->config.mode == PXR_QUEUE && !priority)
        return;
    /* Not the true `head`: a vector takes later tickets before it stores this one. */
    if (ring->config.mode == PXR_REPLAY && review_is_due(ring, ticket))
        review_largest(ring, ring_window_of(ring, peek(&ring->state->low), ticket + 1), 0);
    word_column_put(ring, ticket,
                    priority ? note_priority(ring, *priority)
                             : to_store(ring, peek(&ring->state->max_priority), true));
}

bool priority_read_stored(const pxr_ring *ring, uint64_t ticket, float *stored)
{
    uint32_t bits = 0;
    bool found = word_column_get(ring, ticket, &bits);
    *stored = float_from_bits(bits);
    return found && isfinite(*stored);
}

bool priority_read(const pxr_ring *ring, uint64_t ticket, float *priority)
{
    bool found = priority_read_stored(ring, ticket, priority);
    *priority = fabsf(*priority);
    return found;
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

static void log_update(pxr_ring *ring, uint64_t number, int64_t ticket)
{
    poke(&ring->update_log[number % ring->layout.log_entries],
         (number + 1) << SLOT_BITS | (uint64_t)ticket % ring->config.slots);
}

/* Fill the entry that was taken `before` the updates too. */
static void log_updates(pxr_ring *ring, const int64_t *tickets, size_t count, uint64_t low,
                        uint64_t held, uint64_t before)
{
    /* Pairs with updates_logged(): a learner that sees this count sees the new priorities. */
    uint64_t number = atomic_fetch_add(&ring->state->updates, held);
    uint64_t end = number + held;
    /* With no room to log them they are a gap, after which a learner reads every priority. */
    if (!backing_grow_table(ring, &ring->log_table, end))
        return;
    if (end - before <= ring->layout.log_entries)
        log_update(ring, before, (int64_t)low);
    for (size_t i = 0; i < count; i++) {
        if (tickets[i] >= (int64_t)low)
            log_update(ring, number++, tickets[i]);
    }
}

int pxr_ring_update_priorities(pxr_ring *ring, const int64_t *index, const float *priorities,
                               size_t count, pxr_error *error)
{
    int status = check_replay_mode(ring, error);
    window now = ring_window(ring);
    uint64_t held = 0;
    for (size_t i = 0; !status && i < count; i++) {
        status = priority_check(priorities[i], i, error);
        if (!status)
            status = check_written(now, index[i], i, error);
        held += index[i] >= (int64_t)now.low;
        if (i < UPDATES_AHEAD)
            __builtin_prefetch(index_slot(ring, (uint64_t)index[i]), 1);
    }
    if (status)
        return status;
    /* If we die before logging, this entry stays a gap, and learners read every priority again. */
    uint64_t before = atomic_fetch_add(&ring->state->updates, held > 0);
    uint32_t largest = peek(&ring->state->max_priority);
    int64_t fallen = -1; /* a ticket that had the largest */
    uint64_t stale = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + UPDATES_AHEAD < count)
            __builtin_prefetch(index_slot(ring, (uint64_t)index[i + UPDATES_AHEAD]), 1);
        bool in_window = index[i] >= (int64_t)now.low;
        uint32_t old =
            in_window ? (uint32_t)peek(&index_slot(ring, (uint64_t)index[i])->priority) : 0;
        if ((old & ~SIGN) == largest && counts(old, (uint64_t)index[i], now) &&
            2 * priorities[i] < float_from_bits(largest))
            fallen = index[i];
        if (!in_window ||
            !word_column_replace(ring, (uint64_t)index[i], note_priority(ring, priorities[i])))
            stale += index[i] != -1;
    }
    if (held)
        log_updates(ring, index, count, now.low, held, before);
    tally(&ring->state->stale_updates, stale);
    if (fallen >= 0)
        review_largest(ring, ring_window(ring), (uint64_t)fallen);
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

void priority_prefetch(const pxr_ring *ring, uint64_t slot)
{
    __builtin_prefetch(&ring->index[slot]);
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
