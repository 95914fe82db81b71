/* Plan: the distinct pieces that a batch needs, and a descriptor for each frame of its outputs. */
#pragma once

#include "learner/batch/batch.h"
#include "lib/codec/piece.h"

/* Pieces that are not direct are fed to a buffer of their own, and opened into staging. */
enum area { AREA_STAGING, AREA_ENCODED, AREAS };

/* Until it is verified, a descriptor holds 1 + the numbers of its pieces, or this as its key. */
#define UNREADABLE UINT32_MAX

typedef struct needed_piece {
    piece it;
    uint64_t source; /* in the region */
    uint32_t generation;
    uint32_t key; /* of a delta, as in a descriptor */
} needed_piece;

#define RECENT_PIECES 1024

/* The tag, which is part of the source, saves looking at a piece that is not the one. */
typedef struct recent_piece {
    uint32_t tag;
    uint32_t number;
} recent_piece;

typedef struct plan {
    const uint8_t *region;
    ARRAY(needed_piece) pieces;
    ARRAY(range) ranges;
    uint64_t encoded_bytes;
    bool some_need_keys;
    bool checks_later;                  /* packed pieces, as they are decoded */
    size_t most_band_bytes;             /* the back end's */
    recent_piece recent[RECENT_PIECES]; /* by a hash of their source */
} plan;

/* Add a sample's pieces and ranges, and write its descriptors. False if memory ran out. */
bool plan_sample(plan *self, const selection *chosen, size_t sample, batch *into);
