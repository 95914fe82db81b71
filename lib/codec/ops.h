/* What a codec has to provide. */
#pragma once

#include "lib/codec/stored.h"
#include "lib/schema.h"

/* Scratch memory for encoding any field of a schema. One serves all the streams of a thread. */
typedef struct encoder {
    const struct simd_ops *simd;
    struct compressor *zstd;
    uint8_t *delta;
    uint8_t *packed;
    uint8_t *wrapped[2];
    uint8_t *work;
} encoder;

/* One thread's means of opening pieces. */
typedef struct decoder {
    const struct simd_ops *simd;
    struct ZSTD_DCtx_s *zstd;
    uint8_t *work;
} decoder;

typedef struct delta_state {
    double usual_cost; /* bytes per frame before zstd, keys included */
    double regret;
    uint32_t frames_seen;
} delta_state;

/* The modes that suited a recent frame's first planes, with its key and then without. */
typedef struct packed_habits {
    uint8_t modes[2][8];
    bool known[2];
} packed_habits;

/* Since the key, and including it. */
typedef struct packed_state {
    uint64_t bytes;
    double recent_bytes;
    uint32_t frames;
    uint32_t misses; /* frames in a row that did without it */
    uint32_t shift;  /* these three are packed_source's */
    size_t weight;
    packed_habits habits;
    bool went_alone; /* the last frame had a key, and did without it */
} packed_state;

/* Of the deltas since the key. */
typedef struct lossy_state {
    uint64_t saved;
    uint32_t frames;
    bool is_spent; /* the next frame should be a key */
} lossy_state;

typedef struct auto_state {
    double saved; /* by delta, in frames */
    uint32_t frames;
    bool packs;
    bool failed;
    uint8_t invitations;
    uint8_t resting;
} auto_state;

/* Of zstd: what recent frames took under it, each way. */
typedef struct trial_state {
    double raw_bytes;
    double delta_bytes;
    double packed_bytes;
    uint32_t frames;
    bool packs;
} trial_state;

/* What a codec remembers of one field of one stream. It starts zeroed. */
typedef struct codec_state {
    delta_state delta;
    packed_state packed;
    lossy_state lossy;
    auto_state choice;
    trial_state trials;
} codec_state;

/* A piece to store. It lasts until the encoder's next use. */
typedef struct encoded {
    const uint8_t *data;
    uint32_t length;
    bool is_delta;
    bool keeps_key; /* later frames refer to the key before it, as they do after any delta */
} encoded;

/* A piece that has been decoded. A delta needs this of its key. */
typedef struct opened_piece {
    const uint8_t *frame; /* padded */
    piece_bytes piece;    /* unwrapped */
    bool is_lossy;
} opened_piece;

typedef struct codec_ops {
    const char *name;
    /* The fewest bytes that a frame can take, or that frames are `likely` to average. */
    uint64_t (*least_bytes)(size_t frame_bytes, bool likely);
    /* `frame` and `key` are padded. With no key to refer to, the piece is a key. */
    encoded (*encode)(encoder *tools, codec_state *state, const field *of, const uint8_t *frame,
                      const uint8_t *key);
    /* Unless NULL, called once a new key is stored. */
    void (*note_key)(codec_state *state, const field *of);
    bool has_keys;
    bool uses_zstd;
    bool packs; /* it may store frames packed, and so can profit from a max_error */

    /* For reading its pieces. A codec that only picks or wraps others has none. */
    /* Whether these untrusted bytes are safe to decode. */
    bool (*validate)(const struct simd_ops *simd, const field *of, piece_bytes piece,
                     bool is_delta);
    /* Write the frame, but not its padding. NULL if the bytes are the frame. */
    void (*decode)(decoder *tools, const field *of, piece_bytes piece, const opened_piece *key,
                   uint8_t *frame);
} codec_ops;

extern const codec_ops codec_raw, codec_delta, codec_zstd, codec_packed, codec_auto;
/* A field's quality chooses it, and not its codec. It has no `encode`: see lossy.h. */
extern const codec_ops codec_lossy;

static inline bool field_may_pack(const field *of)
{
    return of->planes.size && !of->spec.never_packed && !of->spec.quality;
}
