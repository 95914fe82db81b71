#include "shm/region/job.h"

#include "shm/region/division.h"
#include "shm/region/locks.h"

#include <unistd.h>

void publisher_leave(pxr_ring *ring)
{
    uint32_t pid = (uint32_t)getpid();
    if (ring->has_published)
        atomic_compare_exchange_strong(&ring->state->publisher_pid, &pid, 0);
}

uint32_t publisher_died(const pxr_ring *ring)
{
    uint32_t pid = atomic_load(&ring->state->publisher_pid);
    bool died = pid && !byte_is_locked(ring->fd, LOCK_PUBLISHER) &&
                atomic_load(&ring->state->publisher_pid) == pid;
    return died ? pid : 0;
}

void publisher_forget_if_dead(pxr_ring *ring)
{
    uint32_t pid = publisher_died(ring);
    atomic_compare_exchange_strong(&ring->state->publisher_pid, &pid, 0);
}

void job_forget_deaths(pxr_ring *ring)
{
    for (seat_kind kind = 0; kind < SEAT_KINDS; kind++)
        atomic_store(&ring->state->last_died[kind], 0);
    publisher_forget_if_dead(ring);
}

void job_begin(pxr_ring *ring)
{
    region_state *state = ring->state;
    /* Whoever reaps these seats records their pids, and 0 is no death. */
    for (uint32_t seat = 0, count = seats_touched(ring); seat < count; seat++)
        poke(&ring->seats[seat].pid, 0);
    job_forget_deaths(ring);
    poke(&state->ratio_slack, 0);
    poke(&state->streams_before_job, peek(&state->streams_opened));
    if (blocks_touched(ring) < ring_most_blocks(ring))
        poke(&state->memory_limited, 0);
}
