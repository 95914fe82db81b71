/* How to call each routine. Every array is exactly as long as the routine's header promises. */
#include "tests/simd/trial.h"

#include "lib/util.h"

#include <pixring.h>
#include <string.h>

static void count_bits(trial *it)
{
    const uint8_t *bitmap = array(it, it->count / 8 * 8);
    TIMED(it, it->digest = it->level->count_bits(bitmap, it->count / 8 * 8));
}

static void diff(trial *it)
{
    size_t bytes = 8 * it->count;
    uint8_t *in = array(it, bytes);
    const uint8_t *base = memcpy(array(it, bytes + PACKING_SLACK), in, bytes);
    for (size_t changes = draw(it, 2 * it->count); changes; changes--)
        in[draw(it, bytes)]++;
    uint8_t *bitmap = small_array(it, (it->count + 7) / 8, 0);
    uint8_t *words = array(it, bytes + PACKING_SLACK);
    uint8_t *end;
    TIMED(it, end = it->level->diff(bitmap, words, in, base, it->count));
    record(it, bitmap, (it->count + 7) / 8);
    record(it, words, (size_t)(end - words));
}

static void patch_with(trial *it, simd_patch *routine_of_level)
{
    size_t bytes = it->count * (draw(it, 2) ? 16 : 3);
    size_t bitmap_bytes = round_up((bytes + 63) / 64, 8);
    uint8_t *out = array(it, bytes);
    const uint8_t *base = array(it, bytes + PACKING_SLACK);
    uint8_t *delta = small_array(it, bitmap_bytes + bytes + PACKING_SLACK, 8);
    for (size_t word = (bytes + 7) / 8; word < 8 * bitmap_bytes; word++)
        delta[word / 8] &= (uint8_t) ~(1U << word % 8);
    const uint8_t *bitmap = draw(it, 8) ? delta : NULL;
    TIMED(it, routine_of_level(out, base, bitmap, delta + bitmap_bytes, bytes));
    record(it, out, bytes);
}

static void patch(trial *it)
{
    patch_with(it, it->level->patch);
}

static void patch_past_cache(trial *it)
{
    patch_with(it, it->level->patch_past_cache ? it->level->patch_past_cache : it->level->patch);
}

static void transpose(trial *it)
{
    size_t few = 1 + draw(it, 5);
    size_t item = 1 + draw(it, 5);
    bool splits = draw(it, 2);
    uint8_t *out = array(it, it->count * few * item);
    const uint8_t *in = array(it, it->count * few * item);
    TIMED(it,
          it->level->transpose(out, in, splits ? it->count : few, splits ? few : it->count, item));
    record(it, out, it->count * few * item);
}

static void convert(trial *it)
{
    float tables[2][3 + CONVERT_LANES];
    conversion rule = {.period = 1 + draw(it, 3), .std = tables[1]};
    rule.source_dtype = draw(it, 2) ? PXR_UINT8 : PXR_FLOAT32;
    rule.output_dtype = (uint32_t[]){PXR_FLOAT32, PXR_FLOAT16, PXR_BFLOAT16}[draw(it, 3)];
    rule.mean = draw(it, 2) ? tables[0] : NULL;
    rule.bypass_cache = !draw(it, 4);
    for (size_t i = 0; i < 3 + CONVERT_LANES; i++)
        tables[0][i] = tables[1][i] = 0.3F + (float)(i % rule.period);
    uint8_t *out = array(it, it->count * pxr_dtype_size(rule.output_dtype));
    const uint8_t *in = array(it, it->count * pxr_dtype_size(rule.source_dtype));
    TIMED(it, it->level->convert(out, in, it->count, &rule));
    record(it, out, it->count * pxr_dtype_size(rule.output_dtype));
}

static void coarsen(trial *it)
{
    size_t size = 1 + draw(it, 2);
    uint32_t max_error = (uint32_t)draw(it, 128);
    uint8_t *values = array(it, it->count * size);
    TIMED(it, it->level->coarsen(values, it->count * size, size, max_error));
    record(it, values, it->count * size);
}

/* With a row and a value before the `count` that are worked on. */
static plane_view random_plane(trial *it, size_t count)
{
    plane_view plane = {.width = 1 + draw(it, 200)};
    plane.size = 1 + draw(it, 2);
    plane.mode = (unsigned)draw(it, PACKED_MODES);
    plane.count = plane.width + 1 + count;
    plane.values = array(it, plane.count * plane.size);
    plane.previous = array(it, plane.count * plane.size);
    return plane;
}

static void predict(trial *it)
{
    plane_view plane = random_plane(it, it->count);
    size_t begin = draw(it, 2) ? draw(it, plane.width + 2) : 0;
    uint8_t *low = array(it, plane.count - begin);
    uint8_t *high = array(it, plane.count - begin);
    TIMED(it,
          predict_plane(it->level->packing, (residuals){{low, high}}, &plane, begin, plane.count));
    record(it, low, plane.count - begin);
    record(it, high, plane.count - begin);
}

static void restore(trial *it)
{
    size_t count = round_up(it->count, 64);
    plane_view plane = random_plane(it, count);
    uint8_t *low = array(it, count);
    residuals in = {{low, array(it, count)}};
    TIMED(it, it->level->packing->restore(&plane, in, plane.width + 1, plane.count));
    record(it, plane.values, plane.count * plane.size);
}

static void weigh(trial *it)
{
    const uint8_t *bytes = small_array(it, round_up(it->count, 64), draw(it, 9));
    TIMED(it, it->digest = it->level->packing->weigh(bytes, round_up(it->count, 64)));
}

static void tally(trial *it)
{
    const uint8_t *bytes = small_array(it, it->count + PACKING_SLACK, draw(it, 9));
    uint8_t limit = (uint8_t)draw(it, 9);
    byte_tally found;
    TIMED(it, found = it->level->packing->tally(bytes, it->count, limit));
    record(it, &found, sizeof found);
}

static void distance(trial *it)
{
    const uint8_t *runs[2][2];
    for (size_t i = 0; i < 4; i++)
        runs[i / 2][i % 2] = small_array(it, SAMPLE_RUN, draw(it, 9));
    TIMED(it, it->digest = it->level->packing->distance(runs[0], runs[1], 2));
}

static void squeeze(trial *it)
{
    const uint8_t *in = small_array(it, 8 * it->count + PACKING_SLACK, draw(it, 9));
    uint8_t *out = array(it, 8 * it->count + PACKING_SLACK);
    uint8_t *mask = array(it, it->count);
    size_t kept;
    TIMED(it, kept = it->level->packing->squeeze(out, mask, in, it->count, it->count % 2));
    record(it, out, kept);
    record(it, mask, it->count);
}

static void spread(trial *it)
{
    const uint8_t *mask = small_array(it, it->count + PACKING_SLACK, 8);
    size_t kept = 0;
    for (size_t i = 0; i < it->count; i++)
        kept += (size_t)__builtin_popcount(mask[i]);
    const uint8_t *in = array(it, kept + PACKING_SLACK);
    uint8_t *out = array(it, 8 * it->count + PACKING_SLACK);
    TIMED(it, it->level->packing->spread(out, mask, in, it->count));
    record(it, out, 8 * it->count);
}

static void measure(trial *it)
{
    const uint8_t *in = small_array(it, 8 * it->count + PACKING_SLACK, draw(it, 9));
    uint8_t *widths = array(it, it->count + PACKING_SLACK);
    TIMED(it, it->level->packing->measure(widths, in, it->count));
    record(it, widths, it->count);
}

/* Returns the widths of that many groups, and sets `*packed` to room for their bytes. */
static const uint8_t *random_groups(trial *it, size_t groups, uint8_t **packed)
{
    uint8_t *widths = array(it, groups + PACKING_SLACK);
    for (size_t i = 0; i < groups; i++)
        widths[i] %= 9;
    *packed = array(it, packing_portable.tally(widths, groups, 0).sum + PACKING_SLACK);
    return widths;
}

static void pack(trial *it)
{
    uint8_t *out;
    const uint8_t *widths = random_groups(it, it->count, &out);
    uint8_t *in = array(it, 8 * it->count + PACKING_SLACK);
    for (size_t i = 0; i < 8 * it->count; i++)
        in[i] >>= 8 - widths[i / 8];
    uint8_t *end;
    TIMED(it, end = it->level->packing->pack(out, in, widths, it->count));
    record(it, out, (size_t)(end - out));
}

static void unpack(trial *it)
{
    size_t groups = round_up(it->count, 8);
    uint8_t *in;
    const uint8_t *widths = random_groups(it, groups, &in);
    uint8_t *out = array(it, 8 * groups + PACKING_SLACK);
    uint8_t bias = (uint8_t)draw(it, 9);
    TIMED(it,
          it->digest = (size_t)(it->level->packing->unpack(out, in, widths, groups, bias) - in));
    record(it, out, 8 * groups);
}

static key_rule random_rule(trial *it, size_t bytes)
{
    key_rule rule = {.key = draw(it, 4) ? array(it, bytes) : NULL};
    rule.factor = draw(it, 2) ? 1 : (uint16_t)(2 * draw(it, 32768) + 1);
    rule.bypass_cache = !draw(it, 4);
    return rule;
}

static void combine(trial *it, bool adds)
{
    const packing_ops *ops = it->level->packing;
    size_t size = 1 + draw(it, 2);
    size_t bytes = it->count * size;
    key_rule rule = random_rule(it, bytes);
    const uint8_t *in = array(it, bytes);
    uint8_t *out = array(it, bytes);
    TIMED(it, (adds ? ops->add : ops->subtract)(out, in, bytes, size, &rule));
    record(it, out, bytes);
}

static void subtract(trial *it)
{
    combine(it, false);
}

static void add(trial *it)
{
    combine(it, true);
}

/* A level without the loops for three channels takes two steps, as the codec does. */
static void combine_rgb(trial *it, bool adds)
{
    const packing_ops *ops = it->level->packing;
    size_t pixels = RGB_LEAST + it->count;
    key_rule rule = random_rule(it, 3 * pixels);
    const uint8_t *in = array(it, 3 * pixels);
    uint8_t *between = array(it, 3 * pixels);
    uint8_t *out = array(it, 3 * pixels);
    if (ops->add_rgb && adds)
        TIMED(it, ops->add_rgb(out, in, pixels, pixels, &rule));
    else if (ops->add_rgb)
        TIMED(it, ops->subtract_rgb(out, pixels, in, pixels, &rule));
    else if (adds)
        TIMED(it, (it->level->transpose(between, in, 3, pixels, 1),
                   ops->add(out, between, 3 * pixels, 1, &rule)));
    else
        TIMED(it, (ops->subtract(between, in, 3 * pixels, 1, &rule),
                   it->level->transpose(out, between, pixels, 3, 1)));
    record(it, out, 3 * pixels);
}

static void subtract_rgb(trial *it)
{
    combine_rgb(it, false);
}

static void add_rgb(trial *it)
{
    combine_rgb(it, true);
}

const routine routines[] = {{"count_bits", count_bits},
                            {"diff", diff},
                            {"patch", patch},
                            {"patch_past_cache", patch_past_cache},
                            {"transpose", transpose},
                            {"convert", convert},
                            {"coarsen", coarsen},
                            {"predict", predict},
                            {"restore", restore},
                            {"weigh", weigh},
                            {"tally", tally},
                            {"distance", distance},
                            {"squeeze", squeeze},
                            {"spread", spread},
                            {"measure", measure},
                            {"pack", pack},
                            {"unpack", unpack},
                            {"subtract", subtract},
                            {"add", add},
                            {"subtract_rgb", subtract_rgb},
                            {"add_rgb", add_rgb},
                            {"restore_tiles", try_restore_tiles},
                            {"paint", try_paint},
                            {"analyse", try_analyse},
                            {"round", try_round},
                            {"weigh_tiles", try_weigh_tiles},
                            {"write_lines", try_write_lines},
                            {NULL, NULL}};
