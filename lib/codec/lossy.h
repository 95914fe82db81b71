/* Lossy frames, which docs/internals/formats.md describes. */
#pragma once

#include "lib/codec/ops.h"

typedef struct lossy_header {
    uint16_t step; /* in sixteenths of a level */
    uint16_t zero;
} lossy_header;

/* A frame as its coefficients. Each piece needs PIECE_SLACK. */
typedef struct lossy_frame {
    piece_bytes own;
    piece_bytes key; /* with no data if `own` is no delta */
} lossy_frame;

/* The step that loses about as much as libjpeg does at this quality. */
uint16_t lossy_step(uint32_t quality, const frame_planes *shape);

/* Scratch memory for any frame. It is aligned to 64, and may hold anything. */
size_t lossy_decoding_bytes(void);
size_t lossy_encoding_bytes(void);

/* Whether these untrusted bytes are a lossy piece. */
bool lossy_is_valid(const struct simd_ops *simd, const frame_planes *shape, piece_bytes stored,
                    bool is_delta);

/*
 * Write exactly the frame. False if what it needs of the pieces is not valid. With `bypass_cache`,
 * the level's fence must follow.
 */
bool lossy_decode(const struct simd_ops *simd, const frame_planes *shape, lossy_frame from,
                  uint8_t *frame, bool bypass_cache, uint8_t *work);

/* What to encode a frame from. */
typedef struct lossy_source {
    lossy_frame settled; /* the frame as it was stored before, which is kept exactly */
    const uint8_t
        *frame; /* or else, if that has no data, its pixels, which are rounded to `step` */
    uint16_t step;
    piece_bytes key; /* a valid key for the new piece to be a delta from, or no data */
    uint64_t saved;  /* becomes about the bits that the key saved */
} lossy_source;

/* For the `out` of lossy_encode(). */
size_t lossy_room(const frame_planes *shape);

/* Returns the piece's length, or 0 if it would be no shorter than the frame. */
size_t lossy_encode(const struct simd_ops *simd, const frame_planes *shape, lossy_source *from,
                    uint8_t *out, uint8_t *work);

/* After a delta that its key `saved` so much. */
void lossy_note_delta(lossy_state *state, uint64_t saved);
