/* Making a region: finding room for it, and giving it a name once it is whole. */
#pragma once

#include "shm/region/mapping.h"

/* Make a region of a planned geometry. It cannot be opened until ring_announce(). */
typedef struct unborn_ring unborn_ring;
int ring_prepare(const region_config *planned, const pxr_schema *schema,
                 const pxr_ring_options *options, unborn_ring **unborn, pxr_ring **ring,
                 pxr_error *error);

/* Give the region its name. Both of these free `unborn`, and leave the handle to the caller. */
int ring_announce(unborn_ring *unborn, pxr_ring *ring, pxr_error *error);
void ring_abandon(unborn_ring *unborn);

/* The most that a ring with these options and no memory= may come to take on this machine. */
int room_to_grow(const pxr_ring_options *options, uint64_t *room, pxr_error *error);

/* Remove the ring in this file if it was made with keep=False and its users are gone. */
void remove_if_abandoned(const char *path);
