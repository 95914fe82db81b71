/* Moving values about within AVX2 vectors, for any codec. */
#pragma once

#include "lib/simd/avx2.h"
#include "lib/simd/vector_values.h"

TARGET SPECIALISED vector running_sums(vector values, vector *carry, size_t size)
{
    vector sums = sums_in_16(values, size);
    vector totals = _mm256_shuffle_epi8(sums, _mm256_set1_epi16(size == 1 ? 0x0F0F : 0x0F0E));
    vector swapped = _mm256_permute2x128_si256(totals, totals, 1);
    sums = plus(sums, _mm256_blend_epi32((vector){0}, swapped, 0xF0), size);
    sums = plus(sums, *carry, size);
    *carry = plus(*carry, plus(totals, swapped, size), size);
    return sums;
}

/* Byte i of each half comes from `three[(first + step * i) % 3]`. */
TARGET SPECIALISED __m256i take_turns(const __m256i *three, size_t first, size_t step)
{
    __m256i turns =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0));
    __m256i some = _mm256_blendv_epi8(three[first], three[(first + step) % 3],
                                      _mm256_cmpeq_epi8(turns, _mm256_set1_epi8(1)));
    return _mm256_blendv_epi8(some, three[(first + 2 * step) % 3],
                              _mm256_cmpeq_epi8(turns, _mm256_set1_epi8(2)));
}

/* Byte i of each half comes from byte (first + step * i) % 16 of it. */
TARGET SPECIALISED __m256i reorder(__m256i bytes, size_t first, uint16_t step)
{
    __m256i order = _mm256_add_epi8(times(byte_numbers(), step, 1), _mm256_set1_epi8((char)first));
    return _mm256_shuffle_epi8(bytes, _mm256_and_si256(order, _mm256_set1_epi8(15)));
}

/* Each half holds 16 pixels. Channel c of pixel p is byte (3p + c) % 16 of one of three halves. */
TARGET SPECIALISED void deinterleave(vector *three)
{
    vector halves[] = {_mm256_blend_epi32(three[0], three[1], 0xF0),
                       _mm256_permute2x128_si256(three[0], three[2], 0x21),
                       _mm256_blend_epi32(three[1], three[2], 0xF0)};
    for (size_t c = 0; c < 3; c++)
        three[c] = reorder(take_turns(halves, c, 2), c, 3);
}

/* 11 undoes 3, modulo 16. */
TARGET SPECIALISED void interleave(vector *three)
{
    for (size_t c = 0; c < 3; c++)
        three[c] = reorder(three[c], 5 * c, 11);
    vector halves[] = {take_turns(three, 0, 1), take_turns(three, 1, 1), take_turns(three, 2, 1)};
    three[0] = _mm256_permute2x128_si256(halves[0], halves[1], 0x20);
    three[1] = _mm256_blend_epi32(halves[2], halves[0], 0xF0);
    three[2] = _mm256_permute2x128_si256(halves[1], halves[2], 0x31);
}
