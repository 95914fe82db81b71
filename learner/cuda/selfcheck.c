/* A small batch that takes each of the kernels' paths, through the back end as any other would. */
#include "learner/cuda/selfcheck.h"

#include "learner/cuda/invented.h"
#include "lib/codec/delta.h"
#include "lib/codec/piece.h"
#include "lib/error.h"

#include <stdlib.h>
#include <string.h>

#define FRAME_BYTES 1296 /* more than one word of bitmap */
#define STACK 2
#define OBSERVATIONS 2 /* at most. The second is padding */
#define READY_BYTES 1001
#define PLAIN_BYTES 8192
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
};

/*
 * Between them, these have each step of prediction, each number of masks, high lines, each layout,
 * several bands, and rows that are aligned and that are not.
 */
static const struct {
    frame_planes shape; /* lead, pixels, channels, width, size, band_rows */
    bool is_lossy;
    bool is_delta;
    uint32_t seed;
} encoded_cases[] = {
    {{1, 16 * 13, 3, 16, 1, 8}, false, true, 1},  {{2, 21 * 13, 1, 21, 2, 0}, false, true, 2},
    {{1, 65 * 40, 1, 65, 1, 0}, false, false, 3}, {{1, 40 * 16, 3, 40, 1, 0}, true, true, 0},
    {{3, 21 * 13, 1, 21, 1, 0}, true, true, 2},   {{1, 3 * 3100, 1, 3, 1, 0}, true, false, 1},
};

#define PLAIN_CASES (sizeof cases / sizeof *cases)
#define CASES (PLAIN_CASES + sizeof encoded_cases / sizeof *encoded_cases)
#define ALL_BYTES (CASES * OUTPUT_ROOM)

/* Staging, as it is filled. */
typedef struct filling {
    backend *end;
    staging *staged;
    size_t bytes;
    int status;
    pxr_error *error;
} filling;

/* Returns the word at which they start. It does nothing once `status` is set. */
static uint32_t append(filling *self, const void *data, size_t bytes)
{
    size_t at = round_up(self->bytes, 16);
    if (!self->status && !data)
        self->status = fail_no_memory(self->error, "the GPU's self-check");
    if (!self->status && at + bytes > self->staged->capacity)
        self->status = self->end->ops->reserve(self->end, self->staged, 2 * (at + bytes),
                                               self->bytes, self->error);
    if (self->status)
        return 0;
    memcpy(self->staged->host + at, data, bytes);
    self->bytes = at + bytes;
    return (uint32_t)(at / 8);
}

static staged_output append_encoded(filling *self, size_t number)
{
    packed_record record = {.shape = encoded_cases[number].shape,
                            .is_lossy = encoded_cases[number].is_lossy};
    const frame_planes *shape = &record.shape;
    for (size_t is_delta = 0; is_delta <= encoded_cases[number].is_delta; is_delta++) {
        uint64_t seed = encoded_cases[number].seed + is_delta;
        piece_bytes made =
            record.is_lossy ? invent_lossy(shape, is_delta, seed) : invent_packed(shape, seed);
        record.data = append(self, made.data, made.bytes);
        record.bytes = (uint32_t)made.bytes;
        free((void *)made.data);
        record.key = append(self, &record, sizeof record);
        record.key_is_packed = true;
    }
    frame_descriptor frame = {.key = record.key, .ranks = KEY_IS_PACKED};
    uint32_t bytes = shape->lead * shape->pixels * shape->channels * shape->size;
    return (staged_output){
        .offset = 8ULL * append(self, &frame, sizeof frame),
        .bytes = bytes,
        .count = 1,
        .shape = {1, bytes, bytes, 1, 1, bytes, 1, 0, PXR_UINT8, 0, 0, 0, 1, bytes},
        .has_packed = true};
}

static void fill_plain(uint8_t *staged, staged_output *outputs)
{
    enum { PAIRS = 16, KEY = 48, DELTA = 1408, RANKS = 2816, READY = 2880, FRAMES = 3904 };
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
    for (size_t i = 0; i < PLAIN_CASES; i++) {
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
}

static size_t position(size_t output)
{
    return output * OUTPUT_ROOM + (output < PLAIN_CASES ? cases[output].misalignment : 0);
}

/* Expand the batch into `buffer`. If the kernels may be why that fails, `*refused` is set. */
static int expand_with(backend *end, staging *staged, staged_output *outputs, uint8_t *buffer,
                       cuda_stream stream, bool *refused, pxr_error *error)
{
    int status = end->ops->reserve(end, staged, PLAIN_BYTES, 0, error);
    if (status)
        return status;
    fill_plain(staged->host, outputs);
    uint32_t count = end->most_band_bytes ? CASES : PLAIN_CASES;
    filling more = {end, staged, PLAIN_BYTES, 0, error};
    for (size_t i = PLAIN_CASES; i < count; i++)
        outputs[i] = append_encoded(&more, i - PLAIN_CASES);
    if (more.status)
        return more.status;
    void *destinations[CASES];
    for (size_t i = 0; i < CASES; i++)
        destinations[i] = buffer + position(i);
    status = end->ops->upload(end, staged, more.bytes, outputs, count, error);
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
