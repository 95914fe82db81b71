/* What the two levels of x86-64 share. */
#pragma once

#include "lib/simd/lossy.h"
#include "lib/simd/packing.h"

#include <immintrin.h>

extern const packing_ops packing_avx2, packing_avx512;
extern const lossy_ops lossy_avx2, lossy_avx512;

/* Before the first use of packing_avx2. */
void packing_avx2_prepare(void);

/* Wider vectors make these no quicker. */
void transpose_avx2(uint8_t *out, const uint8_t *in, size_t rows, size_t columns, size_t item);
void convert_avx2(uint8_t *out, const uint8_t *in, size_t count, const conversion *rule);

/* A store waits for its line, and the hardware fetches none ahead across the end of a page. */
#define OUTPUT_AHEAD 2048
#define INPUT_AHEAD 1024

static inline void prefetch_ahead(const void *at, size_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)at + bytes));
}

static inline void fence(void)
{
    _mm_sfence();
}
