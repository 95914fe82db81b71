#include "lib/simd/lossy.h"

#if defined(__x86_64__)
#include "lib/simd/shuffles_avx2.h"

#include "lib/simd/lanes_x86.h"
#include "lib/simd/lossy_vectors.h"

TARGET SPECIALISED lanes signed_bytes_at(const uint8_t *bytes)
{
    lanes zigzag = (lanes)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
    return zigzag >> 1 ^ -(zigzag & 1);
}

TARGET SPECIALISED void put_narrowed(uint8_t *bytes, lanes below_256)
{
    _mm_storeu_si128((void *)bytes,
                     _mm_packus_epi16(_mm256_castsi256_si128((vector)below_256),
                                      _mm256_extracti128_si256((vector)below_256, 1)));
}

TARGET SPECIALISED void columns_to_pixels(vector *pixels, const lanes *columns)
{
    vector four[ROW_VECTORS];
    EACH (i, ROW_VECTORS)
        four[i] = _mm256_packus_epi16((vector)columns[2 * i], (vector)columns[2 * i + 1]);
    transpose_eights(four);
    EACH (i, 2) {
        pixels[i] = _mm256_permute2x128_si256(four[2 * i], four[2 * i + 1], 0x20);
        pixels[i + 2] = _mm256_permute2x128_si256(four[2 * i], four[2 * i + 1], 0x31);
    }
}

TARGET SPECIALISED void pixels_to_columns(lanes *columns, const vector *pixels)
{
    vector four[ROW_VECTORS];
    EACH (i, 2) {
        four[2 * i] = _mm256_permute2x128_si256(pixels[i], pixels[i + 2], 0x20);
        four[2 * i + 1] = _mm256_permute2x128_si256(pixels[i], pixels[i + 2], 0x31);
    }
    tiles_to_columns(columns, four);
}

const lossy_ops lossy_avx2 = LOSSY_VECTORS;
#endif
