/* Random numbers that depend only on their key, so that threads and retries do not change them. */
#pragma once

#include <stdint.h>

/* The number at `counter` in the SplitMix64 sequence of `key`. It can key a further sequence. */
static inline uint64_t random_at(uint64_t key, uint64_t counter)
{
    uint64_t x = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
}

static inline uint64_t random_below(uint64_t bits, uint64_t bound)
{
    return (uint64_t)(__extension__(unsigned __int128) bits * bound >> 64);
}

/* In [0, 1). */
static inline double random_fraction(uint64_t bits)
{
    return (double)(bits >> 11) * 0x1p-53;
}

/* Different at every call, in every process. */
uint64_t random_entropy(void);
