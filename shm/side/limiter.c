#include "shm/side/limiter.h"

#include "lib/error.h"
#include "shm/log/seats.h"
#include "shm/region/create.h"

#include <math.h>

#define SLACK_BATCHES 2

static double steps_counted(const pxr_ring *ring)
{
    /* In this order, so that a change of ratio in between cannot make it negative. */
    uint64_t forgiven = atomic_load(&ring->state->ratio_forgiven);
    return (double)(int64_t)(forgiven + atomic_load(&ring->state->delivered));
}

static double credit(const pxr_ring *ring, double ratio, uint64_t head)
{
    return (double)minus_or_zero(head, atomic_load(&ring->state->ratio_start)) * ratio -
           steps_counted(ring);
}

static void hold_writers_to(const reader *self)
{
    region_state *state = self->ring->state;
    uint64_t unset = 0;
    uint64_t start = max_u64(self->min_steps, 1);
    atomic_compare_exchange_strong(&state->ratio_start, &unset, start);
    /* The ratio was set before the ring had `min_steps`. */
    if (!atomic_load(&state->ratio_slack) && steps_counted(self->ring) == 0)
        raise_to(&state->ratio_start, uint64_t, start);
    raise_to(&state->ratio_slack, uint64_t, SLACK_BATCHES * self->batch_steps);
}

void limiter_start(reader *self, uint64_t min_steps, uint64_t batch_steps)
{
    self->min_steps = min_steps;
    self->batch_steps = batch_steps;
    if (self->seated)
        hold_writers_to(self);
}

static void put_in_force(pxr_ring *ring, double ratio)
{
    double negated = -fabs(ratio);
    uint64_t bits;
    memcpy(&bits, &negated, sizeof bits);
    /* Pairs with ring_replay_ratio(). */
    atomic_store(&ring->state->ratio_set, bits);
}

int pxr_ring_set_replay_ratio(pxr_ring *ring, double ratio, pxr_error *error)
{
    region_state *state = ring->state;
    int status = replay_ratio_check(ratio, ring->config.mode, error);
    if (status || ratio == ring_replay_ratio(ring))
        return status;
    /* The credit starts again from 0. A process that dies in between holds nobody up. */
    bool was_limited = ring_replay_ratio(ring) > 0;
    put_in_force(ring, 0);
    if (!was_limited)
        atomic_store(&state->ratio_slack, 0);
    raise_to(&state->ratio_start, uint64_t, atomic_load(&state->head));
    atomic_store(&state->ratio_forgiven, 0 - atomic_load(&state->delivered));
    put_in_force(ring, ratio);
    ring_wake_everyone(ring);
    return 0;
}

/* Whether a step may be written once `before` others have been. */
static bool has_room(const pxr_ring *ring, double ratio, uint32_t before)
{
    if (ratio == 0)
        return true;
    /* One step from every writer comes on top, so that a vector of them can take turns with a
     * learner in the same thread. */
    double slack = (double)atomic_load(&ring->state->ratio_slack);
    double round = ratio * (double)minus_or_zero(seats_touched(ring), FIRST_WRITER_SEAT);
    uint64_t head = atomic_load(&ring->state->head) + before;
    return slack == 0 || credit(ring, ratio, head) < slack + round;
}

int limiter_admit_writer(stream *self, uint32_t *count)
{
    double ratio = ring_replay_ratio(self->ring);
    while (*count && !has_room(self->ring, ratio, *count - 1))
        *count /= 2;
    return *count ? 0 : stream_note_wait(self, WAITING_RATIO);
}

void limiter_forgive(pxr_ring *ring)
{
    uint64_t forgiven = atomic_load(&ring->state->ratio_forgiven);
    double ratio = ring_replay_ratio(ring);
    if (has_room(ring, ratio, 0))
        return;
    double owed = fmin(fmax(credit(ring, ratio, atomic_load(&ring->state->head)), 0), 0x1p62);
    /* It fails if another reader was first, or if the ratio has changed. */
    atomic_compare_exchange_strong(&ring->state->ratio_forgiven, &forgiven,
                                   forgiven + (uint64_t)owed);
    event_signal(&ring->state->on_room, WAKE_ALL);
}

/* The steps that must still be written before the next batch. */
static uint64_t steps_owed(const pxr_ring *ring, uint64_t head)
{
    double ratio = ring_replay_ratio(ring);
    double debt =
        -credit(ring, ratio, head) - (double)atomic_load(&ring->state->ratio_slack) / SLACK_BATCHES;
    return ratio > 0 && debt > 0 ? (uint64_t)fmin(ceil(debt / ratio), 0x1p62) : 0;
}

int limiter_admit_reader(reader *self, waiter *wait, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    if (self->seated)
        seat_touch(ring, self->seat);
    if (self->role != READER_SAMPLER || ring_replay_ratio(ring) == 0)
        return 0;
    int status = reader_take_seat(self, error);
    if (status || !self->seated)
        return status;
    if (atomic_load(&ring->state->ratio_slack) < SLACK_BATCHES * self->batch_steps)
        hold_writers_to(self);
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
                        ring_replay_ratio(ring));
        if (!reader_pause(ring, wait, head + owed))
            return fail(error, -ETIMEDOUT,
                        "a loader is waiting for %llu more step%s in ring \"%s\", to keep "
                        "replay_ratio=%g. %s Or raise or drop the ratio.",
                        (unsigned long long)owed, plural(owed), ring->name, ring_replay_ratio(ring),
                        writers_advice(&writers));
    }
    self->stuck = (self_wait){0};
    return 0;
}

void reader_count_delivered(reader *self, uint64_t steps)
{
    /* A request is not a step, and a reader without a role only looks. */
    if (self->role == READER_SERVER || self->role == READER_UNSEATED)
        return;
    atomic_fetch_add(&self->ring->state->delivered, steps);
    if (ring_replay_ratio(self->ring) > 0)
        event_signal(&self->ring->state->on_room, WAKE_ALL);
}
