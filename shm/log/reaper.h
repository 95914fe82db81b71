/* Freeing the seats and blocks of the dead. Anyone may, and any number at once. */
#pragma once

#include "shm/log/seats.h"

void seats_reap(pxr_ring *ring);

/* The same, unless this process did so a moment ago. */
void seats_reap_if_due(pxr_ring *ring);

/* Like seat_take_free(), but -EBUSY only if every seat of that kind has a live holder. */
int seat_take(pxr_ring *ring, seat_kind kind, uint32_t *seat, pxr_error *error);

/* A writer must have sealed its block. */
void seat_leave(pxr_ring *ring, uint32_t seat);

/* Wait until the steps that are being published are visible. False if `patience` ran out. */
bool seats_settle(pxr_ring *ring, int64_t patience);
