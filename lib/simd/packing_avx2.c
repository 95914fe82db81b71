/* Bits are moved with shuffles and multiplies: pdep and pext take hundreds of cycles on Zen 2. */
#include "lib/simd/packing_loops.h"

#if defined(__x86_64__)
#include "lib/simd/shuffles_avx2.h"

#define NARROWER packing_portable
#include "lib/simd/packing_vectors.h"

#include <pthread.h>

#define WIDTHS 9
#define PAIRS_AT_ONCE ((size_t)128)

/* How to unpack two groups into 16-bit lanes. */
typedef struct pair_recipe {
    _Alignas(128) uint8_t source[32]; /* the two bytes that each value lies in */
    uint16_t to_top[16];              /* a power of two that drops the bits above it */
    uint16_t to_bottom[16];           /* and one whose high product drops those below */
    size_t bytes;
} pair_recipe;

static pair_recipe pair_recipes[WIDTHS * WIDTHS];

/* For each byte of a mask, the shuffles that squeeze and spread 8 bytes. */
static _Alignas(16) uint8_t squeeze_orders[256][8];
static _Alignas(16) uint8_t spread_orders[256][8];

static void fill_tables(void)
{
    for (unsigned pair = 0; pair < WIDTHS * WIDTHS; pair++) {
        pair_recipe *recipe = &pair_recipes[pair];
        for (size_t lane = 0, bit = 0; lane < 16; lane++) {
            unsigned width = lane < 8 ? pair / WIDTHS : pair % WIDTHS;
            recipe->source[2 * lane] = (uint8_t)(bit / 8);
            recipe->source[2 * lane + 1] = (uint8_t)(bit / 8 + 1);
            recipe->to_top[lane] = (uint16_t)(1U << (16 - width - bit % 8));
            recipe->to_bottom[lane] = (uint16_t)(1U << width);
            bit += width;
            recipe->bytes = bit / 8;
        }
    }
    for (unsigned mask = 0; mask < 256; mask++) {
        for (uint8_t bit = 0, rank = 0; bit < 8; bit++) {
            spread_orders[mask][bit] = mask >> bit & 1 ? rank : 0x80;
            if (mask >> bit & 1)
                squeeze_orders[mask][rank++] = bit;
        }
    }
}

void packing_avx2_prepare(void)
{
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_tables);
}

TARGET static inline __m128i load_eight(const void *at)
{
    return _mm_loadl_epi64(at);
}

TARGET SPECIALISED void put_residuals(residuals out, size_t at, vector values, size_t size)
{
    if (size == 1) {
        put_vector(out.bytes[0] + at,
                   _mm256_add_epi8(values, values) ^ _mm256_cmpgt_epi8((vector){0}, values));
        return;
    }
    vector zigzag = zigzag_wide(values);
    vector both =
        _mm256_packus_epi16(zigzag & _mm256_set1_epi16(255), _mm256_srli_epi16(zigzag, 8));
    both = _mm256_permute4x64_epi64(both, _MM_SHUFFLE(3, 1, 2, 0));
    _mm_storeu_si128((void *)(out.bytes[0] + at), _mm256_castsi256_si128(both));
    _mm_storeu_si128((void *)(out.bytes[1] + at), _mm256_extracti128_si256(both, 1));
}

TARGET SPECIALISED vector load_residuals(residuals in, size_t at, size_t size)
{
    if (size == 1) {
        vector zigzag = load_vector(in.bytes[0] + at);
        vector sign = _mm256_slli_epi16(zigzag, 7) | _mm256_set1_epi8(1);
        return _mm256_sign_epi8(_mm256_avg_epu8(zigzag, (vector){0}), sign);
    }
    return unzigzag_wide(_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(in.bytes[0] + at))),
                         _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(in.bytes[1] + at))));
}

TARGET static size_t squeeze(uint8_t *out, uint8_t *mask, const uint8_t *in, size_t mask_bytes,
                             uint8_t bias)
{
    size_t count = 0;
    size_t at = 0;
    for (; at + 4 <= mask_bytes; at += 4) {
        __m256i zeros = _mm256_cmpeq_epi8(load_vector(in + 8 * at), _mm256_setzero_si256());
        uint32_t kept = ~(uint32_t)_mm256_movemask_epi8(zeros);
        memcpy(mask + at, &kept, sizeof kept);
        for (size_t i = 0; i < 4; i++, kept >>= 8) {
            __m128i some = _mm_sub_epi8(load_eight(in + 8 * (at + i)), _mm_set1_epi8((char)bias));
            _mm_storel_epi64((void *)(out + count),
                             _mm_shuffle_epi8(some, load_eight(squeeze_orders[kept & 255])));
            count += (size_t)__builtin_popcount(kept & 255);
        }
    }
    return count +
           packing_portable.squeeze(out + count, mask + at, in + 8 * at, mask_bytes - at, bias);
}

TARGET static void spread(uint8_t *out, const uint8_t *mask, const uint8_t *in, size_t mask_bytes)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < mask_bytes; at++) {
        size_t kept = mask[at];
        _mm_storel_epi64((void *)(out + 8 * at),
                         _mm_shuffle_epi8(load_eight(in), load_eight(spread_orders[kept])));
        in += __builtin_popcountll(kept);
    }
}

/* In the low byte of each group, the OR of all eight. The other bytes are 0. */
TARGET static inline __m256i group_bits(const uint8_t *in)
{
    __m256i bits = load_vector(in);
    bits = _mm256_or_si256(bits, _mm256_srli_epi64(bits, 32));
    bits = _mm256_or_si256(bits, _mm256_srli_epi64(bits, 16));
    bits = _mm256_or_si256(bits, _mm256_srli_epi64(bits, 8));
    return _mm256_and_si256(bits, _mm256_set1_epi64x(255));
}

TARGET static void measure(uint8_t *widths, const uint8_t *in, size_t groups)
{
    for (size_t at = 0; at < groups; at += 8, in += 2 * VECTOR) {
        __m256i bits = _mm256_packus_epi32(group_bits(in), group_bits(in + VECTOR));
        bits = bit_lengths(_mm256_permute4x64_epi64(bits, _MM_SHUFFLE(3, 1, 2, 0)));
        __m128i lengths =
            _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
        _mm_storel_epi64((void *)(widths + at), _mm_packus_epi16(lengths, lengths));
    }
}

TARGET static uint8_t *pack(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups)
{
    size_t at = 0;
    for (; at + 4 <= groups; at += 4) {
        __m256i gaps =
            _mm256_sub_epi64(_mm256_set1_epi64x(8), _mm256_cvtepu8_epi64(load_eight(widths + at)));
        __m256i bits = close_gaps(load_vector(in + 8 * at), gaps);
        for (size_t i = 0; i < 4; i++) {
            size_t width = widths[at + i];
            int64_t group = bits[i];
            memcpy(out, &group, sizeof group);
            out += width;
        }
    }
    return packing_portable.pack(out, in + 8 * at, widths + at, groups - at);
}

TARGET static inline __m256i unpack_pair(const uint8_t **in, const pair_recipe *recipe)
{
    __m256i lanes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)*in));
    *in += recipe->bytes;
    lanes = _mm256_shuffle_epi8(lanes, load_vector(recipe->source));
    lanes = _mm256_mullo_epi16(lanes, load_vector(recipe->to_top));
    return _mm256_mulhi_epu16(lanes, load_vector(recipe->to_bottom));
}

/* Eight at a time, as finding them one by one would be a third of the work. */
TARGET static inline void find_recipes(const pair_recipe **recipes, const uint8_t *widths,
                                       size_t groups)
{
    __m256i first = _mm256_set1_epi64x((int64_t)pair_recipes);
    for (size_t at = 0; at < groups; at += 16, recipes += 8) {
        __m128i pairs = _mm_maddubs_epi16(_mm_loadu_si128((const void *)(widths + at)),
                                          _mm_set1_epi16(1 << 8 | WIDTHS));
        pairs = _mm_mullo_epi16(pairs, _mm_set1_epi16(sizeof(pair_recipe)));
        put_vector(recipes, _mm256_add_epi64(first, _mm256_cvtepu16_epi64(pairs)));
        put_vector(recipes + 4,
                   _mm256_add_epi64(first, _mm256_cvtepu16_epi64(_mm_srli_si128(pairs, 8))));
    }
}

TARGET static const uint8_t *unpack(uint8_t *out, const uint8_t *in, const uint8_t *widths,
                                    size_t groups, uint8_t bias)
{
    _Alignas(32) const pair_recipe *recipes[PAIRS_AT_ONCE];
    for (size_t done = 0; done < groups; done += 2 * PAIRS_AT_ONCE) {
        size_t count = groups - done < 2 * PAIRS_AT_ONCE ? groups - done : 2 * PAIRS_AT_ONCE;
        find_recipes(recipes, widths + done, count);
#pragma GCC unroll 4
        for (size_t pair = 0; pair < count / 2; pair += 2, out += VECTOR) {
            prefetch_ahead(in, INPUT_AHEAD);
            __m256i first = unpack_pair(&in, recipes[pair]);
            __m256i bytes = _mm256_packus_epi16(first, unpack_pair(&in, recipes[pair + 1]));
            bytes = _mm256_permute4x64_epi64(bytes, _MM_SHUFFLE(3, 1, 2, 0));
            put_vector(out, _mm256_add_epi8(bytes, _mm256_set1_epi8((char)bias)));
        }
    }
    return in;
}

const packing_ops packing_avx2 = {PACKING_VECTORS,    .squeeze = squeeze, .spread = spread,
                                  .measure = measure, .pack = pack,       .unpack = unpack};
#endif
