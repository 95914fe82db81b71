/* Clearing a ring, and ending or resuming its run. */
#include "lib/error.h"
#include "shm/log/queue.h"
#include "shm/log/reaper.h"
#include "shm/log/seats.h"
#include "shm/region/job.h"

#include <fcntl.h>

void pxr_ring_clear(pxr_ring *ring)
{
    uint64_t head = atomic_load(&ring->state->head);
    raise_to(&ring->state->low, uint64_t, head);
    /* Before any release, so that a consumer that meets one knows why. */
    atomic_fetch_add(&ring->state->clears, 1);
    if (ring->config.mode == PXR_QUEUE)
        queue_finish_clear(ring);
    ring_wake_everyone(ring);
}

void pxr_ring_shutdown(pxr_ring *ring)
{
    atomic_store(&ring->state->shut_down, 1);
    ring_wake_everyone(ring);
    for (uint32_t seat = FIRST_WRITER_SEAT, end = seats_touched(ring); seat < end; seat++)
        event_signal(&ring->seats[seat].on_answer, WAKE_ALL);
}

void pxr_ring_resume(pxr_ring *ring)
{
    seats_reap(ring);
    job_forget_deaths(ring);
    atomic_store(&ring->state->shut_down, 0);
}

int pxr_ring_supervise(pxr_ring *ring, int restarting, pxr_error *error)
{
    handles_lock();
    int status = handle_lock_byte(ring, LOCK_SUPERVISOR, restarting ? F_RDLCK : F_UNLCK)
                     ? 0
                     : fail_errno(error, "cannot lock ring \"%s\"", ring->name);
    handles_unlock();
    ring_wake_everyone(ring);
    return status;
}
