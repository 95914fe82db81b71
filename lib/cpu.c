#include "lib/cpu.h"

#include <stdlib.h>
#include <string.h>

bool cpu_use_avx2(void)
{
#if HAVE_AVX2
    const char *choice = getenv("PIXRING_SIMD");
    if (choice && strcmp(choice, "portable") == 0)
        return false;
    /* Every CPU with these three also has F16C and POPCNT. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi");
#else
    return false;
#endif
}
