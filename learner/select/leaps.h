/*
 * Shortcuts along long episodes, learnt while walking them. From each block they lead 1, 2, 4 and
 * more blocks on, so a walk takes time in the logarithm of its length.
 */
#pragma once

#include "shm/log/cursor.h"

#define LEAP_LEVELS 12

/* An episode's first step in one life of a block. */
typedef struct landing {
    uint32_t block;
    uint32_t generation;
    uint32_t position; /* in the episode */
} landing;

/* For the one episode that goes on past the end of a block. */
typedef struct block_leaps {
    landing from;    /* with the position that the episode has, or would have, in row 1 */
    uint32_t levels; /* known so far */
    landing to[LEAP_LEVELS];
} block_leaps;

typedef struct leap_table {
    block_leaps *blocks; /* by their number, modulo `count` */
    size_t count;
} leap_table;

/* False if memory ran out. */
bool leaps_init(leap_table *self, const pxr_ring *ring);

/* These steps follow each other in an episode. */
void leaps_learn(leap_table *self, const cursor *from, const cursor *to);

/* Move on in the episode by at most `most` steps, as far as is known. Returns the steps gone. */
uint64_t leaps_take(leap_table *self, const pxr_ring *ring, cursor *at, uint64_t most);
