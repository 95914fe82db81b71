/* As vector_loops.h, for the packed codec. NARROWER is the table that takes what is too short. */
#pragma once

#include "lib/simd/packing_loops.h"
#include "lib/simd/vector_values.h"

/* The file that includes this one defines these. */
TARGET SPECIALISED void put_residuals(residuals out, size_t at, vector values, size_t size);
TARGET SPECIALISED vector load_residuals(residuals in, size_t at, size_t size);

TARGET SPECIALISED vector zigzag_wide(vector values)
{
    return V(add_epi16)(values, values) ^ V(srai_epi16)(values, 15);
}

TARGET SPECIALISED vector unzigzag_wide(vector low, vector high)
{
    vector zigzag = low | V(slli_epi16)(high, 8);
    return V(srli_epi16)(zigzag, 1) ^ V(srai_epi16)(V(slli_epi16)(zigzag, 15), 15);
}

/* The vector after the one at `at`, of `count` in all. The last overlaps the one before it. */
static inline size_t next_vector(size_t at, size_t lanes, size_t count)
{
    return at + 2 * lanes > count && at + lanes < count ? count - lanes : at + lanes;
}

TARGET SPECIALISED vector own_parts(plane_view plane, size_t index)
{
    vector values = load_vector(plane.values + index * plane.size);
    return plane.mode & MODE_PLANE
               ? minus(values, load_vector(plane.previous + index * plane.size), plane.size)
               : values;
}

TARGET SPECIALISED vector less_up(plane_view plane, size_t index)
{
    vector own = own_parts(plane, index);
    return plane.mode & MODE_UP ? minus(own, own_parts(plane, index - plane.width), plane.size)
                                : own;
}

TARGET SPECIALISED void predict_vector(plane_view plane, residuals out, size_t begin, size_t index)
{
    vector rest = less_up(plane, index);
    if (plane.mode & MODE_LEFT)
        rest = minus(rest, less_up(plane, index - 1), plane.size);
    put_residuals(out, index - begin, rest, plane.size);
}

/* Those between the first vector and the last begin at multiples of their length. */
TARGET SPECIALISED void predict_inside_vectors(plane_view plane, residuals out, size_t begin,
                                               size_t end)
{
    size_t lanes = VECTOR / plane.size;
    predict_vector(plane, out, begin, begin);
    if (end - begin == lanes)
        return;
    for (size_t index = (begin / lanes + 1) * lanes; index + lanes < end; index += lanes)
        predict_vector(plane, out, begin, index);
    predict_vector(plane, out, begin, end - lanes);
}

TARGET static void predict_vectors(residuals out, const plane_view *plane, size_t begin, size_t end)
{
    if ((end - begin) * plane->size < VECTOR)
        NARROWER.predict(out, plane, begin, end);
    else
        WITH_CONSTANTS(predict_inside_vectors, plane, out, begin, end);
}

TARGET SPECIALISED void restore_run(plane_view plane, residuals in, size_t begin, size_t end)
{
    size_t size = plane.size;
    uint16_t sum = sum_before(&plane, begin);
    vector carry = size == 1 ? V(set1_epi8)((char)sum) : V(set1_epi16)((short)sum);
#pragma GCC unroll 2
    for (size_t index = begin; index < end; index += VECTOR / size) {
        vector values = load_residuals(in, index - begin, size);
        if (plane.mode & MODE_LEFT)
            values = running_sums(values, &carry, size);
        if (plane.mode & MODE_PLANE)
            values = plus(values, load_vector(plane.previous + index * size), size);
        if (plane.mode & MODE_UP)
            values = plus(values, own_parts(plane, index - plane.width), size);
        put_vector(plane.values + index * size, values);
    }
}

TARGET static void restore_vectors(const plane_view *plane, residuals in, size_t begin, size_t end)
{
    if (plane->mode & MODE_UP && plane->width * plane->size < VECTOR)
        NARROWER.restore(plane, in, begin, end);
    else
        WITH_CONSTANTS(restore_run, plane, in, begin, end);
}

TARGET static inline vector bit_lengths(vector bytes)
{
    vector of_low = in_each_16(_mm_setr_epi8(0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4));
    vector of_high = in_each_16(_mm_setr_epi8(0, 5, 6, 6, 7, 7, 7, 7, 8, 8, 8, 8, 8, 8, 8, 8));
    vector high = V(srli_epi16)(bytes, 4) & V(set1_epi8)(15);
    return V(max_epu8)(V(shuffle_epi8)(of_low, bytes), V(shuffle_epi8)(of_high, high));
}

TARGET static inline vector sums_of_8(vector bytes)
{
    return V(sad_epu8)(bytes, (vector){0});
}

TARGET static inline vector at_most(vector bytes, uint8_t limit)
{
    return V(min_epu8)(bytes, V(set1_epi8)((char)limit));
}

TARGET static size_t weigh_vectors(const uint8_t *bytes, size_t count)
{
    vector sums = {0};
    for (size_t at = 0; at < count; at += VECTOR) {
        vector some = load_vector(bytes + at);
        sums += sums_of_8(V(add_epi8)(bit_lengths(some), at_most(some, 1)));
    }
    return total(sums);
}

TARGET static byte_tally tally_vectors(const uint8_t *bytes, size_t count, uint8_t limit)
{
    typedef int8_t signed_bytes __attribute__((vector_size(VECTOR)));
    vector sums = {0};
    vector above = {0};
    for (size_t at = 0; at < count; at += VECTOR) {
        vector some = load_vector(bytes + at);
        if (__builtin_expect(count - at < VECTOR, 0))
            some &= (vector)((signed_bytes)byte_numbers() < (int8_t)(count - at));
        sums += sums_of_8(some);
        above += sums_of_8(at_most(V(subs_epu8)(some, V(set1_epi8)((char)limit)), 1));
    }
    return (byte_tally){total(sums), total(above)};
}

TARGET static size_t distance_vectors(const uint8_t *const *a, const uint8_t *const *b, size_t runs)
{
    vector sums = {0};
    for (size_t i = 0; i < runs; i++) {
        for (size_t at = 0; at < SAMPLE_RUN; at += VECTOR) {
            vector one = load_vector(a[i] + at);
            vector other = load_vector(b[i] + at);
            sums +=
                sums_of_8(at_most(V(subs_epu8)(one, other) | V(subs_epu8)(other, one), FAR_OFF));
        }
    }
    return total(sums);
}

/* Each group's bits end up at the bottom of its word. `gaps` has 8 less its width. */
TARGET static inline vector close_gaps(vector bits, vector gaps)
{
    for (size_t level = 3; level--; gaps += gaps) {
        vector low = in_each_8(low_halves[level]);
        bits = (bits & low) | V(srlv_epi64)(bits & ~low, gaps);
    }
    return bits;
}

TARGET SPECIALISED vector key_at(key_rule rule, size_t at)
{
    return rule.key ? load_vector(rule.key + at) : (vector){0};
}

TARGET SPECIALISED void combine_vectors(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                                        key_rule rule, bool adds)
{
    bool streams = rule.bypass_cache && ((uintptr_t)out | bytes) % VECTOR == 0;
    for (size_t at = 0; at < bytes; at = next_vector(at, VECTOR, bytes)) {
        vector some = load_vector(in + at);
        put_output(out + at,
                   adds ? plus(times(some, rule.factor, size), key_at(rule, at), size)
                        : times(minus(some, key_at(rule, at), size), rule.factor, size),
                   streams);
    }
}

TARGET SPECIALISED void combine_sized(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                                      const key_rule *rule, bool adds)
{
    if (bytes < VECTOR)
        (adds ? NARROWER.add : NARROWER.subtract)(out, in, bytes, size, rule);
    else if (size == 1)
        combine_vectors(out, in, bytes, 1, *rule, adds);
    else
        combine_vectors(out, in, bytes, 2, *rule, adds);
}

TARGET static void subtract_vectors(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                                    const key_rule *rule)
{
    combine_sized(out, in, bytes, size, rule, false);
}

TARGET static void add_vectors(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                               const key_rule *rule)
{
    combine_sized(out, in, bytes, size, rule, true);
}

TARGET static void subtract_rgb_vectors(uint8_t *planes, size_t stride, const uint8_t *in,
                                        size_t pixels, const key_rule *how)
{
    key_rule rule = *how;
    for (size_t at = 0; at < pixels; at = next_vector(at, VECTOR, pixels)) {
        vector three[3];
        for (size_t i = 0; i < 3; i++)
            three[i] =
                minus(load_vector(in + 3 * at + i * VECTOR), key_at(rule, 3 * at + i * VECTOR), 1);
        deinterleave(three);
        for (size_t c = 0; c < 3; c++)
            put_vector(planes + c * stride + at, times(three[c], rule.factor, 1));
    }
}

TARGET static void add_rgb_vectors(uint8_t *out, const uint8_t *planes, size_t stride,
                                   size_t pixels, const key_rule *how)
{
    key_rule rule = *how;
    bool streams = rule.bypass_cache && ((uintptr_t)out | pixels) % VECTOR == 0;
    for (size_t at = 0; at < pixels; at = next_vector(at, VECTOR, pixels)) {
        vector three[3];
        for (size_t c = 0; c < 3; c++)
            three[c] = times(load_vector(planes + c * stride + at), rule.factor, 1);
        interleave(three);
        for (size_t i = 0; i < 3; i++)
            put_output(out + 3 * at + i * VECTOR,
                       plus(three[i], key_at(rule, 3 * at + i * VECTOR), 1), streams);
    }
}

/* The members of a packing_ops that this file fills. */
#define PACKING_VECTORS                                                                            \
    .predict = predict_vectors, .restore = restore_vectors, .weigh = weigh_vectors,                \
    .tally = tally_vectors, .distance = distance_vectors, .subtract = subtract_vectors,            \
    .add = add_vectors, .subtract_rgb = subtract_rgb_vectors, .add_rgb = add_rgb_vectors
