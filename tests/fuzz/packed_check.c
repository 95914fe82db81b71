#include "tests/fuzz/packed_check.h"

#include "lib/codec/codec.h"
#include "lib/codec/packed.h"
#include "tests/cuda/ptx/decoding.h"

#include <string.h>

/* Every buffer is exactly as long as is promised, so that ASan sees any access beyond. */
static uint8_t *filled(size_t bytes, int value)
{
    uint8_t *memory = malloc(bytes);
    if (!memory)
        abort();
    return memset(memory, value, bytes);
}

typedef struct trial {
    frame_planes shape;
    size_t frame_bytes;
    const uint8_t *key; /* or NULL */
    const uint8_t *piece;
    size_t piece_bytes;
} trial;

/* False if it finds the piece damaged. */
static bool decode_with(const simd_ops *simd, const trial *it, uint8_t *frame)
{
    uint8_t *work = filled(packed_work_bytes(&it->shape), simd == &simd_portable ? 0x55 : 0xFF);
    bool valid = packed_decode(simd, &it->shape, it->piece, it->piece_bytes,
                               (packed_target){frame, it->key, false, false}, work);
    free(work);
    if (valid != packed_is_valid(simd, &it->shape, it->piece, it->piece_bytes) ||
        packed_work_bytes(&it->shape) > packed_most_work_bytes(it->frame_bytes))
        abort();
    return valid;
}

/* The kernel leaves validation to the host. Here it gets damaged pieces too, to show its bounds. */
static bool gpu_decodes(const trial *it, uint8_t *frame)
{
    packed_header header;
    memcpy(&header, it->piece, sizeof header);
    frame_planes shape = it->shape;
    shape.band_rows = header.band_rows < shape.pixels / shape.width ? header.band_rows : 0;
    return is_gpus_turn(it->piece_bytes) &&
           decode_as_a_gpu(&shape, false, (piece_bytes){it->piece, it->piece_bytes},
                           (piece_bytes){it->key, it->frame_bytes}, frame);
}

/* Unless `wanted` is NULL, the piece must be valid and give that. */
static const char *check_decoders(trial it, const uint8_t *wanted)
{
    const char *problem = NULL;
    uint8_t *piece = memcpy(filled(it.piece_bytes + PIECE_SLACK, 0xFF), it.piece, it.piece_bytes);
    uint8_t *first = filled(it.frame_bytes, 0);
    uint8_t *other = filled(it.frame_bytes, 0);
    it.piece = piece;
    bool valid = decode_with(&simd_portable, &it, first);
    if (wanted && (!valid || memcmp(first, wanted, it.frame_bytes) != 0))
        problem = "a piece decodes to its frame";
    for (size_t i = 1; i < SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i].find();
        memset(other, 0xAA, it.frame_bytes);
        if (level && (decode_with(level, &it, other) != valid ||
                      (valid && memcmp(first, other, it.frame_bytes) != 0)))
            problem = "all decoders agree";
    }
    if (gpu_decodes(&it, other) && valid && memcmp(first, other, it.frame_bytes) != 0)
        problem = "the GPU's decoder agrees";
    free(piece);
    free(first);
    free(other);
    return problem;
}

static size_t encode_with(const simd_ops *simd, const trial *it, packed_source *from, uint8_t *out)
{
    uint8_t *work = filled(packed_encoding_bytes(&it->shape), simd == &simd_portable ? 0x55 : 0xFF);
    size_t bytes = packed_encode(simd, &it->shape, from, out, work);
    free(work);
    return bytes;
}

static const char *check_encoders(trial it, packed_source from, const uint8_t *damage)
{
    uint8_t *portable = filled(packed_room(&it.shape), 0x55);
    uint8_t *other = filled(packed_room(&it.shape), 0xFF);
    const packed_source given = from;
    const char *problem = NULL;
    it.piece = portable;
    it.piece_bytes = encode_with(&simd_portable, &it, &from, portable);
    it.key = from.key;
    for (size_t i = 1; i < SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i].find();
        packed_source again = given;
        memset(other, 0xFF, packed_room(&it.shape));
        if (level && (encode_with(level, &it, &again, other) != it.piece_bytes ||
                      again.key != from.key || memcmp(portable, other, it.piece_bytes) != 0))
            problem = "all encoders give the same piece";
    }
    if (it.piece_bytes >= it.frame_bytes)
        problem = "a piece is shorter than its frame";
    else if (!problem && it.piece_bytes)
        problem = check_decoders(it, from.frame);
    if (!problem && it.piece_bytes) {
        portable[(damage[0] | (size_t)damage[1] << 8) % it.piece_bytes] ^= damage[2];
        problem = check_decoders(it, NULL);
    }
    free(portable);
    free(other);
    return problem;
}

/* The input, repeated, as changes to the key a few values on, or to the value before. */
static void make_frame(uint8_t *frame, const trial *it, const uint8_t *data, size_t size)
{
    size_t stride = (size_t)it->shape.channels * it->shape.size;
    size_t scroll = data[0] % 4 * stride;
    for (size_t i = 0; i < it->frame_bytes; i++) {
        uint8_t base = i < stride ? 0 : frame[i - stride];
        frame[i] =
            (uint8_t)((it->key ? it->key[(i + scroll) % it->frame_bytes] : base) + data[i % size]);
    }
}

const char *packed_check(const uint8_t *data, size_t size, bool is_small)
{
    if (size < PACKED_CHECK_PREFIX + 3)
        return NULL;
    uint32_t width = data[0] % (is_small ? 40U : 160U) + 1;
    trial it = {.shape = {.lead = data[2] / 8 % 4 ? 1 : 3,
                          .pixels = width * (data[1] % (is_small ? 8U : 40U) + 1),
                          .channels = data[2] % 4U + 1,
                          .width = width,
                          .size = data[2] & 4 ? 2 : 1},
                .piece = data + PACKED_CHECK_PREFIX,
                .piece_bytes = size - PACKED_CHECK_PREFIX};
    if (it.shape.pixels < 256)
        it.shape = (frame_planes){1, it.shape.pixels, 1, width, it.shape.size, 0};
    if (data[3] / 16 < it.shape.pixels / width)
        it.shape.band_rows = data[3] / 16;
    it.frame_bytes = packed_frame_bytes(&it.shape);
    uint8_t *key = filled(it.frame_bytes, 0);
    uint8_t *frame = filled(it.frame_bytes, 0);
    for (uint32_t i = 0; i < it.frame_bytes; i++)
        key[i] = (uint8_t)((uint64_t)i * i * 2654435761U >> 13);
    it.key = data[3] & 1 ? key : NULL;
    make_frame(frame, &it, it.piece, it.piece_bytes);
    packed_source from = {.frame = frame,
                          .key = it.key,
                          .max_error = data[3] & 2 ? data[4] : 0,
                          .doubts_key = data[3] & 8};
    if (from.max_error && data[3] & 4)
        simd_portable.coarsen(frame, it.frame_bytes, it.shape.size, from.max_error);
    const char *problem = check_decoders(it, NULL);
    /* Encoding takes far longer than the rest. */
    if (!problem && (!is_small || size % 3 == 0))
        problem = check_encoders(it, from, data + 5);
    free(key);
    free(frame);
    return problem;
}
