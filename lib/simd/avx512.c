#include "lib/simd/levels.h"

#if defined(__x86_64__)
#include "lib/simd/avx512.h"
#include "lib/simd/vector_loops.h"

TARGET static inline uint8_t *diff_line(uint8_t *bitmap, uint8_t *words, vector in, vector base)
{
    __mmask8 changed = _mm512_cmpneq_epi64_mask(in, base);
    /* Compressing straight to memory takes a hundred cycles on Zen 4. */
    put_vector(words, _mm512_mask_compress_epi64(in, changed, in));
    *bitmap = changed;
    return words + 8 * (size_t)__builtin_popcount(changed);
}

TARGET static uint8_t *diff(uint8_t *bitmap, uint8_t *words, const uint8_t *in, const uint8_t *base,
                            size_t count)
{
    for (; count >= 8; count -= 8, in += VECTOR, base += VECTOR)
        words = diff_line(bitmap++, words, load_vector(in), load_vector(base));
    __mmask8 rest = (__mmask8)low_bits(count);
    return count ? diff_line(bitmap, words, _mm512_maskz_loadu_epi64(rest, in),
                             _mm512_maskz_loadu_epi64(rest, base))
                 : words;
}

TARGET static inline vector patched(const uint8_t *base, const uint8_t **words, unsigned changed)
{
    vector line =
        _mm512_mask_expand_epi64(load_vector(base), (__mmask8)changed, load_vector(*words));
    *words += 8 * (size_t)__builtin_popcount(changed);
    return line;
}

TARGET static void patch(uint8_t *out, const uint8_t *base, const uint8_t *bitmap,
                         const uint8_t *words, size_t bytes)
{
    if (!bitmap) {
        memcpy(out, base, bytes);
        return;
    }
    for (; bytes >= VECTOR; bytes -= VECTOR, out += VECTOR, base += VECTOR) {
        prefetch_ahead(out, OUTPUT_AHEAD);
        put_vector(out, patched(base, &words, *bitmap++));
    }
    if (bytes)
        _mm512_mask_storeu_epi8(out, low_bits(bytes), patched(base, &words, *bitmap));
}

/* The bits for `bytes`, at most a line, from `at` on. */
TARGET static inline unsigned changes_at(const uint8_t *bitmap, size_t at, size_t bytes)
{
    return bitmap ? (unsigned)(load_word(bitmap + at / 64) >> at / 8 % 8 & low_bits(bytes / 8)) : 0;
}

/* Whole lines where it can, though the frames of a stack seldom begin at one. */
TARGET static void patch_past_cache(uint8_t *out, const uint8_t *base, const uint8_t *bitmap,
                                    const uint8_t *words, size_t bytes)
{
    if (((uintptr_t)out | bytes) % 16) {
        patch(out, base, bitmap, words, bytes);
        return;
    }
    words = bitmap ? words : base;
    for (size_t at = 0; at < bytes;) {
        if ((uintptr_t)(out + at) % VECTOR || bytes - at < VECTOR) {
            vector line = patched(base + at, &words, changes_at(bitmap, at, 16));
            _mm_stream_si128((void *)(out + at), _mm512_castsi512_si128(line));
            at += 16;
            continue;
        }
        for (; bytes - at >= VECTOR; at += VECTOR)
            stream_vector(out + at, patched(base + at, &words, changes_at(bitmap, at, VECTOR)));
    }
}
#endif

const simd_ops *simd_avx512(void)
{
#if defined(__x86_64__)
    static const simd_ops ops = {.name = "avx512",
                                 .count_bits = count_bits_vectors,
                                 .diff = diff,
                                 .patch = patch,
                                 .transpose = transpose_avx2,
                                 .convert = convert_avx2,
                                 .coarsen = coarsen_vectors,
                                 .packing = &packing_avx512,
                                 .lossy = &lossy_avx512,
                                 .patch_past_cache = patch_past_cache,
                                 .fence = fence};
    /* These are false as well if the system does not save the registers. */
    if (simd_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
        __builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("gfni") &&
        __builtin_cpu_supports("bmi2"))
        return &ops;
#endif
    return NULL;
}
