#include "shm/log/seats.h"

#include "lib/error.h"
#include "lib/random.h"
#include "shm/region/handles.h"

#include <fcntl.h>
#include <unistd.h>

uint64_t thread_token(void)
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
    if (peek(&ring->seats[seat].thread) != token)
        poke(&ring->seats[seat].thread, token);
}

static void seats_of(const pxr_ring *ring, seat_kind kind, uint32_t *first, uint32_t *end)
{
    *first = kind == SEAT_WRITER ? FIRST_WRITER_SEAT : kind;
    *end = kind == SEAT_WRITER   ? FIRST_WRITER_SEAT + ring->config.writer_seats
           : kind == SEAT_READER ? FIRST_WRITER_SEAT
                                 : kind + 1;
}

/* Holding the seat's lock and the handles' mutex, we are the only one who can fill a free seat. */
static int try_seat(pxr_ring *ring, uint32_t seat, pxr_error *error)
{
    seat_entry *who = &ring->seats[seat];
    if (seat_is_live(who))
        return -EBUSY;
    if (!handle_lock_byte(ring, LOCK_FIRST_SEAT + seat, F_WRLCK))
        return errno == EAGAIN ? -EBUSY : fail_errno(error, "cannot lock ring \"%s\"", ring->name);
    uint64_t word = atomic_load(&who->word);
    if (word_state(word) != SEAT_FREE) {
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
    /* Pairs with index_make_room(): a seat is counted before it looks there. */
    raise_to(&ring->state->seats_touched, uint32_t, seat + 1);
    /* Pairs with seat_is_live(): the fields above are this owner's. */
    atomic_store(&who->word, word_with_state(word + 4, SEAT_LIVE));
    atomic_store(&ring->state->last_died[kind_of_seat(seat)], 0);
    return 0;
}

int seat_take_free(pxr_ring *ring, seat_kind kind, uint32_t *seat, pxr_error *error)
{
    uint32_t first;
    uint32_t end;
    int status = -EBUSY;
    seats_of(ring, kind, &first, &end);
    handles_lock();
    for (*seat = (uint32_t)max_u64(*seat, first); *seat < end; ++*seat) {
        status = try_seat(ring, *seat, error);
        if (status != -EBUSY)
            break;
    }
    handles_unlock();
    return status;
}

census seats_count(const pxr_ring *ring, seat_kind kind)
{
    return seats_count_for(ring, kind, thread_token());
}

census seats_count_for(const pxr_ring *ring, seat_kind kind, uint64_t thread)
{
    census count = {0};
    uint32_t seat;
    uint32_t end;
    seats_of(ring, kind, &seat, &end);
    for (end = (uint32_t)min_u64(end, seats_touched(ring)); seat < end; seat++) {
        if (seat_is_live(&ring->seats[seat])) {
            count.live++;
            count.mine += thread && peek(&ring->seats[seat].thread) == thread;
        }
    }
    count.died_pid = count.live ? 0 : (uint32_t)atomic_load(&ring->state->last_died[kind]);
    return count;
}
