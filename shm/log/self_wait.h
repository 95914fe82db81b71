/* Telling when a thread waits for something that only it could do. */
#pragma once

#include "lib/wait.h"

#include <pixring.h>

/* How long a wait has looked like one that only the caller could end. Start it zeroed. */
typedef struct self_wait {
    int64_t since;
    int64_t last_look;
    uint64_t head;
} self_wait;

/* A thread that has just been handed the other side needs a moment, and a poll is no wait. */
bool self_wait_confirmed(const pxr_ring *ring, self_wait *wait, bool suspected);
