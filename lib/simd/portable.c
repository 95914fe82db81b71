#include "lib/error.h"
#include "lib/simd/levels.h"
#include "lib/simd/lossy.h"
#include "lib/simd/packing.h"

#include <stdlib.h>
#include <strings.h>

static uint8_t *diff(uint8_t *bitmap, uint8_t *words, const uint8_t *in, const uint8_t *base,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t word = load_word(in + 8 * i);
        size_t differs = word != load_word(base + 8 * i);
        memcpy(words, &word, sizeof word);
        words += 8 * differs;
        bitmap[i / 8] |= (uint8_t)(differs << (i % 8));
    }
    return words;
}

static void patch(uint8_t *out, const uint8_t *base, const uint8_t *bitmap, const uint8_t *words,
                  size_t bytes)
{
    memcpy(out, base, bytes);
    for (size_t line = 0; bitmap && line < bytes; line += 64) {
        for (unsigned changed = bitmap[line / 64]; changed; changed &= changed - 1, words += 8) {
            size_t at = line + 8 * (size_t)__builtin_ctz(changed);
            if (at + 8 <= bytes)
                memcpy(out + at, words, 8);
            else
                memcpy(out + at, words, bytes - at);
        }
    }
}

const simd_ops simd_portable = {.name = "portable",
                                .count_bits = count_bits,
                                .diff = diff,
                                .patch = patch,
                                .transpose = transpose,
                                .convert = convert_portable,
                                .coarsen = coarsen,
                                .packing = &packing_portable,
                                .lossy = &lossy_portable};

static const simd_ops *find_portable(void)
{
    return &simd_portable;
}

const simd_level simd_levels[] = {
    {"portable", find_portable}, {"avx2", simd_avx2}, {"avx512", simd_avx512}};

const simd_ops *simd_choose(void)
{
    const char *highest = getenv("PIXRING_SIMD");
    const simd_ops *best = &simd_portable;
    for (size_t i = 1; i < SIMD_LEVELS && !(highest && !strcasecmp(highest, best->name)); i++) {
        const simd_ops *next = simd_levels[i].find();
        best = next ? next : best;
    }
    return best;
}

int simd_check_choice(pxr_error *error)
{
    const char *highest = getenv("PIXRING_SIMD");
    bool is_known = !highest || !*highest || !strcasecmp(highest, "auto");
    for (size_t i = 0; i < SIMD_LEVELS && !is_known; i++)
        is_known = !strcasecmp(highest, simd_levels[i].name);
    return is_known
               ? 0
               : fail(error, -EINVAL,
                      "PIXRING_SIMD is \"%.40s\". Set it to auto, avx512, avx2 or portable, or "
                      "unset it.",
                      highest);
}
