/* What the files of the AVX2 level share. For x86-64 only. */
#pragma once

#include "lib/simd/x86.h"

#define TARGET __attribute__((target("avx2,fma,f16c,bmi,popcnt")))
#define VECTOR sizeof(vector)
#define V(name) _mm256_##name

typedef long long vector __attribute__((vector_size(32)));

TARGET static inline vector load_vector(const void *at)
{
    return _mm256_loadu_si256(at);
}

TARGET static inline void put_vector(void *at, vector value)
{
    _mm256_storeu_si256(at, value);
}

TARGET static inline void stream_vector(void *aligned, vector value)
{
    _mm256_stream_si256(aligned, value);
}

TARGET static inline vector in_each_16(__m128i bytes)
{
    return _mm256_broadcastsi128_si256(bytes);
}

TARGET static inline vector in_each_8(uint64_t bytes)
{
    return _mm256_set1_epi64x((int64_t)bytes);
}

/* Of its four words. */
TARGET static inline size_t total(vector sums)
{
    return (size_t)(sums[0] + sums[1] + sums[2] + sums[3]);
}

TARGET static inline vector bits_in_words(vector words)
{
    vector counts = in_each_16(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    vector low = _mm256_set1_epi8(15);
    return _mm256_sad_epu8(_mm256_shuffle_epi8(counts, words & low) +
                               _mm256_shuffle_epi8(counts, _mm256_srli_epi16(words, 4) & low),
                           (vector){0});
}
