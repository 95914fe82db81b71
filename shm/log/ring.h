/* What the layers above may ask of a ring as a whole, without knowing its layout. */
#pragma once

#include "lib/wait.h"
#include "shm/format/rows.h"
#include "shm/region/handles.h"

/* What never changes. */
typedef struct ring_facts {
    const row_layout *row;
    const uint8_t *base; /* a block is as far from here as from the start of `fd` */
    int fd;
    uint32_t mode;
    int32_t level;
    bool on_disk;
    bool capacity_binds; /* `slots` is the capacity asked for, not what the memory allows */
    uint32_t block_bytes;
    uint32_t max_writers;
    uint64_t slots;
    uint64_t most_steps; /* that the slots and the memory could ever hold */
    uint64_t memory;
    uint64_t updates_kept; /* by the log of priority updates */
} ring_facts;

ring_facts ring_get_facts(const pxr_ring *ring);

/* Replay mode holds the tickets in [low, head), and a queue those of them not yet released. */
typedef struct window {
    uint64_t low;
    uint64_t head;
} window;

window ring_window(const pxr_ring *ring);

/* What is held while the state's counters are these. */
window ring_window_of(const pxr_ring *ring, uint64_t low, uint64_t head);

int fail_not_held(const pxr_ring *ring, int64_t index, size_t position, pxr_error *error);

/* Fails unless this is -1 or a ticket that has been taken. */
int check_written(window now, int64_t index, size_t position, pxr_error *error);

bool ring_is_shut_down(const pxr_ring *ring);

/* The one in force, or 0. */
double ring_replay_ratio(const pxr_ring *ring);

/* Changes when the ring is cleared. Whatever was read before is void then. */
uint32_t ring_clears(const pxr_ring *ring);

/* Whether the ring has ever evicted for lack of memory, so that it will grow no longer. */
bool ring_is_memory_limited(const pxr_ring *ring);

/* Whether its steps know their position in their episode. Format 1 does not say. */
bool ring_has_history(const pxr_ring *ring);

uint64_t streams_opened(const pxr_ring *ring);
uint64_t streams_before_job(const pxr_ring *ring); /* from a snapshot, or a kept ring's last job */
bool stream_is_live(const pxr_ring *ring, uint64_t stream);

void ring_wake_everyone(pxr_ring *ring);

int fail_shut_down(const pxr_ring *ring, pxr_error *error);
