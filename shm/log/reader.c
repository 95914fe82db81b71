#include "shm/log/reader.h"

#include "lib/error.h"
#include "shm/log/reaper.h"
#include "shm/region/job.h"
#include "shm/region/locks.h"

#include <inttypes.h>

int reader_open(reader *self, pxr_ring *ring, reader_role role, pxr_error *error)
{
    *self = (reader){.ring = ring, .role = role};
    return reader_take_seat(self, error);
}

int reader_take_seat(reader *self, pxr_error *error)
{
    static const seat_kind kinds[] = {[READER_SAMPLER] = SEAT_READER,
                                      [READER_CONSUMER] = SEAT_CONSUMER,
                                      [READER_SERVER] = SEAT_SERVER};
    pxr_ring *ring = self->ring;
    reader_role role = self->role;
    if (self->seated || role == READER_UNSEATED ||
        (role == READER_SAMPLER && ring_replay_ratio(ring) == 0))
        return 0;
    self->seat = 0;
    int status = seat_take(ring, kinds[role], &self->seat, error);
    self->seated = status == 0;
    if (self->seated)
        publisher_forget_if_dead(ring);
    if (status != -EBUSY)
        return status;
    if (role == READER_SAMPLER)
        return fail(error, -EBUSY,
                    "ring \"%s\" has %d loaders, the limit under a replay_ratio. Close one first.",
                    ring->name, FIRST_WRITER_SEAT - SEAT_READER);
    return fail(error, -EBUSY, "ring \"%s\" already has a %s, in process %u. Close that one first.",
                ring->name, role == READER_SERVER ? "server" : "queue consumer",
                peek(&ring->seats[kinds[role]].pid));
}

void reader_close(reader *self)
{
    if (self->seated)
        seat_leave(self->ring, self->seat);
    self->seated = false;
}

writers_state reader_survey(pxr_ring *ring)
{
    seats_reap_if_due(ring);
    census writers = seats_count(ring, SEAT_WRITER);
    writers_state state = {.live = writers.live,
                           .all_mine = writers.live && writers.mine == writers.live,
                           .shut_down = ring_is_shut_down(ring)};
    if (writers.died_pid && !byte_is_locked(ring->fd, LOCK_SUPERVISOR))
        state.died_pid = writers.died_pid;
    return state;
}

int fail_writer_died(const pxr_ring *ring, const writers_state *writers, pxr_error *error)
{
    return fail(error, -EOWNERDEAD,
                "the last writer of ring \"%s\" died: stream %" PRId64 ", pid %u. Its finished "
                "steps are kept. Look at that process's output, and start another writer.",
                ring->name, (int64_t)peek(&ring->state->last_died_stream), writers->died_pid);
}

const char *writers_advice(const writers_state *writers)
{
    return writers->live ? "Check that its writers are making progress, or wait longer."
                         : "The ring has no writer: start one.";
}

bool reader_pause(pxr_ring *ring, waiter *wait, uint64_t wanted)
{
    wait->slept_ns = &ring->state->reader_wait_ns;
    return waiter_pause(wait, &ring->state->on_step, min_u64(wanted, WAKE_ALL), WAIT_SLICE);
}

uint64_t requests_made(const pxr_ring *ring)
{
    /* Pairs with requests_announce(): the requests that it counts can be found. */
    return atomic_load(&ring->state->requests);
}

bool server_pause(pxr_ring *ring, waiter *wait, uint64_t wanted, int64_t longest_sleep)
{
    bool spun = false;
    wait->slept_ns = &ring->state->reader_wait_ns;
    while (requests_made(ring) < wanted && waiter_spin(wait, longest_sleep))
        spun = true;
    return spun || waiter_pause(wait, &ring->state->on_request, min_u64(wanted, WAKE_ALL),
                                longest_sleep < WAIT_SLICE ? longest_sleep : WAIT_SLICE);
}

void reader_interrupt(pxr_ring *ring)
{
    event_signal(&ring->state->on_step, WAKE_ALL);
    event_signal(&ring->state->on_request, WAKE_ALL);
}
