#include "tests/fuzz/lossy_check.h"

#include "lib/codec/packed.h"
#include "tests/cuda/ptx/decoding.h"

#include <string.h>

/* More than a band has, of any layout. */
#define MOST_TILES 400

/* Every buffer is exactly as long as is promised, so that ASan sees any access beyond. */
static uint8_t *filled(size_t bytes, int value)
{
    void *memory;
    if (posix_memalign(&memory, 64, bytes))
        abort();
    return memset(memory, value, bytes);
}

static piece_bytes copy_with_slack(const uint8_t *data, size_t bytes)
{
    return (piece_bytes){memcpy(filled(bytes + PIECE_SLACK, 0xFF), data, bytes), bytes};
}

frame_planes lossy_prefix_shape(lossy_prefix prefix)
{
    uint32_t width = prefix.width % 160U + 1;
    uint32_t height = prefix.height % (8 * MOST_TILES / ((width + 7) / 8)) + 1;
    return (frame_planes){.lead = prefix.layout % 3 == 2 ? 3 : 1,
                          .pixels = width * height,
                          .channels = prefix.layout % 3 == 1 ? 3 : 1,
                          .width = width,
                          .size = 1};
}

static bool is_valid(const simd_ops *simd, const frame_planes *shape, lossy_frame it)
{
    return lossy_is_valid(simd, shape, it.own, it.key.data) &&
           (!it.key.data || lossy_is_valid(simd, shape, it.key, false));
}

/* The work memory is kept, as making it would take most of a run. It holds what the last left. */
static uint8_t *decoded(const simd_ops *simd, const frame_planes *shape, lossy_frame it)
{
    static uint8_t *work;
    work = work ? work : filled(lossy_decoding_bytes(), 0x55);
    uint8_t *frame = filled(packed_frame_bytes(shape), simd == &simd_portable ? 0 : 0xAA);
    bool done = lossy_decode(simd, shape, it, frame, simd->fence, work);
    if (simd->fence)
        simd->fence();
    if (!done)
        free(frame);
    return done ? frame : NULL;
}

static const char *check_decoders(const frame_planes *shape, lossy_frame it)
{
    size_t bytes = packed_frame_bytes(shape);
    bool valid = is_valid(&simd_portable, shape, it);
    uint8_t *first = decoded(&simd_portable, shape, it);
    /* A delta may be decoded without the damaged part of its key. */
    if (valid ? !first : first && !lossy_is_valid(&simd_portable, shape, it.own, it.key.data)) {
        free(first);
        return "the decoder refuses just what is damaged";
    }
    const char *problem = NULL;
    for (size_t i = 1; !problem && i < SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i].find();
        uint8_t *other = level ? decoded(level, shape, it) : NULL;
        if (level && (is_valid(level, shape, it) != valid || !other != !first))
            problem = "all levels find the same damage";
        else if (other && memcmp(first, other, bytes) != 0)
            problem = "all decoders agree";
        free(other);
    }
    /* The kernel leaves validation to the host. It gets damaged pieces too, to show its bounds. */
    uint8_t *on_gpu = is_gpus_turn(it.own.bytes) ? filled(bytes, 0) : NULL;
    if (on_gpu && decode_as_a_gpu(shape, true, it.own, it.key, on_gpu) && valid &&
        memcmp(first, on_gpu, bytes) != 0)
        problem = "the GPU's decoder agrees";
    free(on_gpu);
    free(first);
    return problem;
}

const char *lossy_check(const uint8_t *data, size_t size)
{
    lossy_prefix prefix;
    if (size < sizeof prefix)
        return NULL;
    memcpy(&prefix, data, sizeof prefix);
    frame_planes shape = lossy_prefix_shape(prefix);
    size_t key_bytes = min_u64(prefix.key_bytes, size - sizeof prefix);
    size_t own = sizeof prefix + key_bytes;
    lossy_frame it = {.own = copy_with_slack(data + own, size - own)};
    if (key_bytes)
        it.key = copy_with_slack(data + sizeof prefix, key_bytes);
    const char *problem = check_decoders(&shape, it);
    free((void *)it.own.data);
    free((void *)it.key.data);
    return problem;
}

size_t lossy_check_input(lossy_prefix prefix, const uint8_t *key, const uint8_t *frame,
                         uint16_t step, uint8_t *input)
{
    frame_planes shape = lossy_prefix_shape(prefix);
    uint8_t *work = filled(lossy_encoding_bytes(), 0x55);
    uint8_t *out = filled(lossy_room(&shape), 0x55);
    uint8_t *pieces = input + sizeof prefix;
    lossy_source from = {.frame = key, .step = step};
    size_t bytes = lossy_encode(simd_choose(), &shape, &from, out, work);
    memcpy(pieces, out, bytes);
    prefix.key_bytes = frame ? (uint16_t)bytes : 0;
    if (frame && bytes) {
        from = (lossy_source){.frame = frame, .step = step, .key = {pieces, bytes}};
        bytes = bytes > UINT16_MAX ? 0 : lossy_encode(simd_choose(), &shape, &from, out, work);
        memcpy(pieces + prefix.key_bytes, out, bytes);
    }
    memcpy(input, &prefix, sizeof prefix);
    free(work);
    free(out);
    return bytes ? sizeof prefix + prefix.key_bytes + bytes : 0;
}
