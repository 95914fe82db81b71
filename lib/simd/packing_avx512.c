#include "lib/simd/packing_loops.h"

#if defined(__x86_64__)
#include "lib/simd/shuffles_avx512.h"

#define NARROWER packing_avx2
#include "lib/simd/packing_vectors.h"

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
