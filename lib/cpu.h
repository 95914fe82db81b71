#include "lib/simd/simd.h"
#define cpu_use_avx2() (simd_choose() != &simd_portable)
