/* The zstd codec: the pieces of delta or of packed, whichever end up smaller, each compressed if
 * that helps. */
#include "lib/codec/zstd.h"

#include "lib/codec/delta.h"

/* For the fixed workspace: zstd's own is resized as inputs change between keys and deltas. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

/* Frames are not expected to shrink by more than this, nor can a piece be much smaller. */
#define BEST_RATIO 64
#define LEAST_BYTES 16

/* One of the two leads, and so chooses the keys. Some frames are tried with the other too. */
#define TRIAL_EVERY 16
#define TRIAL_MEMORY 8

/* Trials are of single frames and do not see what keys cost, so packed must win them clearly. */
#define PACKED_LEADS_BELOW 0.7
#define PACKED_STAYS_BELOW 0.8

/* And not at all where delta's frames are under this share of raw: its keys then suit zstd best. */
#define DELTA_DOES_WELL 0.2

/* Of a raw frame, on average. */
#define WORTH_SAVING 0.005

struct compressor {
    ZSTD_CCtx *zstd;
    int level;
    uint64_t workspace[];
};

/* zstd picks its tables by the input's size. For any size at all, level 22 would take 650 MiB. */
static size_t workspace_bytes(int level, size_t largest_piece)
{
    size_t most = 0;
    for (size_t size = 8; size < 2 * largest_piece; size *= 2)
        most = max_u64(most, ZSTD_estimateCCtxSize_usingCParams(ZSTD_getCParams(level, size, 0)));
    return most;
}

compressor *compressor_create(int level, size_t largest_piece)
{
    size_t bytes = workspace_bytes(level, largest_piece);
    compressor *context = malloc(sizeof *context + bytes);
    if (!context)
        return NULL;
    context->level = level;
    context->zstd = ZSTD_initStaticCCtx(context->workspace, bytes);
    return context;
}

size_t compress_piece(compressor *context, void *out, const void *piece, size_t bytes)
{
    size_t length = ZSTD_compressCCtx(context->zstd, out, bytes, piece, bytes, context->level);
    return ZSTD_isError(length) || length + 8 > bytes ? 0 : length;
}

static uint64_t least_bytes(size_t frame_bytes, bool likely)
{
    return max_u64(LEAST_BYTES, likely ? min_u64(frame_bytes / BEST_RATIO, 256) : 0);
}

encoded zstd_wrap(encoder *tools, encoded piece, uint8_t *out)
{
    size_t fewer = compress_piece(tools->zstd, out, piece.data, length_bytes(piece.length));
    if (fewer) {
        piece.data = out;
        piece.length = (length_tag(piece.length) | TAG_ZSTD) << TAG_SHIFT | (uint32_t)fewer;
    }
    return piece;
}

/* The other codec's piece, as a delta only if the leader's is one. It leaves the keys alone. */
static encoded challenge(encoder *tools, const trial_state *state, const field *of,
                         const uint8_t *frame, const uint8_t *key, encoded leader)
{
    codec_state content = {.delta.usual_cost = (double)padded_bytes(of->frame_bytes)};
    const codec_ops *other = state->packs ? &codec_delta : &codec_packed;
    encoded piece = other->encode(tools, &content, of, frame, leader.is_delta ? key : NULL);
    piece.keeps_key = leader.keeps_key;
    return zstd_wrap(tools, piece, tools->wrapped[1]);
}

/* Where frames are tiny, a few bytes less would only move the ends of blocks, and so the keys. */
static bool packed_helps(const trial_state *state)
{
    return state->delta_bytes - state->packed_bytes > WORTH_SAVING * state->raw_bytes ||
           state->packed_bytes < state->delta_bytes / 2;
}

/* Besides a few frames: each key of packed, and every frame while packed is ahead of its leader. */
static bool is_trial(trial_state *state, encoded leader)
{
    return state->frames++ % TRIAL_EVERY == 0 || (state->packs && !leader.keeps_key) ||
           (!state->packs && packed_helps(state));
}

static encoded encode(encoder *tools, codec_state *all, const field *of, const uint8_t *frame,
                      const uint8_t *key)
{
    trial_state *state = &all->trials;
    const codec_ops *inner = state->packs ? &codec_packed : &codec_delta;
    encoded piece = zstd_wrap(tools, inner->encode(tools, all, of, frame, key), tools->wrapped[0]);
    if (!field_may_pack(of) || !is_trial(state, piece))
        return piece;
    encoded other = challenge(tools, state, of, frame, key, piece);
    uint32_t bytes[] = {length_bytes(piece.length), length_bytes(other.length)};
    state->delta_bytes += bytes[state->packs] - state->delta_bytes / TRIAL_MEMORY;
    state->packed_bytes += bytes[!state->packs] - state->packed_bytes / TRIAL_MEMORY;
    double share = state->packs ? PACKED_STAYS_BELOW : PACKED_LEADS_BELOW;
    state->raw_bytes += (double)of->frame_bytes - state->raw_bytes / TRIAL_MEMORY;
    bool packs = state->packed_bytes < share * state->delta_bytes &&
                 state->delta_bytes > DELTA_DOES_WELL * state->raw_bytes;
    if (packs != state->packs) {
        state->packs = packs;
        *all = (codec_state){.trials = *state};
    }
    return bytes[1] < bytes[0] && (packs || packed_helps(state)) ? other : piece;
}

const codec_ops codec_zstd = {.name = "zstd",
                              .least_bytes = least_bytes,
                              .encode = encode,
                              .note_key = delta_note_key,
                              .has_keys = true,
                              .uses_zstd = true,
                              .packs = true};
