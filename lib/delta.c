#include "lib/delta.h"

#include "lib/cpu.h"

#include <string.h>

#if HAVE_AVX2
#include <immintrin.h>
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are little-endian");

static inline uint64_t load_word(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Encode words [begin, end) into a bitmap that is zero there. Returns the end of the output. */
static uint8_t *encode_words(uint8_t *bitmap, uint8_t *out, const uint8_t *frame,
                             const uint8_t *key, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++) {
        uint64_t word = load_word(frame + 8 * i);
        size_t differs = word != load_word(key + 8 * i);
        memcpy(out, &word, sizeof word);
        out += 8 * differs;
        bitmap[i / 8] |= (uint8_t)(differs << (i % 8));
    }
    return out;
}

static inline __attribute__((always_inline)) size_t count_bits(const uint8_t *bitmap, size_t bytes)
{
    size_t count = 0;
    for (size_t at = 0; at < bytes; at += 8)
        count += (size_t)__builtin_popcountll(load_word(bitmap + at));
    return count;
}

#if HAVE_AVX2
#define LANES(a, b, c, d)                                                                          \
    {                                                                                              \
        2 * (a), 2 * (a) + 1, 2 * (b), 2 * (b) + 1, 2 * (c), 2 * (c) + 1, 2 * (d), 2 * (d) + 1     \
    }

/* For each four bits of bitmap, the permutation that moves the changed words to the front. */
static const _Alignas(32) int32_t pack_lanes[16][8] = {
    LANES(0, 0, 0, 0), LANES(0, 0, 0, 0), LANES(1, 0, 0, 0), LANES(0, 1, 0, 0),
    LANES(2, 0, 0, 0), LANES(0, 2, 0, 0), LANES(1, 2, 0, 0), LANES(0, 1, 2, 0),
    LANES(3, 0, 0, 0), LANES(0, 3, 0, 0), LANES(1, 3, 0, 0), LANES(0, 1, 3, 0),
    LANES(2, 3, 0, 0), LANES(0, 2, 3, 0), LANES(1, 2, 3, 0), LANES(0, 1, 2, 3),
};

/* Its inverse. A negative lane keeps the key's word. */
static const _Alignas(32) int32_t unpack_lanes[16][8] = {
    LANES(-1, -1, -1, -1), LANES(0, -1, -1, -1), LANES(-1, 0, -1, -1), LANES(0, 1, -1, -1),
    LANES(-1, -1, 0, -1),  LANES(0, -1, 1, -1),  LANES(-1, 0, 1, -1),  LANES(0, 1, 2, -1),
    LANES(-1, -1, -1, 0),  LANES(0, -1, -1, 1),  LANES(-1, 0, -1, 1),  LANES(0, 1, -1, 2),
    LANES(-1, -1, 0, 1),   LANES(0, -1, 1, 2),   LANES(-1, 0, 1, 2),   LANES(0, 1, 2, 3),
};

TARGET_AVX2 static inline __m256i load_vector(const void *at)
{
    return _mm256_loadu_si256(at);
}

TARGET_AVX2 static inline unsigned pack_four(uint8_t **out, const uint8_t *frame,
                                             const uint8_t *key)
{
    __m256i words = load_vector(frame);
    __m256i same = _mm256_cmpeq_epi64(words, load_vector(key));
    unsigned changed = (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(same)) ^ 15U;
    _mm256_storeu_si256((void *)*out,
                        _mm256_permutevar8x32_epi32(words, load_vector(pack_lanes[changed])));
    *out += 8 * (size_t)__builtin_popcount(changed);
    return changed;
}

TARGET_AVX2 static uint8_t *encode_lines_avx2(uint8_t *bitmap, uint8_t *out, const uint8_t *frame,
                                              const uint8_t *key, size_t lines)
{
    for (size_t line = 0; line < lines; line++, frame += 64, key += 64) {
        unsigned low = pack_four(&out, frame, key);
        bitmap[line] = (uint8_t)(low | pack_four(&out, frame + 32, key + 32) << 4);
    }
    return out;
}

TARGET_AVX2 static inline __m256i unpack_four(const uint8_t *key, const uint8_t **words,
                                              unsigned changed)
{
    __m256i lanes = load_vector(unpack_lanes[changed]);
    __m256i spread = _mm256_permutevar8x32_epi32(load_vector(*words), lanes);
    *words += 8 * (size_t)__builtin_popcount(changed);
    return _mm256_blendv_epi8(spread, load_vector(key), lanes);
}

TARGET_AVX2 static const uint8_t *decode_lines_avx2(uint8_t *frame, const uint8_t *key,
                                                    const uint8_t *bitmap, const uint8_t *words,
                                                    size_t lines)
{
    for (size_t line = 0; line < lines; line++, frame += 64, key += 64) {
        unsigned changed = bitmap[line];
        _mm256_storeu_si256((void *)frame, unpack_four(key, &words, changed & 15U));
        _mm256_storeu_si256((void *)(frame + 32), unpack_four(key + 32, &words, changed >> 4));
    }
    return words;
}

/* In halves, because the frames of a stack are seldom aligned to 32 bytes. */
TARGET_AVX2 static inline void stream_vector(uint8_t *at, __m256i value)
{
    _mm_stream_si128((void *)at, _mm256_castsi256_si128(value));
    _mm_stream_si128((void *)(at + 16), _mm256_extracti128_si256(value, 1));
}

TARGET_AVX2 static void stream_avx2(uint8_t *frame, const uint8_t *key, const uint8_t *delta,
                                    size_t bytes)
{
    size_t at = 0;
    const uint8_t *words = delta ? delta + delta_bitmap_bytes(bytes) : key;
    for (; at + 64 <= bytes; at += 64) {
        unsigned changed = delta ? delta[at / 64] : 0;
        stream_vector(frame + at, unpack_four(key + at, &words, changed & 15U));
        stream_vector(frame + at + 32, unpack_four(key + at + 32, &words, changed >> 4));
    }
    for (; at < bytes; at += 16) {
        unsigned changed = delta ? delta[at / 64] >> at / 8 % 8 & 3U : 0;
        _mm_stream_si128((void *)(frame + at),
                         _mm256_castsi256_si128(unpack_four(key + at, &words, changed)));
    }
}

TARGET_AVX2 static size_t count_bits_avx2(const uint8_t *bitmap, size_t bytes)
{
    return count_bits(bitmap, bytes);
}
#endif

size_t delta_encode(uint8_t *delta, const uint8_t *frame, const uint8_t *key, size_t frame_bytes,
                    __attribute__((unused)) bool avx2)
{
    size_t bitmap_bytes = delta_bitmap_bytes(frame_bytes);
    size_t words = delta_padded_bytes(frame_bytes) / 8;
    size_t done = 0;
    uint8_t *out = delta + bitmap_bytes;
    memset(delta, 0, bitmap_bytes);
#if HAVE_AVX2
    if (avx2) {
        out = encode_lines_avx2(delta, out, frame, key, words / 8);
        done = words / 8 * 8;
    }
#endif
    return (size_t)(encode_words(delta, out, frame, key, done, words) - delta);
}

bool delta_is_valid(const uint8_t *delta, size_t length, size_t frame_bytes,
                    __attribute__((unused)) bool avx2)
{
    size_t bitmap_bytes = delta_bitmap_bytes(frame_bytes);
    size_t bits_in_last = delta_padded_bytes(frame_bytes) / 8 % 64;
    if (length < bitmap_bytes)
        return false;
    if (bits_in_last && load_word(delta + bitmap_bytes - 8) >> bits_in_last)
        return false;
#if HAVE_AVX2
    if (avx2)
        return length == bitmap_bytes + 8 * count_bits_avx2(delta, bitmap_bytes);
#endif
    return length == bitmap_bytes + 8 * count_bits(delta, bitmap_bytes);
}

void delta_decode(uint8_t *frame, const uint8_t *key, const uint8_t *delta, size_t frame_bytes,
                  __attribute__((unused)) bool avx2)
{
    if (!delta) {
        memcpy(frame, key, frame_bytes);
        return;
    }
    const uint8_t *words = delta + delta_bitmap_bytes(frame_bytes);
    size_t done = 0;
#if HAVE_AVX2
    if (avx2) {
        words = decode_lines_avx2(frame, key, delta, words, frame_bytes / 64);
        done = frame_bytes / 64 * 64;
    }
#endif
    memcpy(frame + done, key + done, frame_bytes - done);
    for (size_t line = done; line < frame_bytes; line += 64) {
        for (unsigned changed = delta[line / 64]; changed; changed &= changed - 1, words += 8) {
            size_t at = line + 8 * (size_t)__builtin_ctz(changed);
            if (at + 8 <= frame_bytes)
                memcpy(frame + at, words, 8);
            else
                memcpy(frame + at, words, frame_bytes - at);
        }
    }
}

void delta_stream(uint8_t *frame, const uint8_t *key, const uint8_t *delta, size_t frame_bytes,
                  bool avx2)
{
#if HAVE_AVX2
    if (avx2 && ((uintptr_t)frame | frame_bytes) % 16 == 0) {
        stream_avx2(frame, key, delta, frame_bytes);
        return;
    }
#endif
    delta_decode(frame, key, delta, frame_bytes, avx2);
}

void delta_stream_fence(void)
{
#if HAVE_AVX2
    _mm_sfence();
#endif
}

void delta_ranks(uint32_t *ranks, const uint8_t *delta, size_t frame_bytes)
{
    uint32_t before = 0;
    for (size_t i = 0; i < delta_bitmap_bytes(frame_bytes) / 4; i++) {
        uint32_t bits;
        memcpy(&bits, delta + 4 * i, sizeof bits);
        ranks[i] = before;
        before += (uint32_t)__builtin_popcount(bits);
    }
}
