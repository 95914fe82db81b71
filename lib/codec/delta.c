/* The delta codec: the words that differ from a key, and a new key once that costs too much. */
#include "lib/codec/delta.h"

#include <math.h>
#include <string.h>

/* Frames are not expected to shrink by more than this. */
#define BEST_RATIO 32

/* The usual cost of a frame is averaged over about this many. */
#define COST_MEMORY 200

/* It starts as if this many had been free, so that a poor first key does not set the standard. */
#define COST_PRIOR 8

/* A key is replaced once it has cost this share of a new one, over the usual cost. */
#define KEY_REGRET 0.15

size_t delta_encode(const simd_ops *simd, uint8_t *delta, const uint8_t *frame, const uint8_t *key,
                    size_t frame_bytes)
{
    size_t bitmap_bytes = delta_bitmap_bytes(frame_bytes);
    size_t words = padded_bytes(frame_bytes) / 8;
    memset(delta, 0, bitmap_bytes);
    return (size_t)(simd->diff(delta, delta + bitmap_bytes, frame, key, words) - delta);
}

bool delta_is_valid(const simd_ops *simd, const uint8_t *delta, size_t length, size_t frame_bytes)
{
    size_t bitmap_bytes = delta_bitmap_bytes(frame_bytes);
    size_t bits_in_last = padded_bytes(frame_bytes) / 8 % 64;
    if (length < bitmap_bytes)
        return false;
    uint64_t last;
    memcpy(&last, delta + bitmap_bytes - sizeof last, sizeof last);
    return !(bits_in_last && last >> bits_in_last) &&
           length == bitmap_bytes + 8 * simd->count_bits(delta, bitmap_bytes);
}

void delta_ranks(uint32_t *ranks, const uint8_t *delta, size_t frame_bytes)
{
    uint32_t before = 0;
    for (size_t i = 0; i < delta_bitmap_bytes(frame_bytes) / 4; i++) {
        uint32_t bits;
        memcpy(&bits, delta + 4 * i, sizeof bits);
        ranks[i] = before;
        before += (uint32_t)__builtin_popcount(bits);
    }
}

uint64_t delta_least_bytes(size_t frame_bytes, bool likely)
{
    return max_u64(delta_bitmap_bytes(frame_bytes), likely ? frame_bytes / BEST_RATIO : 0);
}

/*
 * Deltas grow as the picture drifts, jump when it changes, and are all large if the key was a
 * flash. Adding up what they cost above the usual tells all three from a single odd frame.
 */
static bool key_still_pays(delta_state *state, size_t delta_bytes, size_t key_bytes)
{
    state->regret = fmax(0, state->regret + (double)delta_bytes - state->usual_cost);
    return delta_bytes < key_bytes && state->regret <= KEY_REGRET * (double)key_bytes;
}

static void note_cost(delta_state *state, size_t bytes)
{
    state->frames_seen += COST_PRIOR + state->frames_seen < COST_MEMORY;
    state->usual_cost += ((double)bytes - state->usual_cost) / (COST_PRIOR + state->frames_seen);
}

void delta_note_key(codec_state *state, const field *of)
{
    state->delta.regret = 0;
    note_cost(&state->delta, padded_bytes(of->frame_bytes));
}

static encoded encode(encoder *tools, codec_state *state, const field *of, const uint8_t *frame,
                      const uint8_t *key)
{
    size_t bytes = key ? delta_encode(tools->simd, tools->delta, frame, key, of->frame_bytes) : 0;
    if (!key || !key_still_pays(&state->delta, bytes, padded_bytes(of->frame_bytes)))
        return codec_raw.encode(tools, state, of, frame, NULL);
    note_cost(&state->delta, bytes);
    return (encoded){tools->delta, (uint32_t)bytes, true, true};
}

static bool validate(const simd_ops *simd, const field *of, piece_bytes piece,
                     __attribute__((unused)) bool is_delta)
{
    return delta_is_valid(simd, piece.data, piece.bytes, of->frame_bytes);
}

static void decode(decoder *tools, const field *of, piece_bytes piece, const opened_piece *key,
                   uint8_t *frame)
{
    delta_decode(tools->simd->patch, frame, key->frame, piece.data, of->frame_bytes);
}

const codec_ops codec_delta = {.name = "delta",
                               .least_bytes = delta_least_bytes,
                               .encode = encode,
                               .note_key = delta_note_key,
                               .has_keys = true,
                               .validate = validate,
                               .decode = decode};
