/* Each choice is made from a sample of the frame, in integers, so that every CPU makes the same. */
#include "lib/codec/packed.h"

#include <string.h>

#define SAMPLE_RUNS 12

/* The key is looked for this many pixels around where it was last, along each axis. */
#define SEARCH_REACH 3

/* Only the strip in which a scrolled key starts again takes two passes to split. */
#define STRIP_PIXELS 1024

/*
 * With this many pixels, the draft that is likely to lose is split only where it is sampled. So are
 * both if there are bands, each of which is then split just before it is written.
 */
#define SAMPLED_FROM 4096

/* A frame with a key takes two decodes, so the key must save this share. */
#define KEY_MUST_SAVE 8

/* The encoder's scratch memory, which may hold anything. */
typedef struct packed_work {
    uint8_t *planes;
    uint8_t *frame;
    residuals rest;
    uint8_t *for_runs;
    uint8_t *modes;
    size_t first; /* the pixel at which the planes start */
} packed_work;

static size_t frame_room(const frame_planes *shape)
{
    return round_up(packed_frame_bytes(shape) + PACKING_SLACK, 64);
}

static size_t residual_room(const frame_planes *shape)
{
    return round_up(shape->pixels, RUN_UNIT) + PACKING_SLACK;
}

/* Each of two drafts has its own planes and modes. */
size_t packed_encoding_bytes(const frame_planes *shape)
{
    return 3 * frame_room(shape) + 2 * residual_room(shape) + run_room(residual_room(shape)) +
           2 * packed_planes(shape);
}

static packed_work work_of_draft(uint8_t *memory, const frame_planes *shape, size_t number)
{
    uint8_t *low = memory + 3 * frame_room(shape);
    uint8_t *for_runs = low + 2 * residual_room(shape);
    return (packed_work){memory + number * frame_room(shape),
                         memory + 2 * frame_room(shape),
                         {{low, low + residual_room(shape)}},
                         for_runs,
                         for_runs + run_room(residual_room(shape)) + number * packed_planes(shape),
                         0};
}

/* The first plane, of those that lie one after the other at `planes`, and the step to the next. */
static plane_view first_plane(const frame_planes *shape, uint8_t *planes)
{
    return (plane_view){planes, NULL, shape->pixels, shape->width, shape->size, 0};
}

static void next_plane(const frame_planes *shape, plane_view *plane)
{
    plane->previous = plane->values;
    plane->values += shape->pixels * plane->size;
}

size_t packed_room(const frame_planes *shape)
{
    return band_table_end(packed_bands(shape, shape->band_rows)) + packed_frame_bytes(shape) +
           shape->size * run_room(round_up(shape->pixels, RUN_UNIT));
}

/* Where sample `number` starts among `count` values. They are spread over rows and columns. */
static size_t sample_start(size_t count, size_t number)
{
    size_t share = (count - SAMPLE_RUN) / SAMPLE_RUNS;
    return number * share + share * (number * 5 % SAMPLE_RUNS + 1) / (SAMPLE_RUNS + 1);
}

static size_t key_distance(const packing_ops *ops, const frame_planes *shape,
                           const packed_source *from, const uint8_t *const *samples, size_t shift)
{
    size_t bytes = packed_frame_bytes(shape);
    const uint8_t *under[SAMPLE_RUNS];
    for (size_t i = 0; i < SAMPLE_RUNS; i++) {
        size_t at = (size_t)(samples[i] - from->frame) + shift * shape->size;
        under[i] = from->key + min_u64(at < bytes ? at : at - bytes, bytes - SAMPLE_RUN);
    }
    return ops->distance(samples, under, SAMPLE_RUNS);
}

/* How far the picture has scrolled since the key. */
static uint32_t find_shift(const packing_ops *ops, const frame_planes *shape,
                           const packed_source *from)
{
    const uint8_t *samples[SAMPLE_RUNS];
    for (size_t i = 0; i < SAMPLE_RUNS; i++)
        samples[i] = from->frame + sample_start(packed_frame_bytes(shape), i);
    size_t values = packed_values(shape);
    size_t strides[] = {shape->channels, (size_t)shape->channels * shape->width};
    size_t best = from->shift;
    size_t unmoved = key_distance(ops, shape, from, samples, 0);
    size_t least = best ? key_distance(ops, shape, from, samples, best) : unmoved;
    for (size_t axis = 0; axis < 2; axis++) {
        size_t first = best + SEARCH_REACH * (values - strides[axis]);
        for (size_t i = 0; i <= (size_t)2 * SEARCH_REACH; i++) {
            size_t shift = (first + i * strides[axis]) % values;
            size_t distance =
                i == SEARCH_REACH ? least : key_distance(ops, shape, from, samples, shift);
            if (distance < least) {
                least = distance;
                best = shift;
            }
        }
    }
    return least < unmoved - unmoved / 16 ? (uint32_t)best : 0;
}

/* The step is odd, so multiplying by this undoes it modulo 65,536. Each round doubles the bits. */
static uint16_t inverse_of(uint32_t step)
{
    uint32_t inverse = step;
    for (int round = 0; round < 3; round++)
        inverse *= 2 - step * inverse;
    return (uint16_t)inverse;
}

/* One lead's `pixels` from `begin` on. Only the loops for three channels take less than all. */
static void split_pixels(const simd_ops *simd, const frame_planes *shape, const scrolled_key *key,
                         const uint8_t *frame, packed_work work, size_t lead, size_t begin,
                         size_t pixels)
{
    const packing_ops *ops = simd->packing;
    size_t pixel_bytes = (size_t)shape->channels * shape->size;
    size_t bytes = pixels * pixel_bytes;
    size_t at = (lead * shape->pixels + begin) * pixel_bytes;
    uint8_t *planes = work.planes + lead * shape->pixels * pixel_bytes + begin - work.first;
    bool is_rgb = packed_is_rgb(simd, shape, pixels);
    key_rule rule;
    if (is_rgb && scrolled_part(key, at, bytes, &rule) == bytes) {
        ops->subtract_rgb(planes, shape->pixels, frame + at, pixels, &rule);
        return;
    }
    uint8_t *values = shape->channels > 1 ? work.frame : planes;
    for (size_t done = 0, part; done < bytes; done += part) {
        part = scrolled_part(key, at + done, bytes - done, &rule);
        ops->subtract(values + done, frame + at + done, part, shape->size, &rule);
    }
    if (is_rgb)
        ops->subtract_rgb(planes, shape->pixels, values, pixels, &(key_rule){.factor = 1});
    else if (shape->channels > 1)
        simd->transpose(planes, values, pixels, shape->channels, shape->size);
}

/* The pixels that weigh_mode() reads: each sample, the row above it, and the pixel before both. */
static void split_samples(const simd_ops *simd, const frame_planes *shape, const scrolled_key *key,
                          const uint8_t *frame, packed_work work, size_t lead)
{
    for (size_t i = 0; i < (size_t)2 * SAMPLE_RUNS; i++) {
        size_t at = sample_start(shape->pixels, i / 2);
        size_t back = min_u64(at, 1 + i % 2 * shape->width);
        split_pixels(simd, shape, key, frame, work, lead, at - back, SAMPLE_RUN + 1);
    }
}

static scrolled_key key_under(const frame_planes *shape, const packed_source *from)
{
    return (scrolled_key){{from->key, inverse_of(2U * from->max_error + 1), false},
                          (size_t)from->shift * shape->size,
                          packed_frame_bytes(shape)};
}

/* The pixels from `work.first` to `end`. */
static void split_planes(const simd_ops *simd, const frame_planes *shape, const packed_source *from,
                         packed_work work, size_t end)
{
    scrolled_key key = key_under(shape, from);
    size_t strip = packed_is_rgb(simd, shape, shape->pixels) ? STRIP_PIXELS : shape->pixels;
    for (size_t lead = 0; lead < shape->lead; lead++) {
        for (size_t begin = work.first, pixels; begin < end; begin += pixels) {
            pixels = end - begin < 2 * strip ? end - begin : strip;
            split_pixels(simd, shape, &key, from->frame, work, lead, begin, pixels);
        }
    }
}

/* About the bits that the sample would take, give or take a constant for each value. */
static size_t weigh_mode(const packing_ops *ops, const plane_view *plane)
{
    _Alignas(64) uint8_t sample[2][SAMPLE_RUNS * SAMPLE_RUN];
    size_t count = sizeof *sample;
    if (plane->count <= count) {
        memset(sample, 0, sizeof sample);
        predict_plane(ops, (residuals){{sample[0], sample[1]}}, plane, 0, plane->count);
    }
    for (size_t i = 0; plane->count > count && i < SAMPLE_RUNS; i++) {
        size_t at = sample_start(plane->count, i);
        predict_plane(ops, (residuals){{sample[0] + i * SAMPLE_RUN, sample[1] + i * SAMPLE_RUN}},
                      plane, at, at + SAMPLE_RUN);
    }
    return ops->weigh(sample[0], count) + (plane->size == 2 ? ops->weigh(sample[1], count) : 0);
}

/* One way to encode the frame. */
typedef struct draft {
    packed_work work;
    size_t weight;
    bool is_whole; /* or else its planes have only their samples */
} draft;

static draft make_draft(const simd_ops *simd, const frame_planes *shape, packed_source from,
                        uint8_t *memory, size_t number)
{
    draft made = {.work = work_of_draft(memory, shape, number)};
    bool is_likely = !shape->band_rows && !from.key == from.doubts_key;
    made.is_whole =
        is_likely || shape->pixels < SAMPLED_FROM || !packed_is_rgb(simd, shape, SAMPLE_RUN);
    scrolled_key key = key_under(shape, &from);
    if (made.is_whole)
        split_planes(simd, shape, &from, made.work, shape->pixels);
    for (size_t lead = 0; !made.is_whole && lead < shape->lead; lead++)
        split_samples(simd, shape, &key, from.frame, made.work, lead);
    plane_view plane = first_plane(shape, made.work.planes);
    packed_habits *habits = from.habits ? from.habits : &(packed_habits){0};
    size_t remembered = min_u64(packed_planes(shape), sizeof *habits->modes);
    for (size_t i = 0; i < packed_planes(shape); i++, next_plane(shape, &plane)) {
        bool known = habits->known[number] && i < remembered;
        unsigned first = known ? habits->modes[number][i] : 0;
        unsigned end = known ? first + 1 : i ? PACKED_MODES : MODE_PLANE;
        size_t least = SIZE_MAX;
        for (plane.mode = first; plane.mode < end; plane.mode++) {
            size_t weight = weigh_mode(simd->packing, &plane);
            /* Sums along rows are the slowest to decode. */
            weight += plane.mode & MODE_LEFT ? weight / 64 : 0;
            if (weight < least) {
                least = weight;
                made.work.modes[i] = (uint8_t)plane.mode;
            }
        }
        made.weight += least;
    }
    memcpy(habits->modes[number], made.work.modes, remembered);
    habits->known[number] = true;
    return made;
}

static uint8_t *write_plane(const simd_ops *simd, const frame_planes *shape, plane_view plane,
                            packed_work work, uint8_t *out)
{
    size_t count = round_up(plane.count, RUN_UNIT);
    *out++ = (uint8_t)plane.mode;
    predict_plane(simd->packing, work.rest, &plane, 0, plane.count);
    if (first_row_differs(shape->band_rows, plane.mode)) {
        plane.mode |= MODE_LEFT;
        predict_plane(simd->packing, work.rest, &plane, 0, plane.width);
    }
    for (size_t byte = 0; byte < shape->size; byte++) {
        memset(work.rest.bytes[byte] + plane.count, 0, count - plane.count);
        out = run_write(simd, out, work.rest.bytes[byte], count, work.for_runs);
    }
    return out;
}

static size_t write_bands(const simd_ops *simd, const frame_planes *shape,
                          const packed_source *from, draft chosen, uint8_t *start)
{
    band_table table = packed_bands(shape, shape->band_rows);
    size_t each = packed_band_pixels(shape, shape->band_rows);
    uint8_t *out = start + band_table_end(table);
    for (size_t band = 0; band < table.bands; band++) {
        size_t first = band * each;
        size_t end = min_u64(first + each, shape->pixels);
        if (!chosen.is_whole) {
            chosen.work.first = min_u64(first, end - RGB_LEAST);
            split_planes(simd, shape, from, chosen.work, end);
        }
        band_begin(start, table, band, out);
        plane_view plane =
            first_plane(shape, chosen.work.planes + (first - chosen.work.first) * shape->size);
        plane.count = end - first;
        for (size_t i = 0; i < packed_planes(shape); i++, next_plane(shape, &plane)) {
            plane.mode = chosen.work.modes[i];
            out = write_plane(simd, shape, plane, chosen.work, out);
            if (round_up((size_t)(out - start), 8) >= packed_frame_bytes(shape))
                return 0;
        }
    }
    memset(out, 0, 8);
    return (size_t)(out - start);
}

static bool key_pays(size_t weight, size_t weight_alone)
{
    return weight < weight_alone - weight_alone / KEY_MUST_SAVE;
}

size_t packed_encode(const simd_ops *simd, const frame_planes *shape, packed_source *from,
                     uint8_t *out, uint8_t *work)
{
    draft chosen = {.weight = SIZE_MAX};
    if (from->key) {
        from->shift =
            packed_frame_bytes(shape) >= SAMPLE_RUN ? find_shift(simd->packing, shape, from) : 0;
        chosen = make_draft(simd, shape, *from, work, 0);
    }
    if (!key_pays(chosen.weight, from->weight)) {
        packed_source alone = {.frame = from->frame,
                               .max_error = from->max_error,
                               .habits = from->habits,
                               .doubts_key = from->doubts_key || !from->key};
        draft other = make_draft(simd, shape, alone, work, 1);
        from->weight = other.weight;
        if (!key_pays(chosen.weight, other.weight)) {
            chosen = other;
            from->key = NULL;
        }
    }
    packed_header header = {from->key ? from->shift : 0, from->max_error,
                            (uint16_t)shape->band_rows};
    memcpy(out, &header, sizeof header);
    return write_bands(simd, shape, from, chosen, out);
}
