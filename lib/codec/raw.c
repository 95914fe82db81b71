/* The raw codec: every frame is a plain key. */
#include "lib/codec/ops.h"

static uint64_t least_bytes(size_t frame_bytes, __attribute__((unused)) bool likely)
{
    return frame_bytes;
}

static encoded encode(__attribute__((unused)) encoder *tools,
                      __attribute__((unused)) codec_state *state, const field *of,
                      const uint8_t *frame, __attribute__((unused)) const uint8_t *key)
{
    return (encoded){frame, (uint32_t)padded_bytes(of->frame_bytes), false, false};
}

static bool validate(__attribute__((unused)) const struct simd_ops *simd, const field *of,
                     piece_bytes piece, __attribute__((unused)) bool is_delta)
{
    return piece.bytes == padded_bytes(of->frame_bytes);
}

const codec_ops codec_raw = {
    .name = "raw", .least_bytes = least_bytes, .encode = encode, .validate = validate};
