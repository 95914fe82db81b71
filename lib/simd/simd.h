/* The loops that each level of CPU has its own version of. All levels give the same bytes. */
#pragma once

#include <pixring.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each use with constant arguments becomes a loop of its own, which the compiler vectorises. */
#define SPECIALISED static inline __attribute__((always_inline))

/* The tables of means and stds go on repeating for this many entries after their period. */
#define CONVERT_LANES 16

typedef struct conversion {
    uint32_t source_dtype;
    uint32_t output_dtype;
    const float *mean; /* element i uses entry i % period; NULL not to normalise */
    const float *std;
    size_t period; /* never 0 */
    bool bypass_cache;
} conversion;

/* Write exactly `bytes`: `base`, with the next of `words` for each bit set in `bitmap`, if any. */
typedef void simd_patch(uint8_t *out, const uint8_t *base, const uint8_t *bitmap,
                        const uint8_t *words, size_t bytes);

/* Words are 8 bytes. diff and the patches may touch 64 bytes past `words` and `base`, and 8 past
 * `bitmap`. */
typedef struct simd_ops {
    const char *name;
    size_t (*count_bits)(const uint8_t *bitmap, size_t bytes);
    /* Mark in a zeroed bitmap the words that differ, and copy them out. Returns their end. */
    uint8_t *(*diff)(uint8_t *bitmap, uint8_t *words, const uint8_t *in, const uint8_t *base,
                     size_t count);
    simd_patch *patch;
    /* From [rows, columns] to [columns, rows], of items that are `item` bytes each. */
    void (*transpose)(uint8_t *out, const uint8_t *in, size_t rows, size_t columns, size_t item);
    /* Elements to floats. `out` is aligned to its dtype, and `in` to nothing. */
    void (*convert)(uint8_t *out, const uint8_t *in, size_t count, const conversion *rule);
    /*
     * Move each value of `size` bytes to the nearest multiple of 2 * max_error + 1, or to the
     * largest value if that multiple is beyond it. Doing so again changes nothing.
     */
    void (*coarsen)(uint8_t *values, size_t bytes, size_t size, uint32_t max_error);
    const struct packing_ops *packing;
    const struct lossy_ops *lossy;

    /* For output that will not be read soon. Both NULL if this level cannot bypass the cache. */
    simd_patch *patch_past_cache;
    void (*fence)(void); /* orders the stores that bypassed it before this thread's later ones */
} simd_ops;

extern const simd_ops simd_portable;

typedef struct simd_level {
    const char *name;
    const simd_ops *(*find)(void); /* gives NULL if this CPU lacks it */
} simd_level;

/* From the portable one up. */
#define SIMD_LEVELS 3
extern const simd_level simd_levels[SIMD_LEVELS];

/* The best level here, up to the one that PIXRING_SIMD names. Ask once, and keep it. */
const simd_ops *simd_choose(void);

/* Fails if PIXRING_SIMD names no level, as a misspelt one must not seem to work. */
int simd_check_choice(pxr_error *error);
