/* What the layers above may ask of a ring, without knowing its layout. */
#ifndef PXR_SHM_RING_H
#define PXR_SHM_RING_H

#include "lib/wait.h"
#include "shm/rows.h"

/* What never changes. */
typedef struct ring_facts {
    const row_layout *row;
    const uint8_t *base; /* a block is as far from here as from the start of `fd` */
    int fd;
    uint32_t mode;
    uint32_t codec;
    int32_t level;
    bool on_disk;
    bool capacity_binds; /* `slots` is the capacity asked for, not what the memory allows */
    uint32_t block_bytes;
    uint32_t max_writers;
    uint64_t slots;
    uint64_t most_steps; /* that the slots and the memory could ever hold */
    uint64_t memory;
} ring_facts;

ring_facts ring_get_facts(const pxr_ring *ring);

/* Another reference, to be given up with pxr_ring_close(). */
pxr_ring *ring_retain(pxr_ring *ring);

/* Differs in a forked child, so that what it inherits can tell. */
extern uint32_t fork_generation;
int fail_inherited(pxr_error *error, const char *what);

/* Replay mode holds the tickets in [low, head), and a queue those of them not yet released. */
typedef struct window {
    uint64_t low;
    uint64_t head;
} window;

window ring_window(const pxr_ring *ring);

int fail_not_held(const pxr_ring *ring, int64_t index, size_t position, pxr_error *error);

bool ring_is_shut_down(const pxr_ring *ring);

/* Changes when the ring is cleared. Whatever was read before is void then. */
uint32_t ring_clears(const pxr_ring *ring);

/* Whether the ring has ever evicted for lack of memory, so that it will grow no longer. */
bool ring_is_memory_limited(const pxr_ring *ring);

/* How long a wait has looked like one that only the caller could end. Start it zeroed. */
typedef struct self_wait {
    int64_t since;
    int64_t last_look;
    uint64_t head;
} self_wait;

/* A thread that has just been handed the other side needs a moment, and a poll is no wait. */
bool self_wait_confirmed(const pxr_ring *ring, self_wait *wait, bool suspected);

/* Reap dead peers, unless this process did so a moment ago. */
void ring_reap_if_due(pxr_ring *ring);

#endif
