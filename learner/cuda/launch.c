#include "learner/cuda/launch.h"

#include "lib/codec/delta.h"

/* Keeps the kernel's indices within 31 bits. One observation always fits. */
#define LAUNCH_ELEMENTS ((size_t)1 << 30)
/* Enough to fill a GPU. Threads loop over what is larger. */
#define COPY_BLOCKS 2048
/* A block that makes fewer elements than this would leave most of its threads idle. */
#define LEAST_PER_BLOCK 512

_Static_assert(PXR_MAX_STEP <= LAUNCH_ELEMENTS, "an observation fits in one launch");
_Static_assert(sizeof(frame_descriptor) == DESCRIPTOR_BYTES &&
                   offsetof(frame_descriptor, key) == 0 && offsetof(frame_descriptor, delta) == 4 &&
                   offsetof(frame_descriptor, ranks) == DESCRIPTOR_RANKS &&
                   offsetof(frame_descriptor, shift_y) == DESCRIPTOR_SHIFTS &&
                   offsetof(frame_descriptor, shift_x) == DESCRIPTOR_SHIFTS + 2,
               "the kernel reads descriptors by offset");

divider make_divider(uint32_t divisor)
{
    divisor = divisor ? divisor : 1;
    uint32_t shift = 0;
    while (1ULL << shift < divisor)
        shift++;
    uint64_t multiplier = (((1ULL << shift) - divisor) << 32) / divisor + 1;
    return (divider){.divisor = divisor, .multiplier = (uint32_t)multiplier, .shift = shift};
}

static uint64_t blocks_for(uint64_t bytes)
{
    return (bytes - 1) / ((uint64_t)BLOCK_THREADS * VECTOR_BYTES) + 1;
}

static uint32_t parts_of(size_t whole, size_t most)
{
    return (uint32_t)((whole - 1) / most + 1);
}

/* Observations for one launch. */
typedef struct job {
    const expand_shape *shape;
    frame_list frames;
    cuda_address pairs;
    cuda_address out;
    uint32_t count;
    bool moved;
} job;

/* Each of the plan_ functions fills in a kernel's arguments and returns its blocks, or 0 to pass.
 */

static uint32_t plan_decode(const job *j, decode_arguments *a)
{
    const expand_shape *shape = j->shape;
    size_t bytes = shape->frame_elements * shape_output_size(shape);
    if (j->moved || shape->convert || shape->chunk != shape->frame_elements ||
        shape->frame_elements < LEAST_PER_BLOCK || bytes % 8 || j->out % 8)
        return 0;
    *a = (decode_arguments){.frames = j->frames,
                            .out = j->out,
                            .words = (uint32_t)(bytes / 8),
                            .parts = make_divider(parts_of(bytes / 8, PART_WORDS))};
    return j->count * shape->stack * a->parts.divisor;
}

static uint32_t plan_tiles(const job *j, tile_arguments *a)
{
    const expand_shape *shape = j->shape;
    bool whole_images = shape->chunk == shape->frame_elements && shape->lead % shape->stack == 0;
    if (shape->source_dtype != PXR_UINT8 ||
        (!whole_images && shape->chunk * shape->stack != shape->channels))
        return 0;
    uint32_t layers = whole_images ? 1 : shape->stack;
    uint32_t depth = whole_images ? shape->channels : shape->chunk;
    uint32_t row_bytes = shape->width * depth;
    uint32_t columns = shape->crop_width * shape->channels;
    uint32_t planes = shape->channels_first ? shape->channels : 1;
    uint32_t tables = (uint32_t)min_u64(shape->norm_count, shape->channels);
    uint32_t layer_bytes = TILE_BYTES / layers / 8 * 8;
    /* Rows may start 7 bytes into their first word. */
    uint32_t room = (uint32_t)minus_or_zero(layer_bytes, 7);
    if (!row_bytes || row_bytes > room || !columns || columns / planes % QUAD ||
        tables > TILE_TABLES || j->out % (QUAD * shape_output_size(shape)))
        return 0;
    uint32_t bands = parts_of(shape->crop_height, room / row_bytes);
    *a = (tile_arguments){
        .frames = j->frames,
        .pairs = j->pairs,
        .out = j->out,
        .stack = shape->stack,
        .height = shape->height,
        .width = shape->width,
        .channels = shape->channels,
        .row_bytes = row_bytes,
        .layers = layers,
        .layer_bytes = layer_bytes,
        .rows = shape->crop_height,
        .planes = planes,
        .band_rows = parts_of(shape->crop_height, bands),
        .output_dtype = shape->output_dtype,
        .convert = shape->convert,
        .bands = make_divider(bands),
        .lead = make_divider(shape->lead),
        .images_per_frame = make_divider(shape->lead / (shape->stack / layers)),
        .depth = make_divider(depth),
        .pixel = make_divider(shape->channels / planes),
        .quads = make_divider(columns / planes / QUAD),
        .row_step = make_divider(BLOCK_THREADS * QUAD / columns),
        .tables = make_divider(tables),
        .norm = make_divider(shape->norm_count),
    };
    return a->band_rows * columns < LEAST_PER_BLOCK ? 0 : j->count * shape->lead * bands;
}

static uint32_t longest_run(const expand_arguments *a, const expand_shape *shape, bool moved)
{
    if (moved || (shape->norm_count > 1 && shape->channels > 1))
        return 1;
    uint32_t plane = shape->norm_count > 1 ? shape->height * shape->width : 0;
    /* The largest power of two that divides them all. */
    uint32_t all = 8 / a->source_size | a->lanes | shape->chunk | plane | a->skew;
    return all & -all;
}

static uint32_t plan_expand(const job *j, expand_arguments *a)
{
    const expand_shape *shape = j->shape;
    uint32_t elements = (uint32_t)shape_output_elements(shape);
    uint32_t output_size = (uint32_t)shape_output_size(shape);
    *a = (expand_arguments){
        .frames = j->frames,
        .pairs = j->pairs,
        .aligned_out = j->out - j->out % VECTOR_BYTES,
        .skew = (uint32_t)(j->out % VECTOR_BYTES) / output_size,
        .elements = j->count * elements,
        .lanes = VECTOR_BYTES / output_size,
        .source_dtype = shape->source_dtype,
        .source_size = (uint32_t)pxr_dtype_size(shape->source_dtype),
        .output_dtype = shape->output_dtype,
        .output_size = output_size,
        .convert = shape->convert,
        .channels_first = shape->channels_first,
        .locates = j->moved || shape->norm_count > 1,
        .height = shape->height,
        .width = shape->width,
        .observation = make_divider(elements),
        .stack = make_divider(shape->stack),
        .chunk = make_divider(shape->chunk),
        .rows = make_divider(shape->crop_height),
        .columns = make_divider(shape->crop_width),
        .channels = make_divider(shape->channels),
        .norm = make_divider(shape->norm_count),
    };
    a->run = longest_run(a, shape, j->moved);
    return (uint32_t)blocks_for((uint64_t)(a->skew + a->elements) * output_size);
}

static cuda_result launch_job(const kernels *code, const job *j, cuda_stream stream)
{
    kernel_arguments a;
    enum kernel kernel = KERNEL_DECODE;
    uint32_t blocks = plan_decode(j, &a.decode);
    if (!blocks) {
        kernel = KERNEL_TILES;
        blocks = plan_tiles(j, &a.tiles);
    }
    if (!blocks) {
        kernel = KERNEL_EXPAND;
        blocks = plan_expand(j, &a.expand);
    }
    return driver.launch(code->functions[kernel], blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream,
                         (void *[]){&a}, NULL);
}

static bool any_shift(const frame_descriptor *frames, uint64_t count, uint32_t stack)
{
    for (uint64_t i = 0; i < count * stack; i += stack) {
        if (frames[i].shift_y || frames[i].shift_x)
            return true;
    }
    return false;
}

static cuda_result launch_observations(const kernels *code, const uint8_t *staged,
                                       cuda_address twin, const staged_output *output,
                                       cuda_address out, cuda_stream stream)
{
    expand_shape shape = shape_simplified(output->shape);
    const frame_descriptor *frames = (const frame_descriptor *)(staged + output->offset);
    size_t frame_bytes = shape.frame_elements * pxr_dtype_size(shape.source_dtype);
    size_t elements = shape_output_elements(&shape);
    job j = {.shape = &shape,
             .frames = {.staged = twin, .bitmap_bytes = delta_bitmap_bytes(frame_bytes)},
             .pairs = shape.norm_count ? twin + output->norm_offset : 0,
             .moved = shape.channels_first || shape_is_cropped(&shape) ||
                      any_shift(frames, output->count, shape.stack)};
    /* A crop may have fewer elements than frames, which are counted in 31 bits too. */
    uint64_t most = LAUNCH_ELEMENTS / max_u64(elements, shape.stack);
    cuda_result result = 0;
    for (uint64_t first = 0; first < output->count && !result; first += most) {
        j.count = (uint32_t)min_u64(output->count - first, most);
        j.frames.descriptors = twin + output->offset + first * shape.stack * DESCRIPTOR_BYTES;
        j.out = out + first * elements * shape_output_size(&shape);
        result = launch_job(code, &j, stream);
    }
    return result;
}

static cuda_result launch_copies(const kernels *code, copy_arguments *a, unsigned jobs,
                                 cuda_stream stream)
{
    uint64_t blocks = 1;
    for (unsigned i = 0; i < jobs; i++)
        blocks = max_u64(blocks, blocks_for(a->jobs[i].bytes));
    return driver.launch(code->functions[KERNEL_COPY], (unsigned)min_u64(blocks, COPY_BLOCKS), jobs,
                         1, BLOCK_THREADS, 1, 1, 0, stream, (void *[]){a}, NULL);
}

cuda_result launch_outputs(const kernels *code, const uint8_t *staged, cuda_address twin,
                           const staged_output *outputs, uint32_t count, void *const *destinations,
                           cuda_stream stream)
{
    copy_arguments copies = {0};
    unsigned jobs = 0;
    cuda_result result = 0;
    for (uint32_t i = 0; i < count && !result; i++) {
        cuda_address out = (uintptr_t)destinations[i];
        if (!out || !outputs[i].bytes)
            continue;
        if (outputs[i].shape.stack) {
            result = launch_observations(code, staged, twin, &outputs[i], out, stream);
            continue;
        }
        copies.jobs[jobs++] = (copy_job){out, twin + outputs[i].offset, outputs[i].bytes};
        if (jobs == COPY_JOBS) {
            result = launch_copies(code, &copies, jobs, stream);
            jobs = 0;
        }
    }
    return jobs && !result ? launch_copies(code, &copies, jobs, stream) : result;
}
