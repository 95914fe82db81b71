#include "shm/log/reaper.h"

#include "shm/log/blocks.h"
#include "shm/log/protocol.h"
#include "shm/log/ring.h"
#include "shm/region/locks.h"

#include <errno.h>

static void vacate(pxr_ring *ring, uint32_t seat, uint64_t word)
{
    atomic_compare_exchange_strong(&ring->seats[seat].word, &word,
                                   word_with_state(word, SEAT_FREE));
    protocol_passed(REAP_5_FREED_SEAT);
    ring_wake_everyone(ring);
}

static void reap_seat(pxr_ring *ring, uint32_t seat)
{
    seat_entry *who = &ring->seats[seat];
    uint64_t word = atomic_load(&who->word);
    if (word_state(word) == SEAT_FREE)
        return;
    uint64_t dead = word_with_state(word, SEAT_DEAD);
    uint64_t pid = peek(&who->pid);
    uint64_t stream = peek(&who->stream);
    if (word != dead) {
        /* The word is read first: an owner locks before it changes the word, and unlocks after. */
        if (byte_is_locked(ring->fd, LOCK_FIRST_SEAT + seat))
            return;
        protocol_passed(REAP_1_PROBED);
        if (!atomic_compare_exchange_strong(&who->word, &word, dead))
            return;
        tally(&ring->state->writers_died, kind_of_seat(seat) == SEAT_WRITER);
        protocol_passed(REAP_2_MARKED);
    }
    /* Every reaper records the death, because the one that marked it may have died too. */
    if (atomic_load(&who->word) != dead)
        return;
    if (kind_of_seat(seat) == SEAT_WRITER)
        poke(&ring->state->last_died_stream, stream);
    atomic_store(&ring->state->last_died[kind_of_seat(seat)], pid);
    atomic_fetch_add(&ring->state->recounts_due, 1);
    if (kind_of_seat(seat) == SEAT_WRITER)
        blocks_abandon(ring, seat, dead);
    vacate(ring, seat, dead);
}

void seats_reap(pxr_ring *ring)
{
    for (uint32_t seat = 0, count = seats_touched(ring); seat < count; seat++) {
        /* The kernel joins a process's neighbouring locks, so one probe vouches for many. */
        uint64_t locked = seat_is_live(&ring->seats[seat])
                              ? bytes_locked_from(ring->fd, LOCK_FIRST_SEAT + seat)
                              : 0;
        if (locked)
            seat += (uint32_t)min_u64(locked, count) - 1;
        else
            reap_seat(ring, seat);
    }
}

void seats_reap_if_due(pxr_ring *ring)
{
    int64_t now = clock_now();
    if (now < peek(&ring->next_reap))
        return;
    poke(&ring->next_reap, now + WAIT_SLICE);
    seats_reap(ring);
}

int seat_take(pxr_ring *ring, seat_kind kind, uint32_t *seat, pxr_error *error)
{
    /* Probing every seat for each of many writers would take cubic time in the kernel. */
    seats_reap_if_due(ring);
    int status = seat_take_free(ring, kind, seat, error);
    if (status != -EBUSY)
        return status;
    seats_reap(ring);
    *seat = 0;
    return seat_take_free(ring, kind, seat, error);
}

void seat_leave(pxr_ring *ring, uint32_t seat)
{
    handles_lock();
    atomic_store(&ring->state->last_died[kind_of_seat(seat)], 0);
    vacate(ring, seat, atomic_load(&ring->seats[seat].word));
    handle_lock_byte(ring, LOCK_FIRST_SEAT + seat, F_UNLCK);
    handles_unlock();
}

bool seats_settle(pxr_ring *ring, int64_t patience)
{
    int64_t deadline = patience ? clock_now() + patience : 0;
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        const seat_entry *who = &ring->seats[seat];
        /* Pairs with the stores in stream_begin_steps() and end_publishing(). */
        uint64_t publishing = atomic_load(&who->publishing);
        while (publishing % 2 && word_state(atomic_load(&who->word)) == SEAT_LIVE &&
               atomic_load(&who->publishing) == publishing) {
            if (clock_now() >= deadline)
                return false;
            reap_seat(ring, seat);
            clock_sleep(MILLISECOND / 10);
        }
    }
    return true;
}
