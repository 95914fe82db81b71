/* The reading side's dealings with writers: seats, waits, the replay ratio and requests. */
#ifndef PXR_SHM_READER_H
#define PXR_SHM_READER_H

#include "shm/cursor.h"

typedef enum reader_role { READER_SAMPLER, READER_CONSUMER, READER_SERVER } reader_role;

typedef struct reader {
    pxr_ring *ring;
    uint32_t seat;
    bool seated; /* only those whom writers may wait for */
    self_wait stuck;
} reader;

int reader_open(reader *self, pxr_ring *ring, reader_role role, pxr_error *error);
void reader_close(reader *self);

typedef struct writers_state {
    uint32_t live;
    bool all_mine; /* there are some, and the thread that reads is the last to have used each */
    bool shut_down;
    uint32_t died_pid; /* the last writer died, and nobody is going to replace it */
} writers_state;

/* Look before trying to read, so that what the writers left behind is read before giving up. */
writers_state reader_survey(pxr_ring *ring);
int fail_writer_died(const pxr_ring *ring, const writers_state *writers, pxr_error *error);

/* Pause until `head` reaches `wanted`, or something other than a step happens. */
bool reader_pause(pxr_ring *ring, waiter *wait, uint64_t wanted);
bool server_pause(pxr_ring *ring, waiter *wait, int64_t longest_sleep);

/* End every pause on this ring, so that a thread looks at its orders again. */
void reader_interrupt(pxr_ring *ring);

/* ---- limiter.c ---- */

void limiter_start(pxr_ring *ring, uint64_t min_steps, uint64_t batch_steps);

/* Wait until the replay ratio allows another batch. */
int limiter_admit_reader(reader *self, waiter *wait, pxr_error *error);

/* A reader that finds nothing to read must not hold the writers back. */
void limiter_forgive(pxr_ring *ring);

void reader_count_delivered(reader *self, uint64_t steps);

/* ---- mailbox.c ---- */

/* The unanswered request of writer `number`, which is below max_writers; 0 for none. */
uint64_t request_find(const pxr_ring *ring, uint32_t number, cursor *observation);

/* Writers from this number on have never been opened. */
uint32_t request_scan_end(const pxr_ring *ring);

/* `values` has one entry per field, read at row `position`. Call replies_announce() afterwards. */
void request_answer(pxr_ring *ring, uint64_t token, const void *const *values, size_t position);
void replies_announce(pxr_ring *ring);

#endif
