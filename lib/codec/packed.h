/* The bytes of a packed piece, which docs/internals/formats.md describes. */
#pragma once

#include "lib/codec/bands.h"
#include "lib/codec/ops.h"

typedef struct packed_header {
    uint32_t shift; /* of the key, in values; 0 if there is none */
    uint16_t max_error;
    uint16_t band_rows; /* 0 for one band */
} packed_header;

static inline size_t packed_values(const frame_planes *shape)
{
    return (size_t)shape->lead * shape->pixels * shape->channels;
}

static inline size_t packed_frame_bytes(const frame_planes *shape)
{
    return packed_values(shape) * shape->size;
}

static inline size_t packed_planes(const frame_planes *shape)
{
    return (size_t)shape->lead * shape->channels;
}

/* The pixels of each plane in every band but the last. */
static inline size_t packed_band_pixels(const frame_planes *shape, size_t band_rows)
{
    return band_rows ? band_rows * shape->width : shape->pixels;
}

/* What a GPU needs to hold the planes of a band: each is padded to 8 values. */
static inline size_t packed_band_bytes(const frame_planes *shape)
{
    size_t pixels = round_up(packed_band_pixels(shape, shape->band_rows), 8);
    return packed_planes(shape) * pixels * shape->size;
}

static inline band_table packed_bands(const frame_planes *shape, size_t band_rows)
{
    size_t each = packed_band_pixels(shape, band_rows);
    return (band_table){sizeof(packed_header), (shape->pixels + each - 1) / each};
}

/* A band has no row above its first, so that is predicted from the left instead. */
static inline bool first_row_differs(size_t band_rows, unsigned mode)
{
    return band_rows && (mode & (MODE_UP | MODE_LEFT)) == MODE_UP;
}

/* Whether the loops for three channels of bytes apply to so many pixels. */
static inline bool packed_is_rgb(const simd_ops *simd, const frame_planes *shape, size_t pixels)
{
    return simd->packing->add_rgb && shape->channels == 3 && shape->size == 1 &&
           pixels >= RGB_LEAST;
}

/* A key as it lies under the frame: scrolled, with its start following its end. */
typedef struct scrolled_key {
    key_rule rule;
    size_t shift; /* both in bytes */
    size_t bytes;
} scrolled_key;

/* The rule for the frame's bytes from `at` on. Returns for how many it holds, of `bytes`. */
static inline size_t scrolled_part(const scrolled_key *self, size_t at, size_t bytes,
                                   key_rule *rule)
{
    *rule = self->rule;
    if (!rule->key)
        return bytes;
    at += self->shift;
    at -= at < self->bytes ? 0 : self->bytes;
    rule->key += at;
    return min_u64(bytes, self->bytes - at);
}

/* Scratch memory for decoding, which may hold anything: for a shape, and for any of its size. */
size_t packed_work_bytes(const frame_planes *shape);
size_t packed_most_work_bytes(size_t frame_bytes);

/* Whether these untrusted bytes are a packed piece. Like decoding, it needs PIECE_SLACK. */
bool packed_is_valid(const simd_ops *simd, const frame_planes *shape, const uint8_t *data,
                     size_t bytes);

/* What to decode a frame into. */
typedef struct packed_target {
    uint8_t *frame;
    const uint8_t *key; /* or NULL */
    bool bypass_cache;  /* as a key_rule's */
    bool as_planes;     /* the frame and the key have their channels first. It needs one lead */
} packed_target;

/* Write exactly the frame. False if the piece is not valid. */
bool packed_decode(const simd_ops *simd, const frame_planes *shape, const uint8_t *data,
                   size_t bytes, packed_target to, uint8_t *work);

/* For packed_encode(): its `work`, and its `out`. */
size_t packed_encoding_bytes(const frame_planes *shape);
size_t packed_room(const frame_planes *shape);

/* What to encode a frame from. */
typedef struct packed_source {
    const uint8_t *frame;
    const uint8_t *key; /* or NULL. It becomes NULL if the frame is better off without */
    uint32_t shift;     /* of the key: where to start looking, and then what was found */
    uint16_t max_error; /* values that are not multiples of twice this plus 1 just take more bits */
    size_t weight;      /* of a recent frame without its key, or 0. It is kept up to date */
    packed_habits *habits; /* or NULL. Modes that it knows are not searched for again */
    bool doubts_key;       /* a guess that the frame will do without. It changes only the speed */
} packed_source;

/* Returns the piece's length, or 0 if it would be no shorter than the frame. */
size_t packed_encode(const simd_ops *simd, const frame_planes *shape, packed_source *from,
                     uint8_t *out, uint8_t *work);
