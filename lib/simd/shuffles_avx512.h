/* Moving values about within AVX-512 vectors, for any codec. */
#pragma once

#include "lib/simd/avx512.h"
#include "lib/simd/vector_values.h"

/* Bit i of a result is the parity of the bits that byte 7 - i of the matrix picks. */
#define ZIGZAG_MATRIX 0x808182848890A0C0
#define UNZIGZAG_MATRIX 0x0305091121418101

/* Bit i is set if i is a multiple of 3. */
#define EVERY_THIRD 0x9249249249249249

/* In the bytes of `wanted`, the value that ends before byte `ends` of `values`. Elsewhere 0. */
TARGET SPECIALISED vector value_before(vector values, vector ends, uint64_t wanted, size_t size)
{
    vector order = _mm512_sub_epi8(ends, _mm512_set1_epi16(size == 1 ? 0x0101 : 0x0102));
    return _mm512_maskz_permutexvar_epi8(wanted, order, values);
}

TARGET SPECIALISED vector running_sums(vector values, vector *carry, size_t size)
{
    vector sums = sums_in_16(values, size);
    vector quarters = byte_numbers() & _mm512_set1_epi8(48);
    sums = plus(sums, value_before(sums, quarters, 0xFFFF0000FFFF0000, size), size);
    sums = plus(sums, value_before(sums, _mm512_set1_epi8(32), 0xFFFFFFFF00000000, size), size);
    vector before = *carry;
    *carry = plus(before, value_before(sums, _mm512_set1_epi8(64), UINT64_MAX, size), size);
    return plus(sums, before, size);
}

/* Byte i comes from `three[(first + step * i) % 3]`. */
TARGET SPECIALISED vector take_turns(const vector *three, size_t first, size_t step)
{
    vector some = _mm512_mask_blend_epi8(EVERY_THIRD << 1, three[first], three[(first + step) % 3]);
    return _mm512_mask_blend_epi8(EVERY_THIRD << 2, some, three[(first + 2 * step) % 3]);
}

/* Byte i comes from byte (first + step * i) % 64. */
TARGET SPECIALISED vector reorder(vector bytes, size_t first, uint16_t step)
{
    return _mm512_permutexvar_epi8(
        _mm512_add_epi8(times(byte_numbers(), step, 1), _mm512_set1_epi8((char)first)), bytes);
}

/* Channel c of pixel p is byte (3p + c) % 64 of one of the three. 43 undoes 3, modulo 64. */
TARGET SPECIALISED void interleave(vector *three)
{
    vector channels[] = {reorder(three[0], 0, 43), reorder(three[1], 21, 43),
                         reorder(three[2], 42, 43)};
    for (size_t i = 0; i < 3; i++)
        three[i] = take_turns(channels, i, 1);
}

TARGET SPECIALISED void deinterleave(vector *three)
{
    vector pixels[] = {three[0], three[1], three[2]};
    for (size_t c = 0; c < 3; c++)
        three[c] = reorder(take_turns(pixels, c, 2), c, 3);
}
