/* Each step's priority, and the log of updates that a learner's sum tree follows. */
#pragma once

#include "shm/log/ring.h"

/* A NULL priority means about the largest among the steps held. */
void priority_install(pxr_ring *ring, uint64_t ticket, const float *priority);

/* False if the step's writer has not stored one yet, or a later lap has replaced it. */
bool priority_read(const pxr_ring *ring, uint64_t ticket, float *priority);

/* The same with the sign that it is stored with, which a snapshot must keep. */
bool priority_read_stored(const pxr_ring *ring, uint64_t ticket, float *stored);

int priority_check(float priority, size_t position, pxr_error *error);

/* The entries of the log that are taken so far. An update is applied before its entry is. */
uint64_t updates_logged(const pxr_ring *ring);

/* The index slot that update `number` changed. False if the log does not have it. */
bool update_read(const pxr_ring *ring, uint64_t number, uint64_t *slot);

/* Updates lie all over the index, so each slot is fetched this many before its turn. */
#define UPDATES_AHEAD 32
void priority_prefetch(const pxr_ring *ring, uint64_t slot);
