#include "collector/settled.h"

#include "lib/codec/codec.h"
#include "lib/codec/zstd.h"

#include <string.h>

settled_frame *settled_allocate(const field *of, size_t count)
{
    size_t each = 2 * padded_bytes(of->frame_bytes) + PIECE_SLACK;
    settled_frame *frames = malloc(count * (sizeof *frames + each));
    for (size_t i = 0; frames && i < count; i++)
        frames[i] = (settled_frame){.memory = (uint8_t *)(frames + count) + i * each};
    return frames;
}

static piece_bytes copy_of(piece_bytes piece, uint8_t *to)
{
    return (piece_bytes){piece.data ? memcpy(to, piece.data, piece.bytes) : NULL, piece.bytes};
}

void settled_keep(settled_frame *self, lossy_frame pieces)
{
    self->pieces = (lossy_frame){copy_of(pieces.own, self->memory),
                                 copy_of(pieces.key, self->memory + pieces.own.bytes)};
}

/* For a frame that no piece makes smaller. If it has changed already, that is how it must stay. */
static encoded as_pixels(encoder *tools, const field *of, const uint8_t *frame, lossy_frame settled)
{
    if (settled.own.data) {
        memset(tools->packed + of->frame_bytes, 0, 8);
        lossy_decode(tools->simd, &of->planes, settled, tools->packed, false, tools->work);
    }
    return (encoded){settled.own.data ? tools->packed : frame,
                     (uint32_t)padded_bytes(of->frame_bytes), false, false};
}

encoded settle(encoder *tools, lossy_state *state, const field *of, settling what, piece_bytes key,
               piece_bytes *new_key)
{
    lossy_source from = {.frame = what.frame,
                         .step = lossy_step(of->spec.quality, &of->planes),
                         .key = state->is_spent ? (piece_bytes){0} : key};
    if (what.before)
        from.settled = what.before->pieces;
    bool is_exact = what.before && !from.settled.own.data;
    size_t bytes =
        is_exact ? 0 : lossy_encode(tools->simd, &of->planes, &from, tools->packed, tools->work);
    *new_key = (piece_bytes){bytes ? tools->packed : NULL, bytes};
    if (what.after)
        settled_keep(what.after, bytes ? (lossy_frame){*new_key, from.key} : from.settled);
    bool is_delta = bytes && from.key.data;
    encoded piece = bytes ? (encoded){tools->packed, TAG_LOSSY << TAG_SHIFT | (uint32_t)bytes,
                                      is_delta, is_delta}
                          : as_pixels(tools, of, what.frame, from.settled);
    if (is_delta)
        lossy_note_delta(state, from.saved);
    else
        *state = (lossy_state){0};
    return codec_numbered(of->spec.codec)->uses_zstd ? zstd_wrap(tools, piece, tools->wrapped[0])
                                                     : piece;
}
