#include "tests/cuda/ptx/decoding.h"

#include "learner/cuda/unpacking.h"
#include "lib/codec/packed.h"
#include "lib/codec/piece.h"
#include "tests/cuda/ptx/machine.h"

#include <stdio.h>
#include <stdlib.h>

#define DEVICE_ADDRESS 0x1000000
#define UNWRITTEN 0xDD

static ptx_range device;

static void stop_at(const char *fault)
{
    fprintf(stderr, "the GPU's decoder: %s\n", fault);
    abort();
}

static ptx_range allocation(uint64_t address)
{
    (void)address;
    return device;
}

static cuda_result launch(cuda_function function, unsigned columns, unsigned rows, unsigned layers,
                          unsigned threads, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, cuda_stream stream, void **parameters,
                          void **extra)
{
    (void)layers, (void)threads_y, (void)threads_z, (void)shared_bytes, (void)stream, (void)extra;
    const char *fault = ptx_run(&(ptx_launch){(const ptx_kernel *)function, parameters[0], columns,
                                              rows, threads, .allocation = allocation});
    if (fault)
        stop_at(fault);
    return 0;
}

static uint32_t append(uint8_t *staged, size_t *end, const void *data, size_t bytes)
{
    size_t at = *end;
    memcpy(staged + at, data, bytes);
    *end = round_up(at + bytes, 8);
    return (uint32_t)(at / 8);
}

/* A descriptor, the records and their bytes. Returns their end. */
static size_t stage(uint8_t *staged, packed_record record, piece_bytes own, piece_bytes key)
{
    size_t end = sizeof(frame_descriptor);
    record.data = key.data ? append(staged, &end, key.data, key.bytes) : 0;
    record.bytes = (uint32_t)key.bytes;
    record.key =
        key.data && record.is_lossy ? append(staged, &end, &record, sizeof record) : record.data;
    record.key_is_packed = key.data && record.is_lossy;
    record.data = append(staged, &end, own.data, own.bytes);
    record.bytes = (uint32_t)own.bytes;
    *(frame_descriptor *)staged =
        (frame_descriptor){append(staged, &end, &record, sizeof record), .ranks = KEY_IS_PACKED};
    return end;
}

bool decode_as_a_gpu(const frame_planes *shape, bool is_lossy, piece_bytes own, piece_bytes key,
                     uint8_t *frame)
{
    const ptx_module *module = &translated_ptx;
    if (!module || (!is_lossy && packed_band_bytes(shape) > BAND_ROOM))
        return false;
    size_t frame_bytes = packed_frame_bytes(shape);
    size_t room = own.bytes + key.bytes + frame_bytes + 1024;
    uint8_t *before = malloc(2 * room);
    if (!before)
        abort();
    memset(before, UNWRITTEN, room);
    size_t bytes = stage(before, (packed_record){*shape, .is_lossy = is_lossy}, own, key);
    staged_output output = {.count = 1, .shape = {.stack = 1}, .has_packed = true};
    unpacking plan = unpacking_measure(before, bytes, &output, 1);
    unpacking_plan(&plan, before, &output, 1, NULL);
    uint8_t *after = memcpy(before + room, before, room);
    device = (ptx_range){DEVICE_ADDRESS, plan.end, after};

    kernels code;
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        code.functions[i] = (cuda_function)ptx_find(module, (const char *[]){KERNEL_NAMES}[i]);
    driver_table real = driver;
    driver.launch = launch;
    unpacking_launch(&plan, &code, DEVICE_ADDRESS, NULL);
    driver = real;

    uint8_t *decoded = after + 8 * (size_t)((frame_descriptor *)before)->key;
    memcpy(frame, decoded, frame_bytes);
    memset(decoded, UNWRITTEN, frame_bytes);
    if (memcmp(before, after, room) != 0)
        stop_at("it wrote outside the frame");
    free(before);
    return true;
}
