/* A small batch that takes each of the kernels' paths, through the back end as any other would. */
#include "learner/cuda/selfcheck.h"

#include "lib/codec/delta.h"
#include "lib/codec/packed.h"
#include "lib/codec/piece.h"
#include "lib/error.h"

#include <stdlib.h>
#include <string.h>

#define FRAME_BYTES 1296 /* more than one word of bitmap */
#define STACK 2
#define OBSERVATIONS 2 /* at most. The second is padding */
#define READY_BYTES 1001
#define STAGED_BYTES 16384
#define MOST_RUN 1088 /* more than a word for each thread */
#define OUTPUT_ROOM ((size_t)OBSERVATIONS * STACK * FRAME_BYTES * 4 + 16)

static const struct {
    expand_shape shape;
    int16_t shift;
    size_t misalignment;
    uint32_t observations;
} cases[] = {
    /* stack, chunk, frame_elements, lead, height, width, channels, norm_count, dtypes, flags, crop
     */
    {{STACK, 1296, 1296, STACK, 36, 36, 1, 0, PXR_UINT8, 0, 0, 0, 36, 36}, 0, 0, 2},
    {{STACK, 1296, 1296, STACK, 36, 36, 1, 0, PXR_UINT8, PXR_FLOAT32, 1, 0, 15, 36}, 0, 0, 2},
    {{STACK, 1296, 1296, STACK, 36, 36, 1, 2, PXR_UINT8, PXR_FLOAT16, 1, 0, 15, 36}, 0, 0, 1},
    {{STACK, 1296, 1296, STACK, 18, 24, 3, 3, PXR_UINT8, PXR_FLOAT32, 1, 1, 6, 24}, -2, 4, 1},
    {{STACK, 1, 1296, 1, 36, 36, STACK, 0, PXR_UINT8, 0, 0, 0, 9, 34}, 30, 3, 2},
    {{STACK, 324, 324, STACK, 18, 18, 1, 1, PXR_FLOAT32, PXR_BFLOAT16, 1, 0, 18, 18}, 0, 0, 1},
    {{STACK, 1, 1296, 1, 36, 36, STACK, 0, PXR_UINT8, 0, 0, 0, 33, 34}, 4, 0, 1},
    {{STACK, 1296, 1296, STACK, 18, 24, 3, 3, PXR_UINT8, PXR_BFLOAT16, 1, 1, 9, 20}, -2, 0, 1},
    {{0}, 0, 0, 0},
    {{0}, 0, 1, 0},
    /* Packed: two uint8 frames of three planes, and one uint16 frame. */
    {{STACK, 528, 528, STACK, 11, 16, 3, 0, PXR_UINT8, 0, 0, 0, 11, 16}, 0, 0, 1},
    {{1, 1040, 1040, 1, 26, 40, 1, 0, PXR_UINT16, 0, 0, 0, 26, 40}, 0, 0, 1},
};
#define PLAIN_CASES (CASES - 2)
#define CASES (sizeof cases / sizeof *cases)
#define ALL_BYTES (CASES * OUTPUT_ROOM)

/* How a plane is predicted, and one in how many of its residuals is not 0. */
typedef struct plane_recipe {
    uint8_t mode;
    uint32_t spacing;
} plane_recipe;

/* Write a record and its piece at word `*end`, and return that word. */
static uint32_t add_packed(uint8_t *staged, uint32_t *end, packed_record record,
                           packed_header header, const plane_recipe *planes)
{
    _Alignas(64) uint8_t run[MOST_RUN + PACKING_SLACK] = {0};
    _Alignas(64) uint8_t work[2 * MOST_RUN];
    uint32_t word = *end;
    record.data = word + sizeof record / 8;
    uint8_t *start = staged + 8 * (size_t)record.data;
    uint8_t *out = (uint8_t *)memcpy(start, &header, sizeof header) + sizeof header;
    size_t count = round_up(record.shape.pixels, RUN_UNIT);
    for (const plane_recipe *plane = planes; plane < planes + record.shape.channels; plane++) {
        *out++ = plane->mode;
        for (size_t byte = 0; byte < record.shape.size; byte++) {
            for (size_t i = 0; i < count; i++)
                run[i] = i % (plane->spacing + 90 * byte) ? 0 : (uint8_t) ~(i * 37) >> i / 8 % 7;
            out = run_write(&simd_portable, out, run, count, work);
        }
    }
    record.bytes = (uint32_t)(out - start);
    memcpy(staged + 8 * (size_t)word, &record, sizeof record);
    *end = record.data + (record.bytes + 7) / 8;
    return word;
}

/* Between them, these frames have each step of prediction and each number of masks. */
static void fill_packed(uint8_t *staged, uint32_t end, staged_output *outputs)
{
    frame_planes colour = {1, 176, 3, 16, 1, 0};
    uint32_t key =
        add_packed(staged, &end, (packed_record){.shape = colour}, (packed_header){0},
                   (plane_recipe[]){{MODE_LEFT, 1}, {MODE_UP | MODE_PLANE, 5}, {MODE_PLANE, 70}});
    uint32_t delta = add_packed(staged, &end,
                                (packed_record){.shape = colour, .key = key, .key_is_packed = true},
                                (packed_header){.shift = 51, .max_error = 2},
                                (plane_recipe[]){{0, 1}, {MODE_UP, 70}, {0, 5}});
    uint32_t depth = add_packed(staged, &end, (packed_record){.shape = {1, 1040, 1, 40, 2}},
                                (packed_header){0}, &(plane_recipe){MODE_LEFT | MODE_UP, 1});
    frame_descriptor *frames = (frame_descriptor *)(staged + outputs[0].offset);
    frames[0] = (frame_descriptor){.key = key, .ranks = KEY_IS_PACKED};
    frames[1] = (frame_descriptor){.key = delta, .ranks = KEY_IS_PACKED};
    *(frame_descriptor *)(staged + outputs[1].offset) =
        (frame_descriptor){.key = depth, .ranks = KEY_IS_PACKED};
    outputs[0].has_packed = outputs[1].has_packed = true;
}

static void fill_staging(uint8_t *staged, staged_output *outputs)
{
    enum { PAIRS = 16, KEY = 48, DELTA = 1408, RANKS = 2816, READY = 2880, FRAMES = 3904 };
    enum { PACKED = FRAMES + CASES * OBSERVATIONS * STACK * sizeof(frame_descriptor) };
    static const float pairs[] = {0.485F, 0.229F, 0.456F, 0.224F, -0.406F, 3.0F};
    uint8_t frame[FRAME_BYTES];
    for (size_t i = 0; i < FRAME_BYTES; i++) {
        staged[KEY + i] = (uint8_t)(i * 7 + i / 256);
        frame[i] = (uint8_t)(staged[KEY + i] + (i / 8 % 5 < 2 ? 101 : 0));
    }
    delta_encode(&simd_portable, staged + DELTA, frame, staged + KEY, FRAME_BYTES);
    delta_ranks((uint32_t *)(staged + RANKS), staged + DELTA, FRAME_BYTES);
    memcpy(staged + PAIRS, pairs, sizeof pairs);
    memcpy(staged + READY, frame, READY_BYTES);

    frame_descriptor *frames = (frame_descriptor *)(staged + FRAMES);
    for (size_t i = 0; i < CASES; i++) {
        const expand_shape *shape = &cases[i].shape;
        outputs[i] = (staged_output){.offset = READY, .bytes = READY_BYTES};
        if (!shape->stack)
            continue;
        outputs[i] = (staged_output){
            .offset = (uint64_t)((uint8_t *)frames - staged),
            .bytes =
                cases[i].observations * shape_output_elements(shape) * shape_output_size(shape),
            .count = cases[i].observations,
            .norm_offset = PAIRS,
            .shape = *shape,
        };
        int16_t s = cases[i].shift;
        *frames++ = (frame_descriptor){KEY / 8, 0, 0, s, (int16_t)(-s / 2)};
        *frames++ = (frame_descriptor){KEY / 8, DELTA / 8, RANKS / 8, s, (int16_t)(-s / 2)};
        *frames++ = (frame_descriptor){0};
        *frames++ = (frame_descriptor){0};
    }
    fill_packed(staged, PACKED / 8, outputs + PLAIN_CASES);
}

static size_t position(size_t output)
{
    return output * OUTPUT_ROOM + cases[output].misalignment;
}

/* Expand the batch into `buffer`. If the kernels may be why that fails, `*refused` is set. */
static int expand_with(backend *end, staging *staged, staged_output *outputs, uint8_t *buffer,
                       cuda_stream stream, bool *refused, pxr_error *error)
{
    int status = end->ops->reserve(end, staged, STAGED_BYTES, 0, error);
    if (status)
        return status;
    fill_staging(staged->host, outputs);
    uint32_t count = end->decodes_packed ? CASES : PLAIN_CASES;
    void *destinations[CASES];
    for (size_t i = 0; i < CASES; i++)
        destinations[i] = buffer + position(i);
    status = end->ops->upload(end, staged, STAGED_BYTES, outputs, count, error);
    if (!status)
        status = end->ops->expand(end, staged, outputs, count, destinations, stream, error);
    *refused = status && status != -ENOMEM;
    return status;
}

static int expand_on_host(workers *pool, staged_output *outputs, uint8_t *result, pxr_error *error)
{
    backend *end = NULL;
    staging staged = {0};
    bool refused;
    int status = host_backend_open(pool, &end, error);
    if (status)
        return status;
    status = expand_with(end, &staged, outputs, result, NULL, &refused, error);
    end->ops->release(end, &staged);
    end->ops->close(end);
    return status;
}

static int expand_on_gpu(const gpu *device, workers *pool, uint8_t *result, bool *refused,
                         pxr_error *error)
{
    /* A stream of its own, so that the check does not wait behind the program's work. */
    cuda_stream stream = NULL;
    int status = driver_check(driver.stream_create(&stream, DRIVER_STREAM_NON_BLOCKING),
                              "create a CUDA stream", error);
    if (status)
        return status;
    cuda_address address = 0;
    backend *end = NULL;
    status = driver_check(driver.allocate(&address, ALL_BYTES), "allocate GPU memory", error);
    bool allocated = !status;
    if (!status)
        status = gpu_backend_open(device, pool, &end, error);
    if (!status) {
        staging staged = {0};
        staged_output outputs[CASES];
        uint8_t *buffer = (uint8_t *)(uintptr_t)address;
        status = expand_with(end, &staged, outputs, buffer, stream, refused, error);
        if (!status)
            status = driver_read(result, address, ALL_BYTES, stream, error);
        if (status)
            driver.stream_wait(stream);
        end->ops->release(end, &staged);
        end->ops->close(end);
    }
    if (allocated)
        driver.deallocate(address);
    driver.stream_destroy(stream);
    return status;
}

int gpu_self_check(const gpu *device, const char **fault, pxr_error *error)
{
    uint8_t *results = calloc(2, ALL_BYTES);
    if (!results)
        return fail_no_memory(error, "the GPU's self-check");
    workers *pool = NULL;
    staged_output outputs[CASES];
    bool refused = false;
    int status = workers_create(1, &pool, error);
    if (!status)
        status = expand_on_host(pool, outputs, results, error);
    if (!status)
        status = expand_on_gpu(device, pool, results + ALL_BYTES, &refused, error);
    *fault = refused ? "the driver would not launch it" : NULL;
    size_t count = device->code.functions[KERNEL_UNPACK] ? CASES : PLAIN_CASES;
    for (size_t i = 0; !status && i < count; i++) {
        if (memcmp(results + position(i), results + ALL_BYTES + position(i), outputs[i].bytes) != 0)
            *fault = "its result differs from the CPU's";
    }
    workers_free(pool);
    free(results);
    return refused ? 0 : status;
}
