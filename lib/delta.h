#include "lib/codec/delta.h"
#define delta_padded_bytes padded_bytes
#define DELTA_SLACK PIECE_SLACK
#define delta_is_valid(delta, length, bytes, avx2)                                                 \
    delta_is_valid(simd_choose_by(avx2), delta, length, bytes)
#define simd_choose_by(avx2) ((avx2) ? simd_avx2() : &simd_portable)
const simd_ops *simd_avx2(void);
