#include "lib/simd/lossy.h"

#if defined(__x86_64__)
#include "lib/simd/shuffles_avx512.h"

#include "lib/simd/lanes_x86.h"
#include "lib/simd/lossy_vectors.h"

typedef uint8_t vector_bytes __attribute__((vector_size(VECTOR)));

TARGET SPECIALISED lanes signed_bytes_at(const uint8_t *bytes)
{
    return (lanes)_mm512_cvtepi8_epi16(_mm256_gf2p8affine_epi64_epi8(
        _mm256_loadu_si256((const void *)bytes), _mm256_set1_epi64x(UNZIGZAG_MATRIX), 0));
}

TARGET SPECIALISED void put_narrowed(uint8_t *bytes, lanes below_256)
{
    _mm256_storeu_si256((void *)bytes, _mm512_cvtepi16_epi8((vector)below_256));
}

/* Packing two columns puts column x of tile t at byte t / 8 * 16 + x * 8 + t % 8. */
TARGET SPECIALISED void columns_to_pixels(vector *pixels, const lanes *columns)
{
    vector_bytes byte = (vector_bytes)byte_numbers();
    vector_bytes by_tile = (byte >> 5 << 4) + (byte >> 2 & 7) + (byte & 1) * 8 + (byte & 2) * 32;
    vector halves = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    vector pairs[ROW_VECTORS];
    EACH (i, ROW_VECTORS)
        pairs[i] = _mm512_packus_epi16((vector)columns[2 * i], (vector)columns[2 * i + 1]);
    EACH (i, 2) {
        vector order = (vector)(by_tile + (uint8_t)(32 * i));
        vector left = _mm512_permutex2var_epi8(pairs[0], order, pairs[1]);
        vector right = _mm512_permutex2var_epi8(pairs[2], order, pairs[3]);
        pixels[2 * i] = _mm512_permutex2var_epi32(left, halves, right);
        pixels[2 * i + 1] = _mm512_permutex2var_epi32(left, halves | _mm512_set1_epi32(8), right);
    }
}

TARGET SPECIALISED void pixels_to_columns(lanes *columns, const vector *pixels)
{
    vector four[ROW_VECTORS] = {pixels[0], pixels[1], pixels[2], pixels[3]};
    EACH (round, 2) {
        vector was[] = {four[0], four[1], four[2], four[3]};
        EACH (i, 2) {
            four[i] = _mm512_shuffle_i64x2(was[2 * i], was[2 * i + 1], 0x88);
            four[i + 2] = _mm512_shuffle_i64x2(was[2 * i], was[2 * i + 1], 0xDD);
        }
    }
    tiles_to_columns(columns, four);
}

const lossy_ops lossy_avx512 = LOSSY_VECTORS;
#endif
