/* The packed codec: each frame is packed alone or against a key, which is renewed as it ages. */
#include "lib/codec/packed.h"

#include "lib/codec/delta.h"

/* A game that scrolls by parts of a pixel matches its key only every few frames. */
#define KEY_PATIENCE 6

/* The recent cost of a frame is averaged over about this many. */
#define RECENT_FRAMES 8

/* Weighing every mode is a fifth of the work, so their choice stands for this many frames. */
#define HABIT_FRAMES 4

/* Whether frames now cost more than they have on average since the key, the key included. */
static bool key_is_stale(const packed_state *state)
{
    return state->frames >= 2 * RECENT_FRAMES &&
           state->recent_bytes * state->frames > (double)state->bytes;
}

static void note_frame(packed_state *state, size_t bytes)
{
    state->recent_bytes +=
        ((double)bytes - state->recent_bytes) / (double)min_u64(++state->frames, RECENT_FRAMES);
    state->bytes += bytes;
}

static encoded encode(encoder *tools, codec_state *all, const field *of, const uint8_t *frame,
                      const uint8_t *key)
{
    packed_state *state = &all->packed;
    bool renews = !key || key_is_stale(state);
    packed_source from = {
        frame,         renews ? NULL : key, state->shift,     (uint16_t)of->spec.max_error,
        state->weight, &state->habits,      state->went_alone};
    if (state->frames % HABIT_FRAMES == 0)
        state->habits = (packed_habits){0};
    size_t bytes = packed_encode(tools->simd, &of->planes, &from, tools->packed, tools->work);
    encoded piece = {tools->packed, TAG_PACKED << TAG_SHIFT | (uint32_t)bytes, from.key, false};
    if (!bytes)
        piece = codec_raw.encode(tools, all, of, frame, NULL);
    state->shift = from.shift;
    state->misses = piece.is_delta ? 0 : state->misses + 1;
    piece.keeps_key = !renews && state->misses < KEY_PATIENCE;
    if (!piece.keeps_key)
        *state = (packed_state){0};
    state->weight = from.weight;
    state->went_alone = !piece.is_delta && !renews;
    note_frame(state, length_bytes(piece.length));
    return piece;
}

static bool validate(const simd_ops *simd, const field *of, piece_bytes piece,
                     __attribute__((unused)) bool is_delta)
{
    return of->planes.size && packed_is_valid(simd, &of->planes, piece.data, piece.bytes);
}

static void decode(decoder *tools, const field *of, piece_bytes piece, const opened_piece *key,
                   uint8_t *frame)
{
    packed_decode(tools->simd, &of->planes, piece.data, piece.bytes,
                  (packed_target){frame, key ? key->frame : NULL, false, false}, tools->work);
}

const codec_ops codec_packed = {.name = "packed",
                                .least_bytes = delta_least_bytes,
                                .encode = encode,
                                .has_keys = true,
                                .packs = true,
                                .validate = validate,
                                .decode = decode};
