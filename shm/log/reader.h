/* The reading side's dealings with writers: its seat, and its waits. */
#pragma once

#include "shm/log/cursor.h"
#include "shm/log/self_wait.h"

typedef enum reader_role {
    READER_UNSEATED,
    READER_SAMPLER,
    READER_CONSUMER,
    READER_SERVER
} reader_role;

typedef struct reader {
    pxr_ring *ring;
    reader_role role;
    uint32_t seat;
    bool seated; /* only those whom writers may wait for */
    self_wait stuck;
    uint64_t min_steps; /* of a sampler, for the replay ratio */
    uint64_t batch_steps;
} reader;

int reader_open(reader *self, pxr_ring *ring, reader_role role, pxr_error *error);

/* Take the seat that its role needs by now, if any: a replay ratio can be set at any time. */
int reader_take_seat(reader *self, pxr_error *error);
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

/* A sentence for whoever has waited in vain for steps. */
const char *writers_advice(const writers_state *writers);

/* Pause until `head` reaches `wanted`, or something other than a step happens. */
bool reader_pause(pxr_ring *ring, waiter *wait, uint64_t wanted);

/* The same for a server, until requests_made() reaches `wanted`. */
bool server_pause(pxr_ring *ring, waiter *wait, uint64_t wanted, int64_t longest_sleep);
uint64_t requests_made(const pxr_ring *ring);

/* End every pause on this ring, so that a thread looks at its orders again. */
void reader_interrupt(pxr_ring *ring);
