/* The episodes that a ring holds from their first step on. */
#pragma once

#include "shm/log/held.h"

/* False unless an episode starts at this ticket, and has ended by the ticket `newest`. */
bool episode_measure(pxr_ring *ring, uint64_t ticket, uint64_t newest, cursor *first,
                     pxr_episode *out);
