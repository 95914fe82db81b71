/* What the files of the AVX-512 level share. For x86-64 only. */
#pragma once

#include "lib/simd/x86.h"

/* simd_avx512() asks the CPU for each of these. */
#define TARGET                                                                                     \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,"             \
                          "avx512vpopcntdq,gfni,bmi,bmi2,popcnt")))
#define VECTOR sizeof(vector)
#define V(name) _mm512_##name

typedef long long vector __attribute__((vector_size(64)));

TARGET static inline vector load_vector(const void *at)
{
    return _mm512_loadu_si512(at);
}

TARGET static inline void put_vector(void *at, vector value)
{
    _mm512_storeu_si512(at, value);
}

TARGET static inline void stream_vector(void *aligned, vector value)
{
    _mm512_stream_si512(aligned, value);
}

TARGET static inline vector in_each_16(__m128i bytes)
{
    return _mm512_broadcast_i32x4(bytes);
}

TARGET static inline vector in_each_8(uint64_t bytes)
{
    return _mm512_set1_epi64((int64_t)bytes);
}

/* Of its eight words. */
TARGET static inline size_t total(vector sums)
{
    return (size_t)_mm512_reduce_add_epi64(sums);
}

TARGET static inline vector bits_in_words(vector words)
{
    return _mm512_popcnt_epi64(words);
}

/* For a count of up to 64. */
TARGET static inline uint64_t low_bits(size_t count)
{
    return _bzhi_u64(UINT64_MAX, (unsigned)count);
}
