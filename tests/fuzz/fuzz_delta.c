/* Any bytes as a delta, after the frame's length in two bytes. Both code paths must agree. */
#include "lib/cpu.h"
#include "lib/delta.h"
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

static void check_decoders(const uint8_t *wanted, const uint8_t *key, const uint8_t *delta,
                           size_t bytes)
{
    for (int way = 0; way < (cpu_use_avx2() ? 4 : 2); way++) {
        void *frame = NULL;
        require(!posix_memalign(&frame, 32, bytes), "there is memory", NULL);
        (way % 2 ? delta_stream : delta_decode)(frame, key, delta, bytes, way / 2);
        delta_stream_fence();
        require(memcmp(frame, wanted, bytes) == 0, "every decoder gives the frame", NULL);
        free(frame);
    }
}

static void check_encoders(const uint8_t *frame, const uint8_t *key, size_t bytes)
{
    uint8_t *portable = zeros(delta_max_bytes(bytes) + DELTA_SLACK);
    uint8_t *vector = zeros(delta_max_bytes(bytes) + DELTA_SLACK);
    size_t padded = delta_padded_bytes(bytes);
    size_t length = delta_encode(portable, frame, key, padded, false);
    require(delta_encode(vector, frame, key, padded, cpu_use_avx2()) == length &&
                memcmp(portable, vector, length) == 0,
            "both encoders give the same delta", NULL);
    require(delta_is_valid(portable, length, bytes, false), "an encoded delta is valid", NULL);
    check_decoders(frame, key, portable, bytes);
    free(portable);
    free(vector);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    size_t bytes = (data[0] | (size_t)data[1] << 8) % LARGEST_FRAME + 1;
    size_t length = size - 2;
    uint8_t *delta = memcpy(zeros(length + DELTA_SLACK), data + 2, length);
    uint8_t *key = zeros(delta_padded_bytes(bytes) + DELTA_SLACK);
    uint8_t *frame = zeros(delta_padded_bytes(bytes));
    for (size_t i = 0; i < bytes; i++)
        key[i] = (uint8_t)(i * 7 + 1);
    bool valid = delta_is_valid(delta, length, bytes, false);
    require(delta_is_valid(delta, length, bytes, cpu_use_avx2()) == valid,
            "both checks give the same answer", NULL);
    if (valid) {
        decode_plainly(frame, key, delta, bytes);
        check_decoders(frame, key, delta, bytes);
    } else {
        /* Few inputs are valid deltas, so the others serve as the start of a frame. */
        memcpy(frame, key, bytes);
        memcpy(frame, delta, length < bytes ? length : bytes);
    }
    check_encoders(frame, key, bytes);
    free(delta);
    free(key);
    free(frame);
    return 0;
}
