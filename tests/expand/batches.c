#include "tests/expand/batches.h"

#include "learner/cuda/invented.h"
#include "lib/codec/codec.h"
#include "lib/codec/delta.h"
#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"
#include "lib/codec/piece.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD 0x5A
#define GUARD_BYTES 64

static uint64_t random_bits(test_batch *batch)
{
    batch->random = batch->random * 6364136223846793005ULL + 1442695040888963407ULL;
    uint64_t bits = (batch->random ^ batch->random >> 32) * 0x9E3779B97F4A7C15ULL;
    return bits ^ bits >> 29;
}

static uint32_t below(test_batch *batch, size_t limit)
{
    return (uint32_t)(random_bits(batch) % limit);
}

static void *resized(void *memory, size_t bytes)
{
    memory = realloc(memory, bytes + 1);
    if (!memory)
        abort();
    return memory;
}

static void *zeroed(size_t bytes)
{
    return memset(resized(NULL, bytes), 0, bytes);
}

static size_t append(test_batch *batch, const void *data, size_t bytes, size_t alignment)
{
    size_t at = (batch->staging_bytes + alignment - 1) / alignment * alignment;
    batch->staged = resized(batch->staged, at + bytes);
    memset(batch->staged + batch->staging_bytes, 0xEE, at - batch->staging_bytes);
    memcpy(batch->staged + at, data, bytes);
    batch->staging_bytes = at + bytes;
    return at;
}

void batch_init(test_batch *batch, uint64_t seed, const backend *end)
{
    *batch = (test_batch){.random = seed, .with_ranks = end->wants_ranks};
    append(batch, "offset 0 is none", 16, 1);
}

/* ---- The reference ---- */

static float value_of_half(uint16_t half)
{
    int exponent = half >> 10 & 31;
    float fraction = half & 1023;
    float value = exponent == 0    ? ldexpf(fraction, -24)
                  : exponent == 31 ? (fraction != 0 ? NAN : INFINITY)
                                   : ldexpf(1024 + fraction, exponent - 25);
    return half >> 15 ? -value : value;
}

static float value_of(const uint8_t *element, uint32_t dtype)
{
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } as = {.u64 = 0};
    memcpy(&as, element, pxr_dtype_size(dtype));
    const float values[] = {
        [PXR_BOOL] = as.u8 != 0,
        [PXR_UINT8] = (float)as.u8 / 255.0F,
        [PXR_INT8] = as.i8,
        [PXR_UINT16] = as.u16,
        [PXR_INT16] = as.i16,
        [PXR_UINT32] = (float)as.u32,
        [PXR_INT32] = (float)as.i32,
        [PXR_UINT64] = (float)as.u64,
        [PXR_INT64] = (float)as.i64,
        [PXR_FLOAT16] = dtype == PXR_FLOAT16 ? value_of_half(as.u16) : 0,
        [PXR_FLOAT32] = as.f32,
        [PXR_FLOAT64] = (float)as.f64,
    };
    return values[dtype];
}

/* The nearest 16-bit float with this many fraction bits, found by counting in its steps. */
static uint16_t narrowed(float value, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1;
    int infinity = (2 * bias + 1) << fraction_bits;
    if (isnan(value))
        return (uint16_t)(infinity | 1 << (fraction_bits - 1));
    int bits = infinity;
    if (!isinf(value)) {
        int exponent = value != 0 && ilogbf(value) > 1 - bias ? ilogbf(value) : 1 - bias;
        int steps = (int)rint(ldexp(fabsf(value), fraction_bits - exponent));
        bits = ((exponent + bias - 1) << fraction_bits) + steps;
    }
    return (uint16_t)((bits < infinity ? bits : infinity) | (signbit(value) ? 0x8000 : 0));
}

static void write_converted(uint8_t *out, float value, uint32_t dtype)
{
    if (dtype == PXR_FLOAT32) {
        value = isnan(value) ? NAN : value;
        memcpy(out, &value, sizeof value);
    } else {
        uint16_t bits = narrowed(value, dtype == PXR_FLOAT16 ? 10 : 7);
        memcpy(out, &bits, sizeof bits);
    }
}

static size_t clamp(long position, uint32_t extent)
{
    return position < 0 ? 0 : position >= extent ? extent - 1 : (size_t)position;
}

static size_t output_size(const expand_shape *s)
{
    return pxr_dtype_size(s->convert ? s->output_dtype : s->source_dtype);
}

static void expect(uint8_t *out, const uint8_t *written, const expand_shape *s, const float *pairs,
                   frame_descriptor frame)
{
    size_t size = pxr_dtype_size(s->source_dtype);
    size_t rows = s->crop_height;
    size_t columns = s->crop_width;
    for (size_t i = 0; i < s->lead * rows * columns * s->channels; i++) {
        size_t c = i % s->channels;
        size_t x = i / s->channels % columns;
        size_t y = i / s->channels / columns % rows;
        size_t l = i / s->channels / columns / rows;
        size_t from_y = clamp((long)y + frame.shift_y, s->height);
        size_t from_x = clamp((long)x + frame.shift_x, s->width);
        size_t from = ((l * s->height + from_y) * s->width + from_x) * s->channels + c;
        size_t to = s->channels_first ? ((l * s->channels + c) * rows + y) * columns + x : i;
        if (!s->convert) {
            memcpy(out + to * size, written + from * size, size);
            continue;
        }
        float value = value_of(written + from * size, s->source_dtype);
        if (s->norm_count) {
            const float *pair = pairs + 2 * ((l * s->channels + c) % s->norm_count);
            value = (value - pair[0]) / pair[1];
        }
        write_converted(out + to * output_size(s), value, s->output_dtype);
    }
}

/* ---- Building batches ---- */

static void fill_randomly(test_batch *batch, uint8_t *data, size_t count, uint32_t dtype)
{
    size_t size = pxr_dtype_size(dtype);
    for (size_t i = 0; i < count; i++) {
        /* Random bits are mostly huge or tiny floats, so half are drawn from a useful range. */
        uint64_t bits = random_bits(batch);
        double wide = ldexp((double)(int16_t)bits, (int)(bits >> 16 & 63) - 50);
        float narrow = (float)wide;
        bool useful = bits >> 63;
        memcpy(data + i * size,
               useful && dtype == PXR_FLOAT32   ? (void *)&narrow
               : useful && dtype == PXR_FLOAT64 ? (void *)&wide
                                                : (void *)&bits,
               size);
    }
}

/* Stage a padded frame as a key, or as a delta from a key that differs in a random share. */
static void stage_frame(test_batch *batch, frame_descriptor *frame, const uint8_t *data,
                        size_t bytes)
{
    size_t padded = padded_bytes(bytes);
    uint8_t *key = memcpy(zeroed(padded + PIECE_SLACK), data, padded);
    if (below(batch, 4)) {
        uint32_t share = (uint32_t[]){0, 2, 10, 50, 100}[below(batch, 5)];
        for (size_t at = 0; at < padded; at += 8)
            key[at] ^= below(batch, 100) < share ? 0xFF : 0;
        uint8_t *delta = zeroed(delta_max_bytes(bytes) + PIECE_SLACK);
        size_t length = delta_encode(&simd_portable, delta, data, key, bytes);
        frame->delta = (uint32_t)(append(batch, delta, length, 8) / 8);
        if (batch->with_ranks) {
            uint32_t *ranks = zeroed(delta_bitmap_bytes(bytes));
            delta_ranks(ranks, delta, bytes);
            frame->ranks = (uint32_t)(append(batch, ranks, delta_bitmap_bytes(bytes), 8) / 8);
            free(ranks);
        }
        free(delta);
    }
    frame->key = (uint32_t)(append(batch, key, padded, 8) / 8);
    free(key);
}

static void stage_observation(test_batch *batch, frame_descriptor *frames, const uint8_t *written,
                              const expand_shape *s)
{
    size_t size = pxr_dtype_size(s->source_dtype);
    size_t padded = padded_bytes(s->frame_elements * size);
    uint8_t *split = zeroed(s->stack * padded);
    for (size_t e = 0; e < (size_t)s->stack * s->frame_elements; e++) {
        size_t at = e / ((size_t)s->chunk * s->stack) * s->chunk + e % s->chunk;
        memcpy(split + e / s->chunk % s->stack * padded + at * size, written + e * size, size);
    }
    for (size_t i = 0; i < s->stack; i++) {
        frames[i].shift_y = frames->shift_y;
        frames[i].shift_x = frames->shift_x;
        stage_frame(batch, &frames[i], split + i * padded, s->frame_elements * size);
    }
    free(split);
}

static int16_t random_shift(test_batch *batch, int shift, uint32_t spare)
{
    return (int16_t)((int)below(batch, spare + 2 * (size_t)shift + 1) - shift);
}

void batch_add_observations(test_batch *batch, expand_shape shape, uint32_t count, int shift,
                            const void *content)
{
    size_t elements = (size_t)shape.stack * shape.frame_elements;
    size_t in_bytes = elements * pxr_dtype_size(shape.source_dtype);
    size_t out_bytes = elements / shape.height / shape.width * shape.crop_height *
                       shape.crop_width * output_size(&shape);
    float *pairs = zeroed(2 * sizeof(float) * shape.norm_count);
    for (size_t i = 0; i < 2 * (size_t)shape.norm_count; i++)
        pairs[i] = (float)(1 + below(batch, 999)) / (below(batch, 8) ? 1000.0F : -7.0F);

    uint8_t *expected = zeroed(count * out_bytes);
    uint8_t *written = zeroed(in_bytes);
    size_t descriptor_bytes = sizeof(frame_descriptor) * count * shape.stack;
    frame_descriptor *descriptors = zeroed(descriptor_bytes);
    for (size_t i = 0; i < count; i++) {
        frame_descriptor *frames = descriptors + i * shape.stack;
        if (!content && !below(batch, 8))
            continue;
        if (content)
            memcpy(written, (const uint8_t *)content + i * in_bytes, in_bytes);
        else
            fill_randomly(batch, written, elements, shape.source_dtype);
        frames->shift_y = random_shift(batch, shift, shape.height - shape.crop_height);
        frames->shift_x = random_shift(batch, shift, shape.width - shape.crop_width);
        stage_observation(batch, frames, written, &shape);
        expect(expected + i * out_bytes, written, &shape, pairs, *frames);
    }
    staged_output *output = &batch->outputs[batch->count];
    *output = (staged_output){.bytes = count * out_bytes, .count = count, .shape = shape};
    output->norm_offset = append(batch, pairs, 2 * sizeof(float) * shape.norm_count, 4);
    output->offset = append(batch, descriptors, descriptor_bytes, 16);
    batch->expected[batch->count++] = expected;
    free(descriptors);
    free(written);
    free(pairs);
}

void batch_add_ready(test_batch *batch, size_t bytes)
{
    uint8_t *expected = zeroed(bytes);
    fill_randomly(batch, expected, bytes, PXR_UINT8);
    batch->outputs[batch->count] =
        (staged_output){.offset = append(batch, expected, bytes, 16), .bytes = bytes};
    batch->expected[batch->count++] = expected;
}

/* ---- Packed and lossy frames ---- */

/* Stage a piece and its record, whose word is returned. */
static uint32_t stage_record(test_batch *batch, packed_record record, piece_bytes made)
{
    record.bytes = (uint32_t)made.bytes;
    record.data = (uint32_t)(append(batch, made.data, made.bytes, 8) / 8);
    record.is_shared = true;
    return (uint32_t)(append(batch, &record, sizeof record, 8) / 8);
}

/* The same for a new packed piece, which is also decoded to `frame`. */
static uint32_t stage_packed(test_batch *batch, packed_record record, const uint8_t *key,
                             uint8_t *frame)
{
    piece_bytes made = invent_packed(&record.shape, random_bits(batch));
    uint8_t *work = zeroed(packed_work_bytes(&record.shape));
    if (!made.data || !packed_decode(&simd_portable, &record.shape, made.data, made.bytes,
                                     (packed_target){frame, key, false, false}, work))
        abort();
    uint32_t word = stage_record(batch, record, made);
    free(work);
    free((void *)made.data);
    return word;
}

/* It takes `frames` and `expected`. */
static void add_encoded(test_batch *batch, const frame_planes *shape, uint32_t stack,
                        uint32_t count, frame_descriptor *frames, uint8_t *expected)
{
    uint32_t values = (uint32_t)packed_values(shape);
    uint8_t dtype = shape->size == 1 ? PXR_UINT8 : PXR_UINT16;
    batch->outputs[batch->count] = (staged_output){
        .offset = append(batch, frames, sizeof *frames * stack * count, 16),
        .bytes = packed_frame_bytes(shape) * stack * count,
        .count = count,
        .shape = {stack, values, values, stack, 1, values, 1, 0, dtype, 0, 0, 0, 1, values},
        .has_packed = true};
    batch->expected[batch->count++] = expected;
    free(frames);
}

void batch_add_packed(test_batch *batch, frame_planes shape, uint32_t stack, uint32_t count)
{
    size_t bytes = packed_frame_bytes(&shape);
    size_t room = padded_bytes(bytes) + PIECE_SLACK;
    uint8_t *expected = zeroed(bytes * stack * count);
    uint8_t *key = zeroed(room);
    uint8_t *frame = zeroed(room);
    uint8_t *delta = zeroed(delta_max_bytes(bytes) + PIECE_SLACK);
    frame_descriptor *frames = zeroed(sizeof *frames * stack * count);
    packed_record keyed = {.shape = shape};
    for (size_t i = 0; i < (size_t)stack * count; i++) {
        if (!i || !below(batch, 4)) {
            fill_randomly(batch, key, bytes, PXR_UINT8);
            keyed.key_is_packed = below(batch, 4) > 0;
            keyed.key = keyed.key_is_packed
                            ? stage_packed(batch, (packed_record){.shape = shape}, NULL, key)
                            : (uint32_t)(append(batch, key, padded_bytes(bytes), 8) / 8);
        }
        /* The key itself, a word delta, the frame before again, or a packed delta. */
        uint32_t kind = below(batch, 5);
        frames[i] = (frame_descriptor){keyed.key, .ranks = keyed.key_is_packed ? KEY_IS_PACKED : 0};
        memcpy(frame, key, bytes);
        if (kind == 1 && keyed.key_is_packed) {
            for (size_t at = bytes; at > 0; at -= min_u64(at, 1 + below(batch, 40)))
                frame[at - 1]++;
            size_t length = delta_encode(&simd_portable, delta, frame, key, bytes);
            frames[i].delta = (uint32_t)(append(batch, delta, length, 8) / 8);
        } else if (kind == 2 && i) {
            frames[i] = frames[i - 1];
            memcpy(frame, expected + (i - 1) * bytes, bytes);
        } else if (kind) {
            frames[i].key = stage_packed(batch, keyed, key, frame);
            frames[i].ranks = KEY_IS_PACKED;
        }
        memcpy(expected + i * bytes, frame, bytes);
    }
    add_encoded(batch, &shape, stack, count, frames, expected);
    free(delta);
    free(frame);
    free(key);
}

void batch_add_random_packed(test_batch *batch)
{
    /* A large plane has more groups of widths than a block has threads. */
    bool large = !below(batch, 12);
    frame_planes shape = {.lead = large ? 1 : 1 + !below(batch, 4),
                          .channels = large || below(batch, 2) ? 1 : 1 + below(batch, 5),
                          .width = 1 + below(batch, below(batch, 4) ? 40 : 300),
                          .size = 1 + below(batch, 2)};
    uint32_t height = 1 + below(batch, (large ? 80000 : 1500) / shape.width);
    shape.pixels = shape.width * height;
    if (shape.pixels < 256)
        shape.lead = shape.channels = 1;
    shape.band_rows = band_rows_for(&shape);
    /* Small frames with bands stand for large ones. */
    if (!large && !shape.band_rows && height > 3 && below(batch, 2))
        shape.band_rows = height / 4 + below(batch, height - height / 4);
    batch_add_packed(batch, shape, 1 + below(batch, 2), 1 + below(batch, large ? 1 : 3));
}

void batch_add_lossy(test_batch *batch, frame_planes shape, uint32_t stack, uint32_t count)
{
    size_t bytes = packed_frame_bytes(&shape);
    uint8_t *expected = zeroed(bytes * stack * count);
    uint8_t *work = allocate_work(lossy_decoding_bytes());
    frame_descriptor *frames = zeroed(sizeof *frames * stack * count);
    packed_record record = {.shape = shape, .is_lossy = true};
    piece_bytes key = invent_lossy(&shape, false, random_bits(batch));
    record.key = stage_record(batch, record, key);
    record.key_is_packed = true;
    for (size_t i = 0; i < (size_t)stack * count; i++) {
        piece_bytes delta = {0};
        frames[i] = (frame_descriptor){record.key, .ranks = KEY_IS_PACKED};
        if (below(batch, 3)) {
            delta = invent_lossy(&shape, true, random_bits(batch));
            frames[i].key = stage_record(batch, record, delta);
        }
        lossy_frame from = delta.data ? (lossy_frame){delta, key} : (lossy_frame){.own = key};
        if (!lossy_is_valid(&simd_portable, &shape, from.own, delta.data))
            abort();
        lossy_decode(&simd_portable, &shape, from, expected + i * bytes, false, work);
        free((void *)delta.data);
    }
    add_encoded(batch, &shape, stack, count, frames, expected);
    free((void *)key.data);
    free(work);
}

void batch_add_random_lossy(test_batch *batch)
{
    uint32_t layout = below(batch, 3);
    bool large = !below(batch, 6);
    frame_planes shape = {.lead = layout == 1 ? 3 : 1,
                          .channels = layout == 2 ? 3 : 1,
                          .width =
                              below(batch, 2) ? 1 + below(batch, 100) : 8 + 8 * below(batch, 40),
                          .size = 1};
    uint32_t most_pixels = (large ? 20000 : 2000) * (layout ? 1 : 3);
    shape.pixels = shape.width * (1 + below(batch, most_pixels / max_u64(shape.width, 8)));
    batch_add_lossy(batch, shape, 1 + below(batch, 2), 1 + below(batch, large ? 1 : 2));
}

/* Sides that the GPU's specialised kernels take, in one tile or several. */
static void make_large(test_batch *batch, expand_shape *s)
{
    s->source_dtype = below(batch, 8) ? PXR_UINT8 : s->source_dtype;
    s->lead = 1 + !below(batch, 4);
    s->width = 4 * (1 + below(batch, below(batch, 4) ? 24 : 530 / s->channels));
    s->width += below(batch, 4) ? 0 : below(batch, 4);
    s->height = 1 + below(batch, 1 + (below(batch, 4) ? 4000 : 40000) / s->width / s->channels);
}

static expand_shape random_shape(test_batch *batch, bool large)
{
    expand_shape s = {
        .stack = 1 + below(batch, 5),
        .lead = below(batch, 3) ? 1 : 1 + below(batch, 3),
        .height = below(batch, 6) ? 1 + below(batch, 20) : 1,
        .width = below(batch, 2) ? 1 + below(batch, 20) : 4 + 4 * below(batch, 5),
        .channels = below(batch, 2) ? 1 : 1 + below(batch, below(batch, 4) ? 4 : 11),
        .source_dtype = below(batch, 2)   ? PXR_UINT8
                        : below(batch, 3) ? (uint8_t)(PXR_BOOL + below(batch, PXR_FLOAT64))
                                          : PXR_FLOAT32,
        .output_dtype = (uint8_t[]){PXR_FLOAT32, PXR_FLOAT16, PXR_BFLOAT16}[below(batch, 3)],
        .convert = (uint8_t)below(batch, 2),
        .channels_first = (uint8_t)below(batch, 2),
    };
    if (large)
        make_large(batch, &s);
    s.frame_elements = s.lead * s.height * s.width * s.channels;
    /* Stacked along each axis that can be an array's first or last. */
    uint32_t axis = below(batch, 6);
    s.chunk = axis < 2 ? s.channels : axis == 2 ? s.width * s.channels : s.frame_elements;
    *(axis < 2 ? &s.channels : axis == 2 ? &s.width : axis == 3 ? &s.height : &s.lead) *= s.stack;
    bool cropped = !below(batch, 3);
    s.crop_height = s.height - (cropped ? below(batch, s.height) : 0);
    s.crop_width = s.width - (cropped ? below(batch, s.width) : 0);
    if (large && cropped && s.crop_width > 4)
        s.crop_width -= s.crop_width % 4;
    if (s.convert && below(batch, 2)) {
        uint32_t all = s.lead * s.channels;
        for (s.norm_count = 1 + below(batch, all); all % s.norm_count;)
            s.norm_count++;
    }
    return s;
}

void batch_add_random(test_batch *batch)
{
    uint32_t count = below(batch, 6);
    for (uint32_t outputs = 1 + below(batch, 4); outputs; outputs--) {
        int shift = below(batch, 2) ? 0 : below(batch, 4) ? 4 : 40;
        if (below(batch, 4))
            batch_add_observations(batch, random_shape(batch, false), count + !below(batch, 4),
                                   shift, NULL);
        else
            batch_add_ready(batch, below(batch, 5000));
    }
}

void batch_add_large(test_batch *batch)
{
    int shift = below(batch, 2) ? 0 : below(batch, 4) ? 4 : 400;
    batch_add_observations(batch, random_shape(batch, true), 1 + below(batch, 2), shift, NULL);
}

/* ---- Running them ---- */

/* Device memory can only be filled through a back end, so the guards are a batch of their own. */
static int fill_guards(const test_batch *batch, pxr_error *error)
{
    workers *pool = NULL;
    backend *end = NULL;
    int status = workers_create(1, &pool, error);
    if (!status)
        status = batch->device == PXR_HOST ? host_backend_open(pool, &end, error)
                                           : cuda_backend_open(batch->device, pool, &end, error);
    if (!status) {
        staging staged = {0};
        test_batch guards = {.staged =
                                 memset(zeroed(batch->buffer_bytes), GUARD, batch->buffer_bytes),
                             .staging_bytes = batch->buffer_bytes,
                             .count = 1,
                             .outputs = {{.bytes = batch->buffer_bytes}},
                             .destinations = {batch->buffer}};
        status = batch_stage(&guards, end, &staged, error);
        if (!status)
            status = batch_expand(&guards, end, &staged, NULL, error);
        end->ops->release(end, &staged);
        end->ops->close(end);
        free(guards.staged);
    }
    workers_free(pool);
    return status;
}

int batch_allocate(test_batch *batch, int32_t device, bool scatter, pxr_error *error)
{
    size_t offsets[BATCH_OUTPUTS] = {0};
    size_t end = GUARD_BYTES;
    for (size_t i = 0; i < batch->count; i++) {
        const staged_output *output = &batch->outputs[i];
        size_t size = output->shape.stack ? output_size(&output->shape) : 1;
        if (scatter && !below(batch, 12))
            continue;
        offsets[i] = end + (scatter && below(batch, 2) ? size * below(batch, 64 / size) : 0);
        end = (offsets[i] + output->bytes) / GUARD_BYTES * GUARD_BYTES + (size_t)2 * GUARD_BYTES;
    }
    batch->device = device;
    batch->buffer_bytes = end;
    int status = pxr_device_alloc(device, end, (void **)&batch->buffer, error);
    if (status)
        return status;
    for (size_t i = 0; i < batch->count; i++)
        batch->destinations[i] = offsets[i] ? batch->buffer + offsets[i] : NULL;
    return fill_guards(batch, error);
}

int batch_stage(const test_batch *batch, backend *end, staging *staged, pxr_error *error)
{
    size_t half = batch->staging_bytes / 2;
    int status = end->ops->acquire(end, staged, error);
    if (!status)
        status = end->ops->reserve(end, staged, half, 0, error);
    if (status)
        return status;
    memcpy(staged->host, batch->staged, half);
    status = end->ops->reserve(end, staged, batch->staging_bytes, half, error);
    if (status)
        return status;
    memcpy(staged->host + half, batch->staged + half, batch->staging_bytes - half);
    return end->ops->upload(end, staged, batch->staging_bytes, batch->outputs, batch->count, error);
}

int batch_expand(const test_batch *batch, backend *end, staging *staged, void *stream,
                 pxr_error *error)
{
    return end->ops->expand(end, staged, batch->outputs, batch->count, batch->destinations, stream,
                            error);
}

static int compare(const test_batch *batch, uint8_t *got)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (!batch->destinations[i])
            continue;
        const expand_shape *s = &batch->outputs[i].shape;
        uint8_t *output = got + ((uint8_t *)batch->destinations[i] - batch->buffer);
        for (size_t at = 0; at < batch->outputs[i].bytes; at++) {
            if (output[at] == batch->expected[i][at])
                continue;
            fprintf(stderr,
                    "output %zu, byte %zu is %d, not %d: stack %u, chunk %u, [%u, %u, %u, %u], "
                    "dtype %d, convert %d to %d, %u pairs, channels_first %d\n",
                    i, at, output[at], batch->expected[i][at], s->stack, s->chunk, s->lead,
                    s->height, s->width, s->channels, s->source_dtype, s->convert, s->output_dtype,
                    s->norm_count, s->channels_first);
            return 1;
        }
        memset(output, GUARD, batch->outputs[i].bytes);
    }
    for (size_t at = 0; at < batch->buffer_bytes; at++) {
        if (got[at] != GUARD) {
            fprintf(stderr, "byte %zu lies outside every output, but was written\n", at);
            return 1;
        }
    }
    return 0;
}

int batch_check(const test_batch *batch, void *stream, pxr_error *error)
{
    uint8_t *got = zeroed(batch->buffer_bytes);
    int status =
        pxr_device_read(batch->device, got, batch->buffer, batch->buffer_bytes, stream, error);
    if (!status)
        status = compare(batch, got);
    free(got);
    return status;
}

void batch_free(test_batch *batch)
{
    pxr_device_free(batch->device, batch->buffer);
    for (size_t i = 0; i < batch->count; i++)
        free(batch->expected[i]);
    free(batch->staged);
}
