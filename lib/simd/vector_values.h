/* What the codecs do with values of `size` bytes, in vectors of any width. Include a level's header
 * first. */
#pragma once

#include "lib/simd/simd.h"

/* Each level's shuffles define these. */
/* Each value plus all before it. `carry` has the sum of earlier vectors in every lane. */
TARGET SPECIALISED vector running_sums(vector values, vector *carry, size_t size);
/* From a vector of each channel to three of pixels, and back. */
TARGET SPECIALISED void interleave(vector *three);
TARGET SPECIALISED void deinterleave(vector *three);

TARGET SPECIALISED vector plus(vector a, vector b, size_t size)
{
    return size == 1 ? V(add_epi8)(a, b) : V(add_epi16)(a, b);
}

TARGET SPECIALISED vector minus(vector a, vector b, size_t size)
{
    return size == 1 ? V(sub_epi8)(a, b) : V(sub_epi16)(a, b);
}

TARGET SPECIALISED vector times(vector values, uint16_t factor, size_t size)
{
    if (factor == 1)
        return values;
    vector low = V(set1_epi16)(255);
    vector factors = V(set1_epi16)((short)factor);
    vector products = V(mullo_epi16)(values, factors);
    if (size == 2)
        return products;
    return (products & low) | V(mullo_epi16)(values & ~low, factors);
}

/* As running_sums(), within each 16 bytes. */
TARGET SPECIALISED vector sums_in_16(vector sums, size_t size)
{
    int64_t end_of_8 = size == 1 ? 0x0707070707070707 : 0x0706070607060706;
    if (size == 1)
        sums = plus(sums, V(slli_epi64)(sums, 8), size);
    sums = plus(sums, V(slli_epi64)(sums, 16), size);
    sums = plus(sums, V(slli_epi64)(sums, 32), size);
    return plus(sums, V(shuffle_epi8)(sums, in_each_16(_mm_set_epi64x(end_of_8, -1))), size);
}

/* Byte i is i. */
TARGET static inline vector byte_numbers(void)
{
    static const uint64_t numbers[] = {0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x1716151413121110,
                                       0x1F1E1D1C1B1A1918, 0x2726252423222120, 0x2F2E2D2C2B2A2928,
                                       0x3736353433323130, 0x3F3E3D3C3B3A3938};
    return load_vector(numbers);
}

TARGET SPECIALISED void put_output(uint8_t *at, vector value, bool streams)
{
    if (streams) {
        stream_vector(at, value);
        return;
    }
    prefetch_ahead(at, OUTPUT_AHEAD);
    put_vector(at, value);
}
