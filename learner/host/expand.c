/*
 * An observation passes through up to five steps: decode, interleave, transpose, move, convert.
 * The last one that it needs writes to the output. The others alternate between two buffers, which
 * stay in the cache.
 */
#include "learner/host/expand.h"

#include "learner/host/unpacked.h"
#include "lib/codec/delta.h"
#include "lib/error.h"

#include <stdlib.h>
#include <string.h>

#define LINE 64
#define GROUP_OUTPUTS 8          /* expanded together, sample by sample, as they share frames */
#define GRAIN_BYTES (128U << 10) /* less output than this is not worth a thread */
#define STREAM_ABOVE (8U << 20)

typedef struct plan {
    expand_shape shape;
    const frame_descriptor *frames;
    uint8_t *out;
    const uint8_t *pairs;
    size_t source_size;
    size_t output_size;
    size_t planes; /* of pixels in the output, each pixel `period` elements wide */
    size_t period;
    bool has_packed;
    float *tables; /* for each plane, its means and then its stds */
} plan;

typedef struct group {
    const uint8_t *staged;
    const simd_ops *simd;
    bool bypass_cache;
    size_t count; /* observations in each output */
    size_t size;
    plan plans[GROUP_OUTPUTS];
    uint8_t *buffers; /* for each worker two, and then its unpacked frames if any are packed */
    size_t buffer_bytes;
    size_t worker_bytes;
} group;

void expander_init(expander *self, workers *pool, atomic_size_t *host_bytes)
{
    *self = (expander){.pool = pool,
                       .host_bytes = host_bytes,
                       .simd = simd_choose(),
                       .stream_above = STREAM_ABOVE};
}

void expander_destroy(expander *self)
{
    free(self->scratch);
}

static size_t table_length(const plan *p)
{
    return p->shape.norm_count ? p->period + CONVERT_LANES : 0;
}

static size_t tables_bytes(const plan *p)
{
    return round_up(p->planes * 2 * table_length(p) * sizeof(float), LINE);
}

static void fill_tables(const plan *p)
{
    size_t length = table_length(p);
    for (size_t plane = 0; p->pairs && plane < p->planes; plane++) {
        float *mean = p->tables + plane * 2 * length;
        for (size_t i = 0; i < length; i++) {
            size_t pair = (plane * p->period + i % p->period) % p->shape.norm_count;
            memcpy(&mean[i], p->pairs + 8 * pair, sizeof *mean);
            memcpy(&mean[length + i], p->pairs + 8 * pair + 4, sizeof *mean);
        }
    }
}

static unpacked *unpacked_of(const group *g, uint8_t *buffers)
{
    return (unpacked *)(buffers + 2 * g->buffer_bytes);
}

/* Packed and lossy frames are planes inside, so their decoders can put the channels first. */
static bool decoders_turn(const group *g, const plan *p, const frame_descriptor *frames,
                          uint8_t *buffers)
{
    const expand_shape *shape = &p->shape;
    bool all = shape->channels_first && shape->chunk == shape->frame_elements &&
               shape->lead == shape->stack;
    for (size_t i = 0; all && i < shape->stack; i++)
        all = frames[i].ranks == KEY_IS_PACKED && !frames[i].delta &&
              unpacked_can_turn(unpacked_of(g, buffers), frames[i].key, shape->channels);
    return all;
}

static void decode_frames(const group *g, const plan *p, const frame_descriptor *frames,
                          packed_target to, uint8_t *buffers)
{
    simd_patch *patch = to.bypass_cache ? g->simd->patch_past_cache : g->simd->patch;
    size_t bytes = p->shape.frame_elements * p->source_size;
    for (size_t i = 0; i < p->shape.stack; i++, to.frame += bytes) {
        const uint8_t *key = g->staged + 8 * (size_t)frames[i].key;
        const uint8_t *delta = frames[i].delta ? g->staged + 8 * (size_t)frames[i].delta : NULL;
        if (frames[i].ranks == KEY_IS_PACKED)
            key = unpacked_frame(unpacked_of(g, buffers), frames[i].key,
                                 delta ? (packed_target){0} : to);
        if (key != to.frame)
            delta_decode(patch, to.frame, key, delta, bytes);
    }
}

/* In each row, copy the pixel at `edge` to the `count` pixels from `first` on. */
SPECIALISED void repeat_column(uint8_t *first, const uint8_t *edge, size_t count, size_t rows,
                               size_t row_bytes, size_t pixel)
{
    for (size_t x = 0; x < count; x++) {
        for (size_t y = 0; y < rows; y++)
            memcpy(first + y * row_bytes + x * pixel, edge + y * row_bytes, pixel);
    }
}

static size_t distance(int shift, size_t length)
{
    return (size_t)abs(shift) < length ? (size_t)abs(shift) : length - 1;
}

/* out[y][x] = in[clamp(y + shift_y)][clamp(x + shift_x)], of pixels that are `pixel` bytes each. */
static void shift_image(uint8_t *out, const uint8_t *in, size_t height, size_t width, size_t pixel,
                        int shift_y, int shift_x)
{
    size_t row_bytes = width * pixel;
    size_t dy = distance(shift_y, height);
    size_t dx = distance(shift_x, width);
    size_t rows = height - dy;
    uint8_t *to = out + (shift_y < 0 ? dy : 0) * row_bytes;
    const uint8_t *from = in + (shift_y < 0 ? 0 : dy) * row_bytes;

    /* One long copy, which wraps at the ends of the rows; then mend those ends. */
    memcpy(to + (shift_x < 0 ? dx : 0) * pixel, from + (shift_x < 0 ? 0 : dx) * pixel,
           rows * row_bytes - dx * pixel);
    uint8_t *margin = to + (shift_x < 0 ? 0 : width - dx) * pixel;
    const uint8_t *edge = from + (shift_x < 0 ? 0 : width - 1) * pixel;
    if (pixel == 1)
        repeat_column(margin, edge, dx, rows, row_bytes, 1);
    else if (pixel == 3)
        repeat_column(margin, edge, dx, rows, row_bytes, 3);
    else if (pixel == 4)
        repeat_column(margin, edge, dx, rows, row_bytes, 4);
    else
        repeat_column(margin, edge, dx, rows, row_bytes, pixel);

    const uint8_t *edge_row = shift_y < 0 ? to : to + (rows - 1) * row_bytes;
    for (size_t y = 0; y < dy; y++)
        memcpy(out + (shift_y < 0 ? y : rows + y) * row_bytes, edge_row, row_bytes);
}

static size_t clamp(ptrdiff_t position, size_t end)
{
    return position < 0 ? 0 : min_u64((size_t)position, end);
}

/* As shift_image(), into the crop's rows and columns. */
static void crop_image(uint8_t *out, const uint8_t *in, const expand_shape *shape, size_t pixel,
                       int shift_y, int shift_x)
{
    /* The columns from `begin` to `end` lie inside the image. The others repeat an edge. */
    size_t begin = clamp(-shift_x, shape->crop_width);
    size_t end = clamp((ptrdiff_t)shape->width - shift_x, shape->crop_width);
    size_t left = clamp(shift_x, shape->width - 1);
    size_t in_row = shape->width * pixel;
    for (uint32_t y = 0; y < shape->crop_height; y++, out += shape->crop_width * pixel) {
        const uint8_t *row = in + clamp((ptrdiff_t)y + shift_y, shape->height - 1) * in_row;
        repeat_column(out, row, begin, 1, 0, pixel);
        memcpy(out + begin * pixel, row + left * pixel, (end - begin) * pixel);
        repeat_column(out + end * pixel, row + in_row - pixel, shape->crop_width - end, 1, 0,
                      pixel);
    }
}

static void move_planes(const plan *p, uint8_t *out, const uint8_t *in, frame_descriptor frame)
{
    const expand_shape *shape = &p->shape;
    size_t pixel = p->period * p->source_size;
    for (size_t plane = 0; plane < p->planes; plane++) {
        if (shape_is_cropped(shape))
            crop_image(out, in, shape, pixel, frame.shift_y, frame.shift_x);
        else
            shift_image(out, in, shape->height, shape->width, pixel, frame.shift_y, frame.shift_x);
        in += pixel * shape->height * shape->width;
        out += pixel * shape->crop_height * shape->crop_width;
    }
}

static void convert_planes(const group *g, const plan *p, uint8_t *out, const uint8_t *in)
{
    conversion rule = {.source_dtype = p->shape.source_dtype,
                       .output_dtype = p->shape.output_dtype,
                       .period = p->period,
                       .bypass_cache = g->bypass_cache};
    size_t runs = p->shape.norm_count > 1 ? p->planes : 1;
    size_t length = shape_output_elements(&p->shape) / runs;
    for (size_t run = 0; run < runs; run++) {
        if (p->shape.norm_count) {
            rule.mean = p->tables + run * 2 * table_length(p);
            rule.std = rule.mean + table_length(p);
        }
        g->simd->convert(out + run * length * p->output_size, in + run * length * p->source_size,
                         length, &rule);
    }
}

/* Where each step reads and writes. */
typedef struct route {
    uint8_t *buffers[2];
    uint8_t *out;
    unsigned steps_left;
    const uint8_t *from;
    uint8_t *to;
} route;

static void next_step(route *r)
{
    r->from = r->to;
    r->steps_left--;
    r->to = r->steps_left ? r->buffers[r->steps_left % 2] : r->out;
}

static void expand_observation(const group *g, const plan *p, size_t item, uint8_t *buffers)
{
    const expand_shape *shape = &p->shape;
    const frame_descriptor *frames = p->frames + item * shape->stack;
    size_t out_bytes = shape_output_elements(shape) * p->output_size;
    size_t pixels = (size_t)shape->height * shape->width;
    bool interleaved = shape->chunk != shape->frame_elements;
    bool shifted = frames->shift_y || frames->shift_x || shape_is_cropped(shape);
    bool as_planes = decoders_turn(g, p, frames, buffers);
    bool turned = shape->channels_first && !as_planes;
    unsigned moves = interleaved + turned + shifted;
    /* Moves write piecemeal, which is slow outside the cache: then one more step copies. */
    bool copied = moves && !shape->convert && g->bypass_cache;
    route r = {.buffers = {buffers, buffers + g->buffer_bytes},
               .out = p->out + item * out_bytes,
               .steps_left = 1 + moves + (shape->convert || copied)};
    if (!frames->key) {
        memset(r.out, 0, out_bytes);
        return;
    }
    next_step(&r);
    decode_frames(g, p, frames,
                  (packed_target){r.to, NULL, g->bypass_cache && !r.steps_left, as_planes},
                  buffers);
    if (interleaved) {
        next_step(&r);
        g->simd->transpose(r.to, r.from, shape->stack, shape->frame_elements / shape->chunk,
                           shape->chunk * p->source_size);
    }
    if (turned) {
        size_t bytes = pixels * shape->channels * p->source_size;
        next_step(&r);
        for (size_t l = 0; l < shape->lead; l++)
            g->simd->transpose(r.to + l * bytes, r.from + l * bytes, pixels, shape->channels,
                               p->source_size);
    }
    if (shifted) {
        next_step(&r);
        move_planes(p, r.to, r.from, *frames);
    }
    if (shape->convert) {
        next_step(&r);
        convert_planes(g, p, r.to, r.from);
    } else if (copied) {
        g->simd->patch_past_cache(r.out, r.to, NULL, NULL, out_bytes);
    }
}

static void expand_samples(void *context, size_t begin, size_t end, uint32_t worker)
{
    const group *g = context;
    uint8_t *buffers = g->buffers + g->worker_bytes * worker;
    for (size_t item = begin; item < end; item++) {
        for (size_t i = 0; i < g->size; i++)
            expand_observation(g, &g->plans[i], item, buffers);
    }
    if (g->bypass_cache)
        g->simd->fence();
}

static int grow_scratch(expander *self, size_t bytes, pxr_error *error)
{
    if (bytes <= self->scratch_bytes)
        return 0;
    uint8_t *scratch = aligned_alloc(LINE, bytes);
    if (!scratch)
        return fail_no_memory(error, "decoding observations");
    free(self->scratch);
    self->scratch = scratch;
    *self->host_bytes += bytes - self->scratch_bytes;
    self->scratch_bytes = bytes;
    return 0;
}

/* Expand the group's outputs, and leave it empty. */
static int run_group(expander *self, group *g, pxr_error *error)
{
    size_t sample_bytes = 0;
    size_t all_tables = 0;
    size_t slots = 0;
    size_t slot_bytes = 0;
    g->buffer_bytes = 0;
    for (const plan *p = g->plans; p < g->plans + g->size; p++) {
        size_t bytes = round_up(shape_elements(&p->shape) * p->source_size + PIECE_SLACK, LINE);
        g->buffer_bytes = max_u64(bytes, g->buffer_bytes);
        sample_bytes += shape_output_elements(&p->shape) * p->output_size;
        all_tables += tables_bytes(p);
        if (p->has_packed) {
            slots += p->shape.stack + 1;
            slot_bytes = max_u64(slot_bytes, p->shape.frame_elements * p->source_size);
        }
    }
    if (!sample_bytes)
        return 0;
    g->worker_bytes = 2 * g->buffer_bytes + (slots ? unpacked_bytes(slots, slot_bytes) : 0);
    int status =
        grow_scratch(self, all_tables + g->worker_bytes * workers_count(self->pool), error);
    if (status)
        return status;
    g->buffers = self->scratch;
    for (plan *p = g->plans; p < g->plans + g->size; p++) {
        p->tables = (float *)g->buffers;
        g->buffers += tables_bytes(p);
        fill_tables(p);
    }
    for (size_t i = 0; slots && i < workers_count(self->pool); i++)
        unpacked_init(unpacked_of(g, g->buffers + i * g->worker_bytes), slots, slot_bytes,
                      g->staged, g->simd);
    g->bypass_cache = g->simd->patch_past_cache && sample_bytes * g->count > self->stream_above;
    workers_run(self->pool, g->count, GRAIN_BYTES / sample_bytes + 1, expand_samples, g);
    g->size = 0;
    for (size_t i = 0; slots && i < workers_count(self->pool); i++) {
        if (unpacked_found_damage(unpacked_of(g, g->buffers + i * g->worker_bytes)))
            return fail(error, -EBADMSG, "a packed frame is damaged.");
    }
    return 0;
}

static plan make_plan(const uint8_t *staged, const staged_output *output, void *destination)
{
    expand_shape shape = shape_simplified(output->shape);
    return (plan){.shape = shape,
                  .frames = (const frame_descriptor *)(staged + output->offset),
                  .out = destination,
                  .has_packed = output->has_packed,
                  .pairs = shape.norm_count ? staged + output->norm_offset : NULL,
                  .source_size = pxr_dtype_size(shape.source_dtype),
                  .output_size = shape_output_size(&shape),
                  .planes = shape.channels_first ? (size_t)shape.lead * shape.channels : shape.lead,
                  .period = shape.channels_first ? 1 : shape.channels};
}

int expander_run(expander *self, const uint8_t *staged, const staged_output *outputs,
                 uint32_t count, void *const *destinations, pxr_error *error)
{
    group g = {.staged = staged, .simd = self->simd};
    for (uint32_t i = 0; i < count; i++) {
        const staged_output *output = &outputs[i];
        if (!destinations[i] || !output->bytes)
            continue;
        if (!output->shape.stack) {
            memcpy(destinations[i], staged + output->offset, output->bytes);
            continue;
        }
        if (g.size == GROUP_OUTPUTS || output->count != g.count) {
            int status = run_group(self, &g, error);
            if (status)
                return status;
        }
        g.count = output->count;
        g.plans[g.size++] = make_plan(staged, output, destinations[i]);
    }
    return run_group(self, &g, error);
}
