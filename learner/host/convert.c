#include "learner/host/convert.h"

#include "learner/element.h"
#include "lib/cpu.h"

#include <string.h>

#if HAVE_AVX2
#include <immintrin.h>
#endif

/* The portable code works through a buffer of this many floats, in loops that vectorise. */
#define BLOCK 512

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

static void normalize_block(float *restrict values, size_t count, size_t first,
                            const conversion *how)
{
    size_t phase = first % how->period;
    size_t step = CONVERT_LANES % how->period;
    size_t i = 0;
    for (; i + CONVERT_LANES <= count; i += CONVERT_LANES) {
        for (size_t lane = 0; lane < CONVERT_LANES; lane++)
            values[i + lane] =
                (values[i + lane] - how->mean[phase + lane]) / how->std[phase + lane];
        phase += phase + step < how->period ? step : step - how->period;
    }
    for (; i < count; i++, phase++)
        values[i] = (values[i] - how->mean[phase]) / how->std[phase];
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

#if HAVE_AVX2
TARGET_AVX2 SHARED_INLINE __m256 load_eight(const uint8_t *in, size_t at, uint32_t dtype)
{
    if (dtype == PXR_FLOAT32)
        return _mm256_castsi256_ps(_mm256_loadu_si256((const void *)(in + 4 * at)));
    __m256 bytes = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)&in[at])));
    bytes = _mm256_mul_ps(bytes, _mm256_set1_ps(UNIT_FACTOR));
    return _mm256_mul_ps(bytes, _mm256_set1_ps(UNIT_SCALE));
}

TARGET_AVX2 SHARED_INLINE __m128i narrow_eight(__m256 values, uint32_t dtype)
{
    if (dtype == PXR_FLOAT16)
        return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
    bits = _mm256_srli_epi32(bits, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

/* Elements [begin, end): a multiple of eight, whose output is aligned to eight of them. */
TARGET_AVX2 SHARED_INLINE void convert_vectors(uint8_t *out, const uint8_t *in, size_t begin,
                                               size_t end, conversion how, uint32_t source,
                                               uint32_t output)
{
    const __m256 nan = _mm256_set1_ps(float_from_bits(QUIET_NAN));
    size_t phase = how.mean ? begin % how.period : 0;
    size_t step = how.mean ? CONVERT_LANES % how.period : 0;
    for (size_t at = begin; at < end; at += CONVERT_LANES) {
        __m256 values = load_eight(in, at, source);
        if (how.mean) {
            values = _mm256_sub_ps(values, _mm256_loadu_ps(how.mean + phase));
            values = _mm256_div_ps(values, _mm256_loadu_ps(how.std + phase));
            phase += phase + step < how.period ? step : step - how.period;
        }
        if (how.mean || source != PXR_UINT8)
            values = _mm256_blendv_ps(values, nan, _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
        if (output == PXR_FLOAT32 && how.bypass_cache)
            _mm256_stream_ps((float *)out + at, values);
        else if (output == PXR_FLOAT32)
            _mm256_store_ps((float *)out + at, values);
        else if (how.bypass_cache)
            _mm_stream_si128((void *)(out + 2 * at), narrow_eight(values, output));
        else
            _mm_store_si128((void *)(out + 2 * at), narrow_eight(values, output));
    }
}

TARGET_AVX2 SHARED_INLINE void convert_from(uint8_t *out, const uint8_t *in, size_t begin,
                                            size_t end, const conversion *how, uint32_t source)
{
    if (how->output_dtype == PXR_FLOAT32)
        convert_vectors(out, in, begin, end, *how, source, PXR_FLOAT32);
    else if (how->output_dtype == PXR_FLOAT16)
        convert_vectors(out, in, begin, end, *how, source, PXR_FLOAT16);
    else
        convert_vectors(out, in, begin, end, *how, source, PXR_BFLOAT16);
}

TARGET_AVX2 static void convert_avx2(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                                     const conversion *how)
{
    if (how->source_dtype == PXR_UINT8)
        convert_from(out, in, begin, end, how, PXR_UINT8);
    else
        convert_from(out, in, begin, end, how, PXR_FLOAT32);
}
#endif

void convert_run(uint8_t *out, const uint8_t *in, size_t count, const conversion *how)
{
    size_t done = 0;
#if HAVE_AVX2
    if (how->avx2 && count >= (size_t)2 * CONVERT_LANES &&
        (how->source_dtype == PXR_UINT8 || how->source_dtype == PXR_FLOAT32)) {
        size_t head = -((uintptr_t)out / pxr_dtype_size(how->output_dtype)) % CONVERT_LANES;
        done = count - (count - head) % CONVERT_LANES;
        convert_portable(out, in, 0, head, how);
        convert_avx2(out, in, head, done, how);
    }
#endif
    convert_portable(out, in, done, count, how);
}
