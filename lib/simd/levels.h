/* What the levels share: code that each compiles for its own CPU, and code for a run's ends. */
#pragma once

#include "lib/simd/simd.h"

#include <string.h>

/* NULL if this CPU lacks the level. */
const simd_ops *simd_avx2(void);
const simd_ops *simd_avx512(void);

void convert_portable(uint8_t *out, const uint8_t *in, size_t count, const conversion *rule);

/* The same for elements [begin, end) of the run. */
void convert_range(uint8_t *out, const uint8_t *in, size_t begin, size_t end,
                   const conversion *rule);

/* (phase + step) % period, for both below the period. */
SPECIALISED size_t advance(size_t phase, size_t step, size_t period)
{
    return phase + step < period ? phase + step : phase + step - period;
}

static inline uint64_t load_word(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

SPECIALISED size_t count_bits(const uint8_t *bitmap, size_t bytes)
{
    size_t count = 0;
    for (size_t at = 0; at < bytes; at += 8)
        count += (size_t)__builtin_popcountll(load_word(bitmap + at));
    return count;
}

SPECIALISED uint16_t value_at(const uint8_t *values, size_t index, size_t size)
{
    uint16_t value = values[index * size];
    if (size == 2)
        memcpy(&value, values + index * size, size);
    return value;
}

SPECIALISED void set_value(uint8_t *values, size_t index, size_t size, uint16_t value)
{
    if (size == 1)
        values[index] = (uint8_t)value;
    else
        memcpy(values + index * size, &value, size);
}

/* The division is in floats, which compilers vectorise. The half keeps it clear of a wrong side. */
SPECIALISED void coarsen_sized(uint8_t *values, size_t bytes, size_t size, uint32_t max_error)
{
    int32_t step = 2 * (int32_t)max_error + 1;
    int32_t largest = size == 1 ? UINT8_MAX : UINT16_MAX;
    float inverse = 1.0F / (float)step;
    float offset = (float)max_error + 0.5F;
    for (size_t i = 0; i < bytes / size; i++) {
        int32_t nearest = (int32_t)(((float)value_at(values, i, size) + offset) * inverse) * step;
        set_value(values, i, size, (uint16_t)(nearest < largest ? nearest : largest));
    }
}

SPECIALISED void coarsen(uint8_t *values, size_t bytes, size_t size, uint32_t max_error)
{
    if (size == 1)
        coarsen_sized(values, bytes, 1, max_error);
    else
        coarsen_sized(values, bytes, 2, max_error);
}

SPECIALISED void split(uint8_t *restrict out, const uint8_t *restrict in, size_t rows,
                       size_t columns, size_t item)
{
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++)
            memcpy(out + (column * rows + row) * item, in + (row * columns + column) * item, item);
    }
}

SPECIALISED void merge(uint8_t *restrict out, const uint8_t *restrict in, size_t rows,
                       size_t columns, size_t item)
{
    for (size_t column = 0; column < columns; column++) {
        for (size_t row = 0; row < rows; row++)
            memcpy(out + (column * rows + row) * item, in + (row * columns + column) * item, item);
    }
}

SPECIALISED void transpose_items(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                                 size_t item)
{
    if (columns == 3)
        split(out, in, rows, 3, item);
    else if (columns == 4)
        split(out, in, rows, 4, item);
    else if (rows == 2)
        merge(out, in, 2, columns, item);
    else if (rows == 3)
        merge(out, in, 3, columns, item);
    else if (rows == 4)
        merge(out, in, 4, columns, item);
    else if (rows < columns)
        split(out, in, rows, columns, item);
    else
        merge(out, in, rows, columns, item);
}

SPECIALISED void transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                           size_t item)
{
    if (item == 1)
        transpose_items(out, in, rows, columns, 1);
    else if (item == 2)
        transpose_items(out, in, rows, columns, 2);
    else if (item == 3)
        transpose_items(out, in, rows, columns, 3);
    else if (item == 4)
        transpose_items(out, in, rows, columns, 4);
    else
        split(out, in, rows, columns, item);
}
