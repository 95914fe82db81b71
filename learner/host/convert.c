#include "learner/host/convert.h"

#include "learner/element.h"
#include "lib/cpu.h"

#include <string.h>

#if HAVE_AVX2
#include <immintrin.h>
#endif

/* The portable code works through a buffer of this many floats, in loops that vectorise. */
#define BLOCK 512
#define TABLE_ABOVE 1024

SHARED_INLINE void load_as(float *values, const uint8_t *in, size_t count, uint32_t dtype,
                           size_t size)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, in + i * size, size);
        values[i] = element_value(bits, dtype);
    }
}

static void load_block(float *values, const uint8_t *in, size_t count, uint32_t dtype, size_t size)
{
    if (dtype == PXR_UINT8) {
        for (size_t i = 0; i < count; i++)
            values[i] = element_value(in[i], PXR_UINT8);
    } else if (dtype == PXR_FLOAT32) {
        memcpy(values, in, count * sizeof *values);
    } else if (size == 1) {
        load_as(values, in, count, dtype, 1);
    } else if (size == 2) {
        load_as(values, in, count, dtype, 2);
    } else if (size == 4) {
        load_as(values, in, count, dtype, 4);
    } else {
        load_as(values, in, count, dtype, 8);
    }
}

/* (phase + step) % period, for both below the period. */
SHARED_INLINE size_t advance(size_t phase, size_t step, size_t period)
{
    return phase + step < period ? phase + step : phase + step - period;
}

static void normalize_lanes(float *restrict values, const float *restrict mean,
                            const float *restrict std, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - mean[i]) / std[i];
}

static void normalize_block(float *values, size_t count, size_t first, const conversion *how)
{
    size_t phase = first % how->period;
    size_t step = CONVERT_LANES % how->period;
    for (size_t i = 0; i < count; i += CONVERT_LANES, phase = advance(phase, step, how->period))
        normalize_lanes(values + i, how->mean + phase, how->std + phase,
                        count - i < CONVERT_LANES ? count - i : CONVERT_LANES);
}

static void store_block(void *out, const float *values, size_t count, uint32_t dtype)
{
    if (dtype == PXR_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)out)[i] = element_bits(values[i], PXR_FLOAT32);
    } else if (dtype == PXR_FLOAT16) {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)out)[i] = (uint16_t)element_bits(values[i], PXR_FLOAT16);
    } else {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)out)[i] = (uint16_t)element_bits(values[i], PXR_BFLOAT16);
    }
}

static void convert_portable(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                             const conversion *how)
{
    for (size_t at = begin; at < end; at += BLOCK) {
        float values[BLOCK];
        size_t size = pxr_dtype_size(how->source_dtype);
        size_t count = end - at < BLOCK ? end - at : BLOCK;
        load_block(values, in + at * size, count, how->source_dtype, size);
        if (how->mean)
            normalize_block(values, count, at, how);
        store_block(out + at * pxr_dtype_size(how->output_dtype), values, count, how->output_dtype);
    }
}

/* For a long run of bytes with one mean and std: convert each of the 256 values once. */
static void convert_by_table(void *out, const uint8_t *in, size_t count, const conversion *how)
{
    uint8_t bytes[256];
    union {
        uint32_t wide[256];
        uint16_t narrow[256];
    } table;
    for (size_t i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    convert_portable((uint8_t *)&table, bytes, 0, 256, how);
    if (how->output_dtype == PXR_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)out)[i] = table.wide[in[i]];
    } else {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)out)[i] = table.narrow[in[i]];
    }
}

#if HAVE_AVX2
/* The constants that give each case a loop of its own. */
typedef struct variant {
    uint32_t source;
    uint32_t output;
    bool normalizes;
} variant;

TARGET_AVX2 SHARED_INLINE __m256 eight_values(const uint8_t *in, size_t at, const conversion *how,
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
        values = _mm256_sub_ps(values, _mm256_loadu_ps(how->mean + phase));
        values = _mm256_div_ps(values, _mm256_loadu_ps(how->std + phase));
    }
    if (v.normalizes || v.source != PXR_UINT8)
        values = _mm256_blendv_ps(values, _mm256_set1_ps(float_from_bits(QUIET_NAN)),
                                  _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    return values;
}

TARGET_AVX2 SHARED_INLINE __m256i round_to_bfloat16(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
    return _mm256_srli_epi32(bits, 16);
}

TARGET_AVX2 SHARED_INLINE __m256i narrow(__m256 low, __m256 high, uint32_t dtype)
{
    if (dtype == PXR_FLOAT16)
        return _mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
    __m256i packed = _mm256_packus_epi32(round_to_bfloat16(low), round_to_bfloat16(high));
    return _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
}

TARGET_AVX2 SHARED_INLINE void store_vector(void *at, __m256i value, bool bypass_cache)
{
    if (bypass_cache)
        _mm256_stream_si256(at, value);
    else
        _mm256_store_si256(at, value);
}

/* Elements [begin, end): a multiple of CONVERT_LANES, whose output is aligned to a vector. */
TARGET_AVX2 SHARED_INLINE void convert_vectors(uint8_t *out, const uint8_t *in, size_t begin,
                                               size_t end, conversion how, variant v)
{
    size_t phase = begin % how.period;
    size_t step = CONVERT_LANES % how.period;
    for (size_t at = begin; at < end; at += CONVERT_LANES) {
        __m256 low = eight_values(in, at, &how, phase, v);
        __m256 high = eight_values(in, at + 8, &how, phase + 8, v);
        phase = advance(phase, step, how.period);
        if (v.output == PXR_FLOAT32) {
            store_vector(out + 4 * at, _mm256_castps_si256(low), how.bypass_cache);
            store_vector(out + 4 * at + 32, _mm256_castps_si256(high), how.bypass_cache);
        } else {
            store_vector(out + 2 * at, narrow(low, high, v.output), how.bypass_cache);
        }
    }
}

TARGET_AVX2 SHARED_INLINE void convert_from(uint8_t *out, const uint8_t *in, size_t begin,
                                            size_t end, const conversion *how, uint32_t source,
                                            bool normalizes)
{
    if (how->output_dtype == PXR_FLOAT32)
        convert_vectors(out, in, begin, end, *how, (variant){source, PXR_FLOAT32, normalizes});
    else if (how->output_dtype == PXR_FLOAT16)
        convert_vectors(out, in, begin, end, *how, (variant){source, PXR_FLOAT16, normalizes});
    else
        convert_vectors(out, in, begin, end, *how, (variant){source, PXR_BFLOAT16, normalizes});
}

TARGET_AVX2 static void convert_avx2(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                                     const conversion *how)
{
    if (how->source_dtype == PXR_UINT8 && how->mean)
        convert_from(out, in, begin, end, how, PXR_UINT8, true);
    else if (how->source_dtype == PXR_UINT8)
        convert_from(out, in, begin, end, how, PXR_UINT8, false);
    else if (how->mean)
        convert_from(out, in, begin, end, how, PXR_FLOAT32, true);
    else
        convert_from(out, in, begin, end, how, PXR_FLOAT32, false);
}
#endif

void convert_run(uint8_t *out, const uint8_t *in, size_t count, const conversion *how)
{
    bool bytes = how->source_dtype == PXR_UINT8;
#if HAVE_AVX2
    if (how->avx2 && count >= (size_t)2 * CONVERT_LANES &&
        (bytes || how->source_dtype == PXR_FLOAT32)) {
        size_t head = -(uintptr_t)out % sizeof(__m256i) / pxr_dtype_size(how->output_dtype);
        size_t tail = count - (count - head) % CONVERT_LANES;
        convert_portable(out, in, 0, head, how);
        convert_avx2(out, in, head, tail, how);
        convert_portable(out, in, tail, count, how);
        return;
    }
#endif
    if (bytes && count >= TABLE_ABOVE &&
        (how->mean ? how->period == 1 : how->output_dtype != PXR_FLOAT32))
        convert_by_table(out, in, count, how);
    else
        convert_portable(out, in, 0, count, how);
}
