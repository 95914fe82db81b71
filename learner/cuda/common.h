/* What all the kernels' sources use. */
#pragma once

#include "learner/cuda/arguments.h"
#include "lib/simd/element.h"

/* Unrolled loops would multiply the code for every architecture. */
#define NOT_UNROLLED _Pragma("unroll 1")

SHARED_INLINE uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}
