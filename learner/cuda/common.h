/* What all the kernels' sources use. */
#pragma once

#include "learner/cuda/arguments.h"
#include "lib/simd/element.h"

/* Unrolled loops would multiply the code for every architecture. */
#if defined(__CUDACC__) || defined(__CUDA__)
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define NOT_UNROLLED
#endif

SHARED_INLINE uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}
