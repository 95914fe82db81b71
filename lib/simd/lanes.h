/* 16-bit values in a vector of VECTOR bytes, and what a level must be able to do with them. */
#pragma once

#include "lib/simd/lossy.h"

#include <string.h>

/* Unsigned, so that sums wrap. */
typedef uint16_t lanes __attribute__((vector_size(VECTOR)));
typedef int16_t signed_lanes __attribute__((vector_size(VECTOR)));
typedef uint32_t lane_pairs __attribute__((vector_size(VECTOR)));

#define LANES (VECTOR / 2)

/* With a sanitizer's checks in each copy, unrolled loops take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* A short loop, unrolled so that its arrays stay in registers. */
#define EACH(index, count) UNROLLED for (size_t index = 0; (index) < (count); (index)++)

/* The high halves of the products. */
TARGET SPECIALISED lanes high_signed(lanes values, int16_t factor);
TARGET SPECIALISED lanes high_unsigned(lanes values, uint16_t factor);
/* As signed numbers. */
TARGET SPECIALISED lanes lesser(lanes a, lanes b);
TARGET SPECIALISED lanes greater(lanes a, lanes b);
/* A byte for each lane. Those that are read stand for 0, -1, 1, -2 and so on. */
TARGET SPECIALISED lanes signed_bytes_at(const uint8_t *bytes);
TARGET SPECIALISED void put_narrowed(uint8_t *bytes, lanes below_256);
/* For lanes that are all ones or 0: in each eight, all ones if any is. */
TARGET SPECIALISED lanes any_of_eight(lanes flags);
/* Each value plus all before it. `carry` has the sum of earlier vectors in every lane. */
TARGET SPECIALISED lanes sums_so_far(lanes values, lanes *carry);

/* One row of the pixels of LANES tiles, by channel and column. */
typedef struct pixel_row {
    lanes of[3][TILE_SIDE];
} pixel_row;

/* For the tiles from `first` on. Values are clamped to a byte's as they are put. */
TARGET SPECIALISED void put_row(canvas to, size_t first, size_t y, const pixel_row *row);
TARGET SPECIALISED void get_row(canvas from, size_t first, size_t y, pixel_row *row);

TARGET SPECIALISED lanes lanes_of(const tile_values *values, size_t first)
{
    lanes some;
    memcpy(&some, values->of + first, sizeof some);
    return some;
}

TARGET SPECIALISED void put_lanes(tile_values *values, size_t first, lanes some)
{
    memcpy(values->of + first, &some, sizeof some);
}

TARGET SPECIALISED lanes in_every_lane(uint16_t value)
{
    return (lanes){0} + value;
}

TARGET SPECIALISED lanes shifted_right(lanes values, int bits)
{
    return (lanes)((signed_lanes)values >> bits);
}

TARGET SPECIALISED lanes either(lanes flags, lanes if_set, lanes otherwise)
{
    return (if_set & flags) | (otherwise & ~flags);
}

/* Where the pixel in column `x` of the sheaf lies, or its channel `c` if those come first. */
SPECIALISED uint8_t *pixel_at(const canvas *on, size_t x, size_t y, size_t c)
{
    const strip *in = &on->strips[x / STRIP_WIDTH];
    return in->pixels + y * in->row_bytes + c * in->plane_bytes +
           x % STRIP_WIDTH * (on->is_interleaved ? 3 : 1);
}
