#include "shm/side/limiter.h"

#include "lib/error.h"
#include "shm/log/seats.h"

#include <math.h>

#define SLACK_BATCHES 2

static double credit(const pxr_ring *ring, uint64_t head)
{
    region_state *state = ring->state;
    return (double)minus_or_zero(head, atomic_load(&state->ratio_start)) *
               ring->config.replay_ratio -
           (double)atomic_load(&state->delivered) - (double)atomic_load(&state->ratio_forgiven);
}

void limiter_start(pxr_ring *ring, uint64_t min_steps, uint64_t batch_steps)
{
    uint64_t unset = 0;
    if (ring->config.replay_ratio == 0)
        return;
    atomic_compare_exchange_strong(&ring->state->ratio_start, &unset, max_u64(min_steps, 1));
    raise_to(&ring->state->ratio_slack, uint64_t, SLACK_BATCHES * batch_steps);
}

static bool has_room(const pxr_ring *ring)
{
    /* One step from every writer comes on top, so that a vector of them can take turns with a
     * learner in the same thread. */
    double slack = (double)atomic_load(&ring->state->ratio_slack);
    double round =
        ring->config.replay_ratio * (double)minus_or_zero(seats_touched(ring), FIRST_WRITER_SEAT);
    return slack == 0 || credit(ring, atomic_load(&ring->state->head)) < slack + round;
}

int limiter_admit_writer(stream *self)
{
    bool ahead = self->ring->config.replay_ratio > 0 && !has_room(self->ring);
    return ahead ? stream_note_wait(self, WAITING_RATIO) : 0;
}

void limiter_forgive(pxr_ring *ring)
{
    if (ring->config.replay_ratio == 0 || has_room(ring))
        return;
    double owed = fmin(fmax(credit(ring, atomic_load(&ring->state->head)), 0), 0x1p62);
    atomic_fetch_add(&ring->state->ratio_forgiven, (uint64_t)owed);
    event_signal(&ring->state->on_room, WAKE_ALL);
}

/* The steps that must still be written before the next batch. */
static uint64_t steps_owed(const pxr_ring *ring, uint64_t head)
{
    double debt =
        -credit(ring, head) - (double)atomic_load(&ring->state->ratio_slack) / SLACK_BATCHES;
    return debt > 0 ? (uint64_t)fmin(ceil(debt / ring->config.replay_ratio), 0x1p62) : 0;
}

int limiter_admit_reader(reader *self, waiter *wait, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    if (self->seated)
        seat_touch(ring, self->seat);
    if (!self->seated || kind_of_seat(self->seat) != SEAT_READER)
        return 0;
    while (steps_owed(ring, atomic_load(&ring->state->head))) {
        writers_state writers = reader_survey(ring);
        uint64_t head = atomic_load(&ring->state->head);
        uint64_t owed = steps_owed(ring, head);
        if (owed == 0 || writers.shut_down)
            break;
        if (writers.died_pid)
            return fail_writer_died(ring, &writers, error);
        if (self_wait_confirmed(ring, &self->stuck, writers.all_mine))
            return fail(error, -EDEADLK,
                        "replay_ratio=%g makes this loader wait for steps that only its own "
                        "thread writes. Write some first, or drop replay_ratio.",
                        ring->config.replay_ratio);
        if (!reader_pause(ring, wait, head + owed))
            return fail(error, -ETIMEDOUT,
                        "a loader is waiting for %llu more steps in ring \"%s\", to keep "
                        "replay_ratio=%g. Check its %u writers, or raise the ratio.",
                        (unsigned long long)owed, ring->name, ring->config.replay_ratio,
                        writers.live);
    }
    self->stuck = (self_wait){0};
    return 0;
}

void reader_count_delivered(reader *self, uint64_t steps)
{
    /* A request is not a step. */
    atomic_fetch_add(&self->ring->state->delivered, self->role == READER_SERVER ? 0 : steps);
    if (self->ring->config.replay_ratio > 0)
        event_signal(&self->ring->state->on_room, WAKE_ALL);
}
