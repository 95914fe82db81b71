/*
 * Liveness. A writer, consumer, server or rate-limited reader holds a seat, and an OFD lock that
 * the kernel drops when it dies. Anyone may reap a dead peer, and any number may do so at once.
 */
#include "lib/random.h"
#include "shm/directory.h"
#include "shm/protocol.h"
#include "shm/region.h"

#include <fcntl.h>
#include <unistd.h>

#define SELF_WAIT_GRACE (500 * MILLISECOND)

_Static_assert(FIRST_WRITER_SEAT + PXR_MAX_STREAMS <= 1 << SEAT_BITS, "a seat fits in an owner");

/* Names a thread among all processes, which thread ids do not across pid namespaces. */
static uint64_t thread_token(void)
{
    static _Thread_local uint64_t token;
    static _Thread_local uint32_t generation;
    if (!token || generation != fork_generation) {
        token = random_entropy() | 1;
        generation = fork_generation;
    }
    return token;
}

void seat_touch(pxr_ring *ring, uint32_t seat)
{
    uint64_t token = thread_token();
    if (peek(&ring->peers[seat].thread) != token)
        poke(&ring->peers[seat].thread, token);
}

bool self_wait_confirmed(const pxr_ring *ring, self_wait *wait, bool suspected)
{
    int64_t now = suspected ? clock_now() : 0;
    uint64_t head = peek(&ring->state->head);
    if (head != wait->head || now - wait->last_look > SELF_WAIT_GRACE)
        wait->since = now;
    wait->last_look = now;
    wait->head = head;
    return suspected && now - wait->since >= SELF_WAIT_GRACE;
}

static void vacate(pxr_ring *ring, uint32_t seat, uint64_t word)
{
    if (seat_kind(seat) == PEER_WRITER)
        blocks_abandon(ring, seat_owner(seat, word));
    atomic_compare_exchange_strong(&ring->peers[seat].word, &word,
                                   word_with_state(word, PEER_FREE));
    protocol_passed(REAP_5_FREED_SEAT);
    ring_wake_everyone(ring);
}

static void reap_seat(pxr_ring *ring, uint32_t seat)
{
    peer *who = &ring->peers[seat];
    uint64_t word = atomic_load(&who->word);
    if (word_state(word) == PEER_FREE)
        return;
    uint64_t dead = word_with_state(word, PEER_DEAD);
    uint64_t pid = peek(&who->pid);
    uint64_t stream = peek(&who->stream);
    if (word != dead) {
        /* The word is read first: an owner locks before it changes the word, and unlocks after. */
        if (byte_is_locked(ring->fd, LOCK_FIRST_SEAT + seat))
            return;
        protocol_passed(REAP_1_PROBED);
        if (!atomic_compare_exchange_strong(&who->word, &word, dead))
            return;
        tally(&ring->state->writers_died, seat_kind(seat) == PEER_WRITER);
        protocol_passed(REAP_2_MARKED);
    }
    /* Every reaper records the death, because the one that marked it may have died too. */
    if (atomic_load(&who->word) != dead)
        return;
    if (seat_kind(seat) == PEER_WRITER)
        poke(&ring->state->last_died_stream, stream);
    atomic_store(&ring->state->last_died[seat_kind(seat)], max_u64(pid, 1));
    atomic_fetch_add(&ring->state->recounts_due, 1);
    vacate(ring, seat, dead);
}

void peers_reap(pxr_ring *ring)
{
    for (uint32_t seat = 0, count = seats_touched(ring); seat < count; seat++)
        reap_seat(ring, seat);
}

void ring_reap_if_due(pxr_ring *ring)
{
    int64_t now = clock_now();
    if (now < peek(&ring->next_reap))
        return;
    poke(&ring->next_reap, now + WAIT_SLICE);
    peers_reap(ring);
}

static void seats_of(const pxr_ring *ring, peer_kind kind, uint32_t *first, uint32_t *end)
{
    *first = kind == PEER_WRITER ? FIRST_WRITER_SEAT : kind;
    *end = kind == PEER_WRITER   ? FIRST_WRITER_SEAT + ring->config.writer_seats
           : kind == PEER_READER ? FIRST_WRITER_SEAT
                                 : kind + 1;
}

/* Holding the seat's lock and the handles' mutex, we are the only one who can fill a free seat. */
static int try_seat(pxr_ring *ring, uint32_t seat, pxr_error *error)
{
    peer *who = &ring->peers[seat];
    if (peer_is_live(who))
        return -EBUSY;
    if (!handle_lock_byte(ring, LOCK_FIRST_SEAT + seat, F_WRLCK))
        return errno == EAGAIN || errno == EACCES
                   ? -EBUSY
                   : fail_errno(error, "cannot lock ring \"%s\"", ring->name);
    uint64_t word = atomic_load(&who->word);
    if (word_state(word) != PEER_FREE) {
        handle_lock_byte(ring, LOCK_FIRST_SEAT + seat, F_UNLCK);
        return -EBUSY;
    }
    poke(&who->stream, NO_STREAM);
    poke(&who->pid, (uint32_t)getpid());
    poke(&who->waiting, WAITING_NOT);
    poke(&who->request, 0);
    poke(&who->wait_ns, 0);
    poke(&who->publishing, 0);
    poke(&who->steps, 0);
    poke(&who->end_ticket, 0);
    poke(&who->version, 0);
    /* A queue's writer is nobody's until it writes, as it may be meant for another thread. */
    poke(&who->thread,
         ring->config.mode == PXR_QUEUE && seat >= FIRST_WRITER_SEAT ? 0 : thread_token());
    raise_to(&ring->state->seats_touched, uint32_t, seat + 1);
    /* Pairs with peer_is_live(): the fields above are this owner's. */
    atomic_store(&who->word, word_with_state(word + 4, PEER_LIVE));
    atomic_store(&ring->state->last_died[seat_kind(seat)], 0);
    return 0;
}

static int take_free_seat(pxr_ring *ring, peer_kind kind, uint32_t *seat, pxr_error *error)
{
    uint32_t end;
    int status = -EBUSY;
    handles_lock();
    for (seats_of(ring, kind, seat, &end); *seat < end; ++*seat) {
        status = try_seat(ring, *seat, error);
        if (status != -EBUSY)
            break;
    }
    handles_unlock();
    return status;
}

int seat_take(pxr_ring *ring, peer_kind kind, uint32_t *seat, pxr_error *error)
{
    /* Probing every seat for each of many writers would take cubic time in the kernel. */
    ring_reap_if_due(ring);
    int status = take_free_seat(ring, kind, seat, error);
    if (status != -EBUSY)
        return status;
    peers_reap(ring);
    return take_free_seat(ring, kind, seat, error);
}

void seat_leave(pxr_ring *ring, uint32_t seat)
{
    handles_lock();
    atomic_store(&ring->state->last_died[seat_kind(seat)], 0);
    vacate(ring, seat, atomic_load(&ring->peers[seat].word));
    handle_lock_byte(ring, LOCK_FIRST_SEAT + seat, F_UNLCK);
    handles_unlock();
}

census peers_count(const pxr_ring *ring, peer_kind kind)
{
    return peers_count_for(ring, kind, thread_token());
}

census peers_count_for(const pxr_ring *ring, peer_kind kind, uint64_t thread)
{
    census count = {0};
    uint32_t seat;
    uint32_t end;
    seats_of(ring, kind, &seat, &end);
    for (end = (uint32_t)min_u64(end, seats_touched(ring)); seat < end; seat++) {
        if (peer_is_live(&ring->peers[seat])) {
            count.live++;
            count.mine += thread && peek(&ring->peers[seat].thread) == thread;
        }
    }
    count.died_pid = count.live ? 0 : (uint32_t)atomic_load(&ring->state->last_died[kind]);
    return count;
}

bool peers_settle(pxr_ring *ring, int64_t patience)
{
    int64_t deadline = patience ? clock_now() + patience : 0;
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        const peer *who = &ring->peers[seat];
        /* Pairs with the stores in stream_publish(). */
        uint64_t publishing = atomic_load(&who->publishing);
        while (publishing % 2 && word_state(atomic_load(&who->word)) == PEER_LIVE &&
               atomic_load(&who->publishing) == publishing) {
            if (clock_now() >= deadline)
                return false;
            reap_seat(ring, seat);
            clock_sleep(MILLISECOND / 10);
        }
    }
    return true;
}
