/* What holds only while one job runs on a ring, which a kept ring outlives. */
#pragma once

#include "shm/region/mapping.h"

/* For the first user of a kept ring, while it keeps the others out. */
void job_begin(pxr_ring *ring);

/* Nobody is to be told of the deaths that have been recorded so far. */
void job_forget_deaths(pxr_ring *ring);

/* The pid of the last process to publish weights, if it died and nobody has taken its place. */
uint32_t publisher_died(const pxr_ring *ring);

/* A new learner has come, whose weights are worth waiting for. */
void publisher_forget_if_dead(pxr_ring *ring);

/* Call before this process lets go of LOCK_PUBLISHER, or it will count as having died. */
void publisher_leave(pxr_ring *ring);
