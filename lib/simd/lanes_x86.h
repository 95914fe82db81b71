/* What lanes.h asks for, as far as the two levels of x86-64 do it alike. */
#pragma once

#include "lib/simd/lanes.h"
#include "lib/simd/vector_values.h"

/* A row of LANES tiles is this many vectors of pixels, for each channel. */
#define ROW_VECTORS 4

/* From a vector for each column of the tiles to their pixels in order, clamped; and back. */
TARGET SPECIALISED void columns_to_pixels(vector *pixels, const lanes *columns);
TARGET SPECIALISED void pixels_to_columns(lanes *columns, const vector *pixels);

TARGET SPECIALISED lanes high_signed(lanes values, int16_t factor)
{
    return (lanes)V(mulhi_epi16)((vector)values, V(set1_epi16)(factor));
}

TARGET SPECIALISED lanes high_unsigned(lanes values, uint16_t factor)
{
    return (lanes)V(mulhi_epu16)((vector)values, (vector)in_every_lane(factor));
}

TARGET SPECIALISED lanes lesser(lanes a, lanes b)
{
    return (lanes)V(min_epi16)((vector)a, (vector)b);
}

TARGET SPECIALISED lanes greater(lanes a, lanes b)
{
    return (lanes)V(max_epi16)((vector)a, (vector)b);
}

TARGET SPECIALISED lanes any_of_eight(lanes flags)
{
    vector halves = (vector)flags | V(shuffle_epi32)((vector)flags, 0x4E);
    return (lanes)(halves != 0);
}

TARGET SPECIALISED lanes sums_so_far(lanes values, lanes *carry)
{
    vector before = (vector)*carry;
    values = (lanes)running_sums((vector)values, &before, 2);
    *carry = (lanes)before;
    return values;
}

/* Where vector `part` of the three that hold the channels of some pixels lies. */
SPECIALISED uint8_t *vector_in(const canvas *on, size_t x, size_t y, size_t part)
{
    return on->is_interleaved ? pixel_at(on, x, y, 0) + part * VECTOR : pixel_at(on, x, y, part);
}

TARGET SPECIALISED void put_row(canvas to, size_t first, size_t y, const pixel_row *row)
{
    vector pixels[3][ROW_VECTORS];
    EACH (c, to.planes)
        columns_to_pixels(pixels[c], row->of[c]);
    EACH (i, ROW_VECTORS) {
        vector three[3];
        EACH (c, to.planes)
            three[c] = pixels[c][i];
        if (to.is_interleaved)
            interleave(three);
        EACH (c, to.planes) {
            uint8_t *at = vector_in(&to, first * TILE_SIDE + i * VECTOR, y, c);
            if (to.bypass_cache)
                stream_vector(at, three[c]);
            else
                put_vector(at, three[c]);
        }
    }
}

TARGET SPECIALISED void get_row(canvas from, size_t first, size_t y, pixel_row *row)
{
    vector pixels[3][ROW_VECTORS];
    EACH (i, ROW_VECTORS) {
        vector three[3];
        EACH (c, from.planes) {
            const uint8_t *at = vector_in(&from, first * TILE_SIDE + i * VECTOR, y, c);
            prefetch_ahead(at, from.ahead);
            three[c] = load_vector(at);
        }
        if (from.is_interleaved)
            deinterleave(three);
        EACH (c, from.planes)
            pixels[c][i] = three[c];
    }
    EACH (c, from.planes)
        pixels_to_columns(row->of[c], pixels[c]);
}

/* Transpose the 8 by 8 bytes that lie at the same 16 of four vectors. */
TARGET SPECIALISED void transpose_eights(vector *four)
{
    EACH (round, 3) {
        vector was[] = {four[0], four[1], four[2], four[3]};
        EACH (i, 2) {
            four[2 * i] = V(unpacklo_epi8)(was[i], was[i + 2]);
            four[2 * i + 1] = V(unpackhi_epi8)(was[i], was[i + 2]);
        }
    }
}

/* In each 16 bytes of `four` lie two tiles' rows. */
TARGET SPECIALISED void tiles_to_columns(lanes *columns, vector *four)
{
    transpose_eights(four);
    EACH (i, ROW_VECTORS) {
        columns[2 * i] = (lanes)V(unpacklo_epi8)(four[i], (vector){0});
        columns[2 * i + 1] = (lanes)V(unpackhi_epi8)(four[i], (vector){0});
    }
}
