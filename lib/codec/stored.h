/* A frame is stored as one or two pieces: a key, and perhaps a delta from it. */
#pragma once

#include "lib/util.h"

#include <pixring.h>

/* A piece's length is its bytes, under three bits of tag that say how it is encoded. */
#define TAG_SHIFT 29
#define TAG_PLAIN 0U  /* a padded frame, or a delta as in delta.h */
#define TAG_PACKED 1U /* see packed.h */
#define TAG_LOSSY 2U  /* see lossy.h */
#define TAG_ZSTD 4U   /* a bit, which wraps a piece of any other tag */

_Static_assert(PXR_MAX_STEP < 1U << TAG_SHIFT, "the largest frame leaves the tag alone");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are little-endian");

/* Vector code may touch this many bytes past the end of a piece. */
#define PIECE_SLACK 64

typedef struct piece_bytes {
    const uint8_t *data;
    size_t bytes;
} piece_bytes;

static inline uint32_t length_tag(uint32_t length)
{
    return length >> TAG_SHIFT;
}

static inline uint32_t length_bytes(uint32_t length)
{
    return length & ((1U << TAG_SHIFT) - 1);
}

/* Frames are zero-padded to 8-byte words. No piece is larger than a padded frame. */
static inline size_t padded_bytes(size_t frame_bytes)
{
    return round_up(frame_bytes, 8);
}
