/* Any bytes as a delta, after the frame's length in two bytes. Every level must agree. */
#include "lib/codec/delta.h"
#include "tests/fuzz/harness.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_FRAME 8192

static uint8_t *zeros(size_t bytes)
{
    uint8_t *memory = calloc(1, bytes);
    require(memory, "there is memory", NULL);
    return memory;
}

/* Straight from the specification, a byte at a time. */
static void decode_plainly(uint8_t *frame, const uint8_t *key, const uint8_t *delta, size_t bytes)
{
    uint32_t ranks[LARGEST_FRAME / 8 / 32];
    delta_ranks(ranks, delta, bytes);
    const uint8_t *words = delta + delta_bitmap_bytes(bytes);
    size_t used = 0;
    for (size_t word = 0; word * 8 < bytes; word++) {
        require(word % 32 || ranks[word / 32] == used, "ranks count the words before", NULL);
        bool differs = delta[word / 8] >> word % 8 & 1;
        memcpy(frame + word * 8, differs ? words + 8 * used++ : key + word * 8,
               bytes - word * 8 < 8 ? bytes - word * 8 : 8);
    }
}

static void check_decoders(const simd_ops *level, const uint8_t *wanted, const uint8_t *key,
                           const uint8_t *delta, size_t bytes)
{
    simd_patch *patches[] = {level->patch, level->patch_past_cache};
    for (size_t way = 0; way < 2 && patches[way]; way++) {
        void *frame = NULL;
        require(!posix_memalign(&frame, 32, bytes), "there is memory", NULL);
        delta_decode(patches[way], frame, key, delta, bytes);
        if (level->fence)
            level->fence();
        require(memcmp(frame, wanted, bytes) == 0, "every decoder gives the frame", NULL);
        free(frame);
    }
}

static void check_encoders(const simd_ops *level, const uint8_t *frame, const uint8_t *key,
                           size_t bytes)
{
    uint8_t *portable = zeros(delta_max_bytes(bytes) + PIECE_SLACK);
    uint8_t *vector = zeros(delta_max_bytes(bytes) + PIECE_SLACK);
    size_t length = delta_encode(&simd_portable, portable, frame, key, bytes);
    require(delta_encode(level, vector, frame, key, bytes) == length &&
                memcmp(portable, vector, length) == 0,
            "both encoders give the same delta", NULL);
    require(delta_is_valid(&simd_portable, portable, length, bytes), "an encoded delta is valid",
            NULL);
    check_decoders(level, frame, key, portable, bytes);
    free(portable);
    free(vector);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    size_t bytes = (data[0] | (size_t)data[1] << 8) % LARGEST_FRAME + 1;
    size_t length = size - 2;
    uint8_t *delta = memcpy(zeros(length + PIECE_SLACK), data + 2, length);
    uint8_t *key = zeros(padded_bytes(bytes) + PIECE_SLACK);
    uint8_t *frame = zeros(padded_bytes(bytes));
    for (size_t i = 0; i < bytes; i++)
        key[i] = (uint8_t)(i * 7 + 1);
    bool valid = delta_is_valid(&simd_portable, delta, length, bytes);
    if (valid) {
        decode_plainly(frame, key, delta, bytes);
    } else {
        /* Few inputs are valid deltas, so the others serve as the start of a frame. */
        memcpy(frame, key, bytes);
        memcpy(frame, delta, length < bytes ? length : bytes);
    }
    for (size_t i = 0; i < SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i].find();
        if (!level)
            continue;
        require(delta_is_valid(level, delta, length, bytes) == valid,
                "all checks give the same answer", NULL);
        if (valid)
            check_decoders(level, frame, key, delta, bytes);
        check_encoders(level, frame, key, bytes);
    }
    free(delta);
    free(key);
    free(frame);
    return 0;
}
