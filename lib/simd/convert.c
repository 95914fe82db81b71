/* The portable conversion to floats. */
#include "lib/simd/element.h"
#include "lib/simd/levels.h"

/* It works through a buffer of this many floats, in loops that vectorise. */
#define BLOCK 512
#define TABLE_ABOVE 1024

SPECIALISED void load_as(float *values, const uint8_t *in, size_t count, uint32_t dtype,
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

static void normalize_lanes(float *restrict values, const float *restrict mean,
                            const float *restrict std, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - mean[i]) / std[i];
}

static void normalize_block(float *values, size_t count, size_t first, const conversion *rule)
{
    size_t phase = first % rule->period;
    size_t step = CONVERT_LANES % rule->period;
    for (size_t i = 0; i < count; i += CONVERT_LANES, phase = advance(phase, step, rule->period))
        normalize_lanes(values + i, rule->mean + phase, rule->std + phase,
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

void convert_range(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                   const conversion *rule)
{
    for (size_t at = begin; at < end; at += BLOCK) {
        float values[BLOCK];
        size_t size = pxr_dtype_size(rule->source_dtype);
        size_t count = end - at < BLOCK ? end - at : BLOCK;
        load_block(values, in + at * size, count, rule->source_dtype, size);
        if (rule->mean)
            normalize_block(values, count, at, rule);
        store_block(out + at * pxr_dtype_size(rule->output_dtype), values, count,
                    rule->output_dtype);
    }
}

/* For a long run of bytes with one mean and std: convert each of the 256 values once. */
static void convert_by_table(void *out, const uint8_t *in, size_t count, const conversion *rule)
{
    uint8_t bytes[256];
    union {
        uint32_t wide[256];
        uint16_t narrow[256];
    } table;
    for (size_t i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    convert_range((uint8_t *)&table, bytes, 0, 256, rule);
    if (rule->output_dtype == PXR_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)out)[i] = table.wide[in[i]];
    } else {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)out)[i] = table.narrow[in[i]];
    }
}

void convert_portable(uint8_t *out, const uint8_t *in, size_t count, const conversion *rule)
{
    if (rule->source_dtype == PXR_UINT8 && count >= TABLE_ABOVE &&
        (rule->mean ? rule->period == 1 : rule->output_dtype != PXR_FLOAT32))
        convert_by_table(out, in, count, rule);
    else
        convert_range(out, in, 0, count, rule);
}
