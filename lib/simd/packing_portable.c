#include "lib/simd/packing_loops.h"

SPECIALISED void set_residual(uint8_t *low, uint8_t *high, size_t at, size_t size, uint16_t value)
{
    if (size == 1) {
        low[at] = (uint8_t)((uint8_t)(value + value) ^ ((int8_t)value < 0 ? UINT8_MAX : 0));
        return;
    }
    uint16_t zigzag = (uint16_t)((uint16_t)(value + value) ^ ((int16_t)value < 0 ? UINT16_MAX : 0));
    low[at] = (uint8_t)zigzag;
    high[at] = (uint8_t)(zigzag >> 8);
}

SPECIALISED void predict_run(uint8_t *restrict low, uint8_t *restrict high, plane_view plane,
                             size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++) {
        uint16_t rest = own_part(&plane, i);
        rest -= plane.mode & MODE_UP ? own_part(&plane, i - plane.width) : 0;
        rest -= plane.mode & MODE_LEFT ? sum_before(&plane, i) : 0;
        set_residual(low, high, i - begin, plane.size, rest);
    }
}

SPECIALISED void predict_into(plane_view plane, residuals out, size_t begin, size_t end)
{
    predict_run(out.bytes[0], out.bytes[1], plane, begin, end);
}

static void predict(residuals out, const plane_view *plane, size_t begin, size_t end)
{
    WITH_CONSTANTS(predict_into, plane, out, begin, end);
}

static residuals skipping(residuals of, size_t count)
{
    return (residuals){{of.bytes[0] + count, of.bytes[1] + count}};
}

void predict_near_start(const packing_ops *ops, residuals out, const plane_view *plane,
                        size_t begin, size_t end)
{
    size_t at = begin;
    if (at == 0 && at < end)
        set_residual(out.bytes[0], out.bytes[1], at++, plane->size, own_part(plane, 0));
    if (at < plane->width && at < end) {
        plane_view first_row = with_constants(plane, plane->size, plane->mode & ~(unsigned)MODE_UP);
        size_t row_end = end < plane->width ? end : plane->width;
        ops->predict(skipping(out, at - begin), &first_row, at, row_end);
        at = row_end;
    }
    if (at == plane->width && at < end) {
        uint16_t rest = own_part(plane, at);
        rest -= plane->mode & MODE_UP ? own_part(plane, 0) : 0;
        rest -= plane->mode & MODE_LEFT ? own_part(plane, at - 1) : 0;
        set_residual(out.bytes[0], out.bytes[1], at++ - begin, plane->size, rest);
    }
    if (at < end)
        ops->predict(skipping(out, at - begin), plane, at, end);
}

/* Row by row, so that the compiler sees that no value needs one from the same vector. */
SPECIALISED void restore_rows(plane_view plane, residuals in, size_t begin, size_t end)
{
    uint16_t sum = sum_before(&plane, begin);
    for (size_t row = begin; row < end; row += plane.width) {
        size_t row_end = end - row < plane.width ? end : row + plane.width;
        for (size_t i = row; i < row_end; i++) {
            uint16_t zigzag = (uint16_t)(in.bytes[0][i - begin] |
                                         (plane.size == 2 ? in.bytes[1][i - begin] << 8 : 0));
            uint16_t value = (uint16_t)(zigzag >> 1 ^ -(zigzag & 1));
            if (plane.mode & MODE_LEFT)
                value = sum += value;
            if (plane.mode & MODE_UP)
                value += own_part(&plane, i - plane.width);
            if (plane.mode & MODE_PLANE)
                value += value_at(plane.previous, i, plane.size);
            set_value(plane.values, i, plane.size, value);
        }
    }
}

static void restore(const plane_view *plane, residuals in, size_t begin, size_t end)
{
    WITH_CONSTANTS(restore_rows, plane, in, begin, end);
}

static size_t weigh(const uint8_t *bytes, size_t count)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t weight = bytes[i] != 0;
        for (unsigned bit = 0; bit < 8; bit++)
            weight += bytes[i] >= 1U << bit;
        sum += weight;
    }
    return sum;
}

static byte_tally tally(const uint8_t *bytes, size_t count, uint8_t limit)
{
    uint32_t sum = 0;
    uint32_t above = 0;
    for (size_t i = 0; i < count; i++) {
        sum += bytes[i];
        above += bytes[i] > limit;
    }
    return (byte_tally){sum, above};
}

static size_t distance(const uint8_t *const *a, const uint8_t *const *b, size_t runs)
{
    size_t all = 0;
    for (size_t run = 0; run < runs; run++) {
        uint16_t sum = 0;
        for (size_t i = 0; i < SAMPLE_RUN; i++) {
            uint8_t one = a[run][i];
            uint8_t other = b[run][i];
            uint8_t apart = (uint8_t)((one > other ? one : other) - (one < other ? one : other));
            sum += apart < FAR_OFF ? apart : FAR_OFF;
        }
        all += sum;
    }
    return all;
}

static size_t squeeze(uint8_t *out, uint8_t *mask, const uint8_t *in, size_t mask_bytes,
                      uint8_t bias)
{
    size_t count = 0;
    for (size_t i = 0; i < mask_bytes; i++, in += 8) {
        unsigned kept = 0;
        for (unsigned bit = 0; bit < 8; bit++) {
            unsigned keeps = in[bit] != 0;
            out[count] = (uint8_t)(in[bit] - bias);
            count += keeps;
            kept |= keeps << bit;
        }
        mask[i] = (uint8_t)kept;
    }
    return count;
}

static void spread(uint8_t *out, const uint8_t *mask, const uint8_t *in, size_t mask_bytes)
{
    memset(out, 0, 8 * mask_bytes);
    for (size_t i = 0; i < mask_bytes; i += 8) {
        uint64_t kept = 0;
        if (i + 8 <= mask_bytes)
            kept = load_word(mask + i);
        else
            memcpy(&kept, mask + i, mask_bytes - i);
        for (; kept; kept &= kept - 1)
            out[8 * i + (size_t)__builtin_ctzll(kept)] = *in++;
    }
}

static void measure(uint8_t *widths, const uint8_t *in, size_t groups)
{
    for (size_t i = 0; i < groups; i++) {
        uint64_t bits = load_word(in + 8 * i);
        bits |= bits >> 32;
        bits |= bits >> 16;
        bits |= bits >> 8;
        widths[i] = (uint8_t)(31 - __builtin_clz((uint8_t)bits * 2U + 1));
    }
}

static uint8_t *pack(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups)
{
    for (size_t i = 0; i < groups; out += widths[i++]) {
        uint64_t bits = load_word(in + 8 * i);
        for (unsigned level = 3, gap = 8U - widths[i]; level--; gap *= 2)
            bits = (bits & low_halves[level]) | (bits & ~low_halves[level]) >> gap;
        memcpy(out, &bits, sizeof bits);
    }
    return out;
}

static const uint8_t *unpack(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups,
                             uint8_t bias)
{
    for (size_t i = 0; i < groups; in += widths[i++]) {
        uint64_t bits = load_word(in);
        for (unsigned level = 0, gap = 4 * (8U - widths[i]); level < 3; level++, gap /= 2)
            bits = (bits & low_halves[level]) | (bits << gap & ~low_halves[level]);
        bits &= EACH_BYTE * ((1U << widths[i]) - 1);
        memcpy(out + 8 * i, &bits, sizeof bits);
    }
    for (size_t i = 0; bias && i < 8 * groups; i++)
        out[i] += bias;
    return in;
}

SPECIALISED void combine_run(uint8_t *restrict out, const uint8_t *in, const uint8_t *key,
                             size_t count, size_t size, uint16_t factor, bool adds)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t value = value_at(in, i, size);
        uint16_t base = key ? value_at(key, i, size) : 0;
        value = adds ? value : (uint16_t)(value - base);
        set_value(out, i, size, (uint16_t)((uint32_t)value * factor + (adds ? base : 0)));
    }
}

SPECIALISED void combine(uint8_t *out, const uint8_t *in, const uint8_t *key, size_t bytes,
                         size_t size, uint16_t factor, bool adds)
{
    if (size == 1 && key && factor == 1)
        combine_run(out, in, key, bytes, 1, 1, adds);
    else if (size == 1 && key)
        combine_run(out, in, key, bytes, 1, factor, adds);
    else if (size == 1)
        combine_run(out, in, NULL, bytes, 1, factor, adds);
    else if (key)
        combine_run(out, in, key, bytes / 2, 2, factor, adds);
    else
        combine_run(out, in, NULL, bytes / 2, 2, factor, adds);
}

static void subtract(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                     const key_rule *rule)
{
    combine(out, in, rule->key, bytes, size, rule->factor, false);
}

static void add(uint8_t *out, const uint8_t *in, size_t bytes, size_t size, const key_rule *rule)
{
    combine(out, in, rule->key, bytes, size, rule->factor, true);
}

const packing_ops packing_portable = {.predict = predict,
                                      .restore = restore,
                                      .weigh = weigh,
                                      .tally = tally,
                                      .distance = distance,
                                      .squeeze = squeeze,
                                      .spread = spread,
                                      .measure = measure,
                                      .pack = pack,
                                      .unpack = unpack,
                                      .subtract = subtract,
                                      .add = add};
