/* Run-time choice between the AVX2 and the portable code. */
#ifndef PXR_LIB_CPU_H
#define PXR_LIB_CPU_H

#include <stdbool.h>

#if defined(__x86_64__)
#define HAVE_AVX2 1
#define TARGET_AVX2 __attribute__((target("avx2,fma,f16c,bmi,popcnt")))
#else
#define HAVE_AVX2 0
#endif

/* False on other CPUs and under PIXRING_SIMD=portable. Ask once per writer or loader. */
bool cpu_use_avx2(void);

#endif
