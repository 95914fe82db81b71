#include "lib/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t checksum(uint64_t seed, const void *data, size_t bytes)
{
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    /* A fuzzer cannot forge checksums, and the checks behind them must hold on their own. */
    (void)seed, (void)data, (void)bytes;
    return 0;
#else
    return XXH3_64bits_withSeed(data, bytes, seed);
#endif
}
