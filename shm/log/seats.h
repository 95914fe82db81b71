/*
 * Liveness. A writer, consumer, server or rate-limited reader holds a seat, and an OFD lock that
 * the kernel drops when it dies.
 */
#pragma once

#include "shm/region/mapping.h"

/* A seat and as much of its epoch as fits. */
static inline uint32_t seat_owner(const pxr_ring *ring, uint32_t seat, uint64_t seat_word)
{
    return (uint32_t)(seat_word >> 2 << ring->layout.seat_bits | seat) & ((1U << OWNER_BITS) - 1);
}

static inline uint32_t owner_seat(const pxr_ring *ring, uint32_t owner)
{
    return owner & ((1U << ring->layout.seat_bits) - 1);
}

static inline seat_kind kind_of_seat(uint32_t seat)
{
    return seat >= FIRST_WRITER_SEAT ? SEAT_WRITER : (seat_kind)min_u64(seat, SEAT_READER);
}

static inline bool seat_is_live(const seat_entry *who)
{
    return word_state(atomic_load(&who->word)) != SEAT_FREE;
}

/*
 * Take the first free seat of a kind from `*seat` on. The dead keep theirs until they are reaped.
 * -EBUSY, with no message, if there is none.
 */
int seat_take_free(pxr_ring *ring, seat_kind kind, uint32_t *seat, pxr_error *error);

/* Names the calling thread among all processes, which thread ids do not across pid namespaces. */
uint64_t thread_token(void);

/* Note that the calling thread is the one using the seat. */
void seat_touch(pxr_ring *ring, uint32_t seat);

typedef struct census {
    uint32_t live;
    uint32_t mine;     /* last used by the calling thread */
    uint32_t died_pid; /* if none is live and the last one died */
} census;

census seats_count(const pxr_ring *ring, seat_kind kind);
census seats_count_for(const pxr_ring *ring, seat_kind kind, uint64_t thread);
