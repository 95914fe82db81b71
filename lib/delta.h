/*
 * The delta codec. A frame is zero-padded to 8-byte words. Its delta is a bitmap, padded to 8
 * bytes, whose bit i (little-endian) says that word i differs from the key; then those words.
 */
#ifndef PXR_LIB_DELTA_H
#define PXR_LIB_DELTA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Vector code may touch this many bytes past the end of a delta or a key. */
#define DELTA_SLACK 64

static inline size_t delta_padded_bytes(size_t frame_bytes)
{
    return (frame_bytes + 7) & ~(size_t)7;
}

static inline size_t delta_bitmap_bytes(size_t frame_bytes)
{
    return (delta_padded_bytes(frame_bytes) / 8 + 63) / 64 * 8;
}

static inline size_t delta_max_bytes(size_t frame_bytes)
{
    return delta_bitmap_bytes(frame_bytes) + delta_padded_bytes(frame_bytes);
}

/* All are padded frames. `delta` needs delta_max_bytes() + DELTA_SLACK. Returns its length. */
size_t delta_encode(uint8_t *delta, const uint8_t *frame, const uint8_t *key, size_t frame_bytes,
                    bool avx2);

/* Whether `length` untrusted bytes are a delta that is safe to decode. */
bool delta_is_valid(const uint8_t *delta, size_t length, size_t frame_bytes, bool avx2);

/* Write exactly `frame_bytes` to `frame`, from a padded key and a valid delta, or NULL for none. */
void delta_decode(uint8_t *frame, const uint8_t *key, const uint8_t *delta, size_t frame_bytes,
                  bool avx2);

/* The same, but past the cache where alignment allows. For frames that will not be read soon. */
void delta_stream(uint8_t *frame, const uint8_t *key, const uint8_t *delta, size_t frame_bytes,
                  bool avx2);

/* Order this thread's stores that went past the cache before its later stores. */
void delta_stream_fence(void);

/* For each 32 bits of bitmap, count the bits set before them: delta_bitmap_bytes() / 4 ranks. */
void delta_ranks(uint32_t *ranks, const uint8_t *delta, size_t frame_bytes);

#endif
