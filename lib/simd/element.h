/* Converting one element to a float, written once for the host and for the CUDA kernel. */
#pragma once

#include <pixring.h>

#if defined(__CUDACC__) || defined(__CUDA__)
#define SHARED_INLINE static inline __attribute__((device, always_inline))
#else
#define SHARED_INLINE static inline __attribute__((always_inline))
#endif

/* CPUs and GPUs treat a NaN's sign and payload differently, so every NaN becomes this one. */
#define QUIET_NAN 0x7FC00000U

/* x * (1 / 255.0f) is wrong for 126 bytes, but 3x * (1 / 765.0f) equals x / 255.0f for all. */
#define UNIT_FACTOR 3
#define UNIT_SCALE (1.0F / 765.0F)

typedef union float_bits {
    uint32_t bits;
    float value;
} float_bits;

SHARED_INLINE float float_from_bits(uint32_t bits)
{
    float_bits both;
    both.bits = bits;
    return both.value;
}

SHARED_INLINE uint32_t bits_from_float(float value)
{
    float_bits both;
    both.value = value;
    return both.bits;
}

SHARED_INLINE float float_from_half(uint32_t half)
{
    uint32_t sign = (half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude < 0x400U)
        return float_from_bits(sign | bits_from_float((float)magnitude * (1.0F / 16777216.0F)));
    uint32_t rebias = magnitude < 0x7C00U ? 112U << 23 : 224U << 23;
    return float_from_bits(sign | ((magnitude << 13) + rebias));
}

/* Drop the low `count` bits, rounding to the nearest even. */
SHARED_INLINE uint32_t round_off(uint32_t bits, uint32_t count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

SHARED_INLINE uint32_t half_from_float(uint32_t bits)
{
    uint32_t sign = bits >> 16 & 0x8000U;
    uint32_t magnitude = bits & 0x7FFFFFFFU;
    /* Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding. */
    uint32_t subnormal = bits_from_float(float_from_bits(magnitude) + 0.5F) - (126U << 23);
    uint32_t half = magnitude < 113U << 23 ? subnormal : round_off(magnitude - (112U << 23), 13);
    half = magnitude >= 143U << 23 ? 0x7C00U : half;
    return sign | (magnitude > 0x7F800000U ? 0x7E00U : half);
}

/* `bits` holds the element in its low bytes. The rest is ignored. */
SHARED_INLINE float element_value(uint64_t bits, uint32_t dtype)
{
    union {
        uint64_t bits;
        double value;
    } wide;
    if (dtype == PXR_UINT8)
        return (float)(UNIT_FACTOR * (uint8_t)bits) * UNIT_SCALE;
    switch (dtype) {
    case PXR_BOOL:
        return (uint8_t)bits ? 1.0F : 0.0F;
    case PXR_INT8:
        return (float)(int8_t)bits;
    case PXR_UINT16:
        return (float)(uint16_t)bits;
    case PXR_INT16:
        return (float)(int16_t)bits;
    case PXR_UINT32:
        return (float)(uint32_t)bits;
    case PXR_INT32:
        return (float)(int32_t)bits;
    case PXR_UINT64:
        return (float)bits;
    case PXR_INT64:
        return (float)(int64_t)bits;
    case PXR_FLOAT16:
        return float_from_half((uint16_t)bits);
    case PXR_FLOAT64:
        wide.bits = bits;
        return (float)wide.value;
    default:
        return float_from_bits((uint32_t)bits);
    }
}

/* The bits of `value` as a float32, float16 or bfloat16. */
SHARED_INLINE uint32_t element_bits(float value, uint32_t dtype)
{
    uint32_t bits = bits_from_float(value);
    bits = (bits & 0x7FFFFFFFU) > 0x7F800000U ? QUIET_NAN : bits;
    if (dtype == PXR_FLOAT32)
        return bits;
    return dtype == PXR_FLOAT16 ? half_from_float(bits) : round_off(bits, 16);
}
