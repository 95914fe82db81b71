#include "lib/simd/element.h"
#include "lib/simd/levels.h"

#if defined(__x86_64__)
#include "lib/simd/avx2.h"
#include "lib/simd/vector_loops.h"

#define LANES(a, b, c, d)                                                                          \
    {                                                                                              \
        2 * (a), 2 * (a) + 1, 2 * (b), 2 * (b) + 1, 2 * (c), 2 * (c) + 1, 2 * (d), 2 * (d) + 1     \
    }

/* For each four bits of bitmap, the permutation that moves the changed words to the front. */
static const _Alignas(32) int32_t pack_lanes[16][8] = {
    LANES(0, 0, 0, 0), LANES(0, 0, 0, 0), LANES(1, 0, 0, 0), LANES(0, 1, 0, 0),
    LANES(2, 0, 0, 0), LANES(0, 2, 0, 0), LANES(1, 2, 0, 0), LANES(0, 1, 2, 0),
    LANES(3, 0, 0, 0), LANES(0, 3, 0, 0), LANES(1, 3, 0, 0), LANES(0, 1, 3, 0),
    LANES(2, 3, 0, 0), LANES(0, 2, 3, 0), LANES(1, 2, 3, 0), LANES(0, 1, 2, 3),
};

/* Its inverse. A negative lane keeps the base's word. */
static const _Alignas(32) int32_t unpack_lanes[16][8] = {
    LANES(-1, -1, -1, -1), LANES(0, -1, -1, -1), LANES(-1, 0, -1, -1), LANES(0, 1, -1, -1),
    LANES(-1, -1, 0, -1),  LANES(0, -1, 1, -1),  LANES(-1, 0, 1, -1),  LANES(0, 1, 2, -1),
    LANES(-1, -1, -1, 0),  LANES(0, -1, -1, 1),  LANES(-1, 0, -1, 1),  LANES(0, 1, -1, 2),
    LANES(-1, -1, 0, 1),   LANES(0, -1, 1, 2),   LANES(-1, 0, 1, 2),   LANES(0, 1, 2, 3),
};

TARGET static inline unsigned pack_four(uint8_t **out, const uint8_t *in, const uint8_t *base)
{
    __m256i words = load_vector(in);
    __m256i same = _mm256_cmpeq_epi64(words, load_vector(base));
    unsigned changed = (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(same)) ^ 15U;
    _mm256_storeu_si256((void *)*out,
                        _mm256_permutevar8x32_epi32(words, load_vector(pack_lanes[changed])));
    *out += 8 * (size_t)__builtin_popcount(changed);
    return changed;
}

TARGET static uint8_t *diff(uint8_t *bitmap, uint8_t *words, const uint8_t *in, const uint8_t *base,
                            size_t count)
{
    for (size_t lines = count / 8; lines; lines--, in += 64, base += 64) {
        unsigned low = pack_four(&words, in, base);
        *bitmap++ = (uint8_t)(low | pack_four(&words, in + 32, base + 32) << 4);
    }
    return simd_portable.diff(bitmap, words, in, base, count % 8);
}

TARGET static inline __m256i unpack_four(const uint8_t *base, const uint8_t **words,
                                         unsigned changed)
{
    __m256i lanes = load_vector(unpack_lanes[changed]);
    __m256i spread = _mm256_permutevar8x32_epi32(load_vector(*words), lanes);
    *words += 8 * (size_t)__builtin_popcount(changed);
    return _mm256_blendv_epi8(spread, load_vector(base), lanes);
}

TARGET static void patch(uint8_t *out, const uint8_t *base, const uint8_t *bitmap,
                         const uint8_t *words, size_t bytes)
{
    for (; bitmap && bytes >= 64; bytes -= 64, out += 64, base += 64) {
        unsigned changed = *bitmap++;
        prefetch_ahead(out, OUTPUT_AHEAD);
        _mm256_storeu_si256((void *)out, unpack_four(base, &words, changed & 15U));
        _mm256_storeu_si256((void *)(out + 32), unpack_four(base + 32, &words, changed >> 4));
    }
    simd_portable.patch(out, base, bitmap, words, bytes);
}

/* In halves, because the frames of a stack are seldom aligned to 32 bytes. */
TARGET static inline void stream_halves(uint8_t *at, __m256i value)
{
    _mm_stream_si128((void *)at, _mm256_castsi256_si128(value));
    _mm_stream_si128((void *)(at + 16), _mm256_extracti128_si256(value, 1));
}

TARGET static void patch_past_cache(uint8_t *out, const uint8_t *base, const uint8_t *bitmap,
                                    const uint8_t *words, size_t bytes)
{
    if (((uintptr_t)out | bytes) % 16) {
        patch(out, base, bitmap, words, bytes);
        return;
    }
    size_t at = 0;
    words = bitmap ? words : base;
    for (; at + 64 <= bytes; at += 64) {
        unsigned changed = bitmap ? bitmap[at / 64] : 0;
        stream_halves(out + at, unpack_four(base + at, &words, changed & 15U));
        stream_halves(out + at + 32, unpack_four(base + at + 32, &words, changed >> 4));
    }
    for (; at < bytes; at += 16) {
        unsigned changed = bitmap ? bitmap[at / 64] >> at / 8 % 8 & 3U : 0;
        _mm_stream_si128((void *)(out + at),
                         _mm256_castsi256_si128(unpack_four(base + at, &words, changed)));
    }
}

TARGET void transpose_avx2(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                           size_t item)
{
    transpose(out, in, rows, columns, item);
}

/* The constants that give each case a loop of its own. */
typedef struct variant {
    uint32_t source;
    uint32_t output;
    bool normalizes;
} variant;

TARGET SPECIALISED __m256 eight_values(const uint8_t *in, size_t at, const conversion *rule,
                                       size_t phase, variant v)
{
    __m256 values;
    if (v.source == PXR_FLOAT32) {
        values = _mm256_castsi256_ps(_mm256_loadu_si256((const void *)(in + 4 * at)));
    } else {
        values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)&in[at])));
        /* Off by a float32 step for some bytes, but rounds to the same 16 bits for all. */
        if (v.output != PXR_FLOAT32 && !v.normalizes)
            return _mm256_mul_ps(values, _mm256_set1_ps(1.0F / 255.0F));
        values = _mm256_mul_ps(values, _mm256_set1_ps(UNIT_FACTOR));
        values = _mm256_mul_ps(values, _mm256_set1_ps(UNIT_SCALE));
    }
    if (v.normalizes) {
        values = _mm256_sub_ps(values, _mm256_loadu_ps(rule->mean + phase));
        values = _mm256_div_ps(values, _mm256_loadu_ps(rule->std + phase));
    }
    if (v.normalizes || v.source != PXR_UINT8)
        values = _mm256_blendv_ps(values, _mm256_set1_ps(float_from_bits(QUIET_NAN)),
                                  _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    return values;
}

TARGET SPECIALISED __m256i round_to_bfloat16(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
    return _mm256_srli_epi32(bits, 16);
}

TARGET SPECIALISED __m256i narrow(__m256 low, __m256 high, uint32_t dtype)
{
    if (dtype == PXR_FLOAT16)
        return _mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
    __m256i packed = _mm256_packus_epi32(round_to_bfloat16(low), round_to_bfloat16(high));
    return _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
}

TARGET SPECIALISED void store_vector(void *at, __m256i value, bool bypass_cache)
{
    if (bypass_cache)
        _mm256_stream_si256(at, value);
    else
        _mm256_store_si256(at, value);
}

/* Elements [begin, end): a multiple of CONVERT_LANES, whose output is aligned to a vector. */
TARGET SPECIALISED void convert_vectors(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                                        conversion rule, variant v)
{
    size_t phase = begin % rule.period;
    size_t step = CONVERT_LANES % rule.period;
    for (size_t at = begin; at < end; at += CONVERT_LANES) {
        __m256 low = eight_values(in, at, &rule, phase, v);
        __m256 high = eight_values(in, at + 8, &rule, phase + 8, v);
        phase = advance(phase, step, rule.period);
        if (v.output == PXR_FLOAT32) {
            store_vector(out + 4 * at, _mm256_castps_si256(low), rule.bypass_cache);
            store_vector(out + 4 * at + 32, _mm256_castps_si256(high), rule.bypass_cache);
        } else {
            store_vector(out + 2 * at, narrow(low, high, v.output), rule.bypass_cache);
        }
    }
}

TARGET SPECIALISED void convert_from(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                                     const conversion *rule, uint32_t source, bool normalizes)
{
    if (rule->output_dtype == PXR_FLOAT32)
        convert_vectors(out, in, begin, end, *rule, (variant){source, PXR_FLOAT32, normalizes});
    else if (rule->output_dtype == PXR_FLOAT16)
        convert_vectors(out, in, begin, end, *rule, (variant){source, PXR_FLOAT16, normalizes});
    else
        convert_vectors(out, in, begin, end, *rule, (variant){source, PXR_BFLOAT16, normalizes});
}

TARGET void convert_avx2(uint8_t *out, const uint8_t *in, size_t count, const conversion *rule)
{
    bool bytes = rule->source_dtype == PXR_UINT8;
    if (count < (size_t)2 * CONVERT_LANES || !(bytes || rule->source_dtype == PXR_FLOAT32)) {
        convert_portable(out, in, count, rule);
        return;
    }
    size_t head = -(uintptr_t)out % sizeof(__m256i) / pxr_dtype_size(rule->output_dtype);
    size_t tail = count - (count - head) % CONVERT_LANES;
    convert_range(out, in, 0, head, rule);
    if (bytes && rule->mean)
        convert_from(out, in, head, tail, rule, PXR_UINT8, true);
    else if (bytes)
        convert_from(out, in, head, tail, rule, PXR_UINT8, false);
    else if (rule->mean)
        convert_from(out, in, head, tail, rule, PXR_FLOAT32, true);
    else
        convert_from(out, in, head, tail, rule, PXR_FLOAT32, false);
    convert_range(out, in, tail, count, rule);
}
#endif

const simd_ops *simd_avx2(void)
{
#if defined(__x86_64__)
    static const simd_ops ops = {.name = "avx2",
                                 .count_bits = count_bits_vectors,
                                 .diff = diff,
                                 .patch = patch,
                                 .transpose = transpose_avx2,
                                 .convert = convert_avx2,
                                 .coarsen = coarsen_vectors,
                                 .packing = &packing_avx2,
                                 .lossy = &lossy_avx2,
                                 .patch_past_cache = patch_past_cache,
                                 .fence = fence};
    /* Every CPU with these three also has F16C and POPCNT. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi")) {
        packing_avx2_prepare();
        return &ops;
    }
#endif
    return NULL;
}
