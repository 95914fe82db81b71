/* The compiler's own vectors, which it maps to whatever the CPU is sure to have. */
#define TARGET
#define VECTOR ((size_t)16)
#include "lib/simd/lossy_vectors.h"

const uint8_t frequency_at[POSITIONS] = {
    0,  1,  8,  9,  2,  16, 10, 17, 18, 3,  24, 11, 25, 19, 26, 27, 4,  32, 12, 33, 20, 34,
    28, 35, 36, 5,  40, 13, 41, 21, 42, 29, 43, 37, 44, 45, 6,  48, 14, 49, 22, 50, 30, 51,
    38, 52, 46, 53, 54, 7,  56, 15, 57, 23, 58, 31, 59, 39, 60, 47, 61, 55, 62, 63};

/* Compilers vectorise a loop over an array, where they would take a vector apart. */
typedef union each_lane {
    lanes all;
    uint16_t of[LANES];
    int16_t as_signed[LANES];
} each_lane;

SPECIALISED lanes high_signed(lanes values, int16_t factor)
{
    each_lane x = {values};
    for (size_t i = 0; i < LANES; i++)
        x.as_signed[i] = (int16_t)(x.as_signed[i] * factor >> 16);
    return x.all;
}

SPECIALISED lanes high_unsigned(lanes values, uint16_t factor)
{
    each_lane x = {values};
    for (size_t i = 0; i < LANES; i++)
        x.of[i] = (uint16_t)((uint32_t)x.of[i] * factor >> 16);
    return x.all;
}

SPECIALISED lanes lesser(lanes a, lanes b)
{
    return either((lanes)((signed_lanes)a < (signed_lanes)b), a, b);
}

SPECIALISED lanes greater(lanes a, lanes b)
{
    return either((lanes)((signed_lanes)a < (signed_lanes)b), b, a);
}

SPECIALISED lanes signed_bytes_at(const uint8_t *bytes)
{
    each_lane x;
    for (size_t i = 0; i < LANES; i++)
        x.of[i] = bytes[i];
    return x.all >> 1 ^ -(x.all & 1);
}

SPECIALISED void put_narrowed(uint8_t *bytes, lanes below_256)
{
    each_lane x = {below_256};
    for (size_t i = 0; i < LANES; i++)
        bytes[i] = (uint8_t)x.of[i];
}

SPECIALISED lanes any_of_eight(lanes flags)
{
    uint64_t halves[2];
    memcpy(halves, &flags, sizeof halves);
    return in_every_lane(halves[0] | halves[1] ? UINT16_MAX : 0);
}

SPECIALISED lanes sums_so_far(lanes values, lanes *carry)
{
    for (size_t i = 1; i < LANES; i++)
        values[i] += values[i - 1];
    values += *carry;
    *carry = in_every_lane(values[LANES - 1]);
    return values;
}

/* A vector's tiles are one strip. */
SPECIALISED uint8_t *value_in(const canvas *on, size_t first, size_t y, size_t c, size_t x)
{
    return on->is_interleaved ? pixel_at(on, first * TILE_SIDE, y, 0) + 3 * x + c
                              : pixel_at(on, first * TILE_SIDE, y, c) + x;
}

SPECIALISED void put_row(canvas to, size_t first, size_t y, const pixel_row *row)
{
    for (size_t c = 0; c < to.planes; c++) {
        EACH (x, TILE_SIDE) {
            lanes values = lesser(greater(row->of[c][x], (lanes){0}), in_every_lane(UINT8_MAX));
            EACH (tile, LANES)
                *value_in(&to, first, y, c, tile * TILE_SIDE + x) = (uint8_t)values[tile];
        }
    }
}

SPECIALISED void get_row(canvas from, size_t first, size_t y, pixel_row *row)
{
    for (size_t c = 0; c < from.planes; c++) {
        EACH (x, TILE_SIDE) {
            lanes values = {0};
            EACH (tile, LANES)
                values[tile] = *value_in(&from, first, y, c, tile * TILE_SIDE + x);
            row->of[c][x] = values;
        }
    }
}

const lossy_ops lossy_portable = LOSSY_VECTORS;
