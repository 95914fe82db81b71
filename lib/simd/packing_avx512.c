#include "lib/simd/packing_loops.h"

#if defined(__x86_64__)
#include "lib/simd/avx512.h"

#define NARROWER packing_avx2
#include "lib/simd/packing_vectors.h"

/* Bit i of a result is the parity of the bits that byte 7 - i of the matrix picks. */
#define ZIGZAG_MATRIX 0x808182848890A0C0
#define UNZIGZAG_MATRIX 0x0305091121418101

/* Bit i is set if i is a multiple of 3. */
#define EVERY_THIRD 0x9249249249249249

TARGET SPECIALISED vector transformed(vector bytes, uint64_t matrix)
{
    return _mm512_gf2p8affine_epi64_epi8(bytes, in_each_8(matrix), 0);
}

TARGET SPECIALISED void put_residuals(residuals out, size_t at, vector values, size_t size)
{
    if (size == 1) {
        put_vector(out.bytes[0] + at, transformed(values, ZIGZAG_MATRIX));
        return;
    }
    vector zigzag = zigzag_wide(values);
    _mm256_storeu_si256((void *)(out.bytes[0] + at), _mm512_cvtepi16_epi8(zigzag));
    _mm256_storeu_si256((void *)(out.bytes[1] + at),
                        _mm512_cvtepi16_epi8(_mm512_srli_epi16(zigzag, 8)));
}

TARGET SPECIALISED vector load_residuals(residuals in, size_t at, size_t size)
{
    if (size == 1)
        return transformed(load_vector(in.bytes[0] + at), UNZIGZAG_MATRIX);
    return unzigzag_wide(
        _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)(in.bytes[0] + at))),
        _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)(in.bytes[1] + at))));
}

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

TARGET static inline size_t squeeze_vector(uint8_t *out, vector bytes, uint64_t kept, uint8_t bias)
{
    bytes = _mm512_sub_epi8(bytes, _mm512_set1_epi8((char)bias));
    put_vector(out, _mm512_mask_compress_epi8(bytes, kept, bytes));
    return (size_t)__builtin_popcountll(kept);
}

TARGET static size_t squeeze(uint8_t *out, uint8_t *mask, const uint8_t *in, size_t mask_bytes,
                             uint8_t bias)
{
    size_t count = 0;
    for (; mask_bytes >= 8; mask_bytes -= 8, mask += 8, in += VECTOR) {
        vector bytes = load_vector(in);
        uint64_t kept = _mm512_test_epi8_mask(bytes, bytes);
        memcpy(mask, &kept, sizeof kept);
        count += squeeze_vector(out + count, bytes, kept, bias);
    }
    vector bytes = _mm512_maskz_loadu_epi8(low_bits(8 * mask_bytes), in);
    uint64_t kept = _mm512_test_epi8_mask(bytes, bytes);
    _mm_mask_storeu_epi8(mask, (__mmask16)low_bits(mask_bytes), _mm_cvtsi64_si128((int64_t)kept));
    return count + squeeze_vector(out + count, bytes, kept, bias);
}

TARGET static void spread(uint8_t *out, const uint8_t *mask, const uint8_t *in, size_t mask_bytes)
{
#pragma GCC unroll 2
    for (size_t at = 0; at < mask_bytes; at += 8) {
        uint64_t kept = load_word(mask + at);
        put_vector(out + 8 * at, _mm512_maskz_expand_epi8(kept, load_vector(in)));
        in += __builtin_popcountll(kept);
    }
}

TARGET static void measure(uint8_t *widths, const uint8_t *in, size_t groups)
{
    /* As a matrix, a group gives a byte for each of its bits, which is 0 if no value has it. */
    for (size_t at = 0; at < groups; at += 8) {
        vector bits = _mm512_gf2p8affine_epi64_epi8(in_each_8(0x8040201008040201),
                                                    load_vector(in + 8 * at), 0);
        uint64_t used = _mm512_test_epi8_mask(bits, bits);
        memcpy(widths + at, &used, sizeof used);
    }
    for (size_t at = 0; at < groups; at += VECTOR)
        put_vector(widths + at, bit_lengths(load_vector(widths + at)));
}

/* In every byte of a group, its own of these eight widths. */
TARGET static inline vector widths_by_group(uint64_t widths)
{
    return _mm512_shuffle_epi8(in_each_8(widths),
                               _mm512_srli_epi16(byte_numbers(), 3) & _mm512_set1_epi8(7));
}

/* The bytes that groups of these widths fill, once packed to the bottom of their words. */
TARGET static inline uint64_t filled_bytes(vector widths)
{
    return _mm512_cmplt_epu8_mask(in_each_8(0x0706050403020100), widths);
}

TARGET static inline uint8_t *pack_eight(uint8_t *out, const uint8_t *in, uint64_t widths)
{
    vector each = widths_by_group(widths);
    vector bits = close_gaps(load_vector(in), in_each_8(8) - _mm512_srli_epi64(each, 56));
    put_vector(out, _mm512_mask_compress_epi8(bits, filled_bytes(each), bits));
    return out + sum_of_widths(widths);
}

TARGET static uint8_t *pack(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups)
{
    for (; groups >= 8; groups -= 8, widths += 8, in += VECTOR)
        out = pack_eight(out, in, load_word(widths));
    return groups ? pack_eight(out, in, load_word(widths) & low_bits(8 * groups)) : out;
}

TARGET static const uint8_t *unpack(uint8_t *out, const uint8_t *in, const uint8_t *widths,
                                    size_t groups, uint8_t bias)
{
    vector largest = in_each_16(_mm_set_epi64x(0xFF, 0x7F3F1F0F07030100));
#pragma GCC unroll 2
    for (size_t at = 0; at < groups; at += 8) {
        uint64_t eight = load_word(widths + at);
        vector each = widths_by_group(eight);
        vector bits = load_vector(in);
        prefetch_ahead(in, INPUT_AHEAD);
        in += sum_of_widths(eight);
        bits = _mm512_mask_expand_epi8(bits, filled_bytes(each), bits);
        /* Value i starts at bit i * width. The width is in both bytes of what is multiplied. */
        vector starts = _mm512_mullo_epi16(each, in_each_8(0x0106010401020100));
        bits = _mm512_multishift_epi64_epi8(starts, bits) & _mm512_shuffle_epi8(largest, each);
        put_vector(out + 8 * at, _mm512_add_epi8(bits, _mm512_set1_epi8((char)bias)));
    }
    return in;
}

const packing_ops packing_avx512 = {PACKING_VECTORS,    .squeeze = squeeze, .spread = spread,
                                    .measure = measure, .pack = pack,       .unpack = unpack};
#endif
