/* One field's frames within a stream: de-duplicating stacks, and choosing key frames. */
#ifndef PXR_COLLECTOR_TRACK_H
#define PXR_COLLECTOR_TRACK_H

#include "lib/compress.h"
#include "shm/log/stream.h"

/* Shared by the tracks of a writer. */
typedef struct encoder {
    uint32_t codec;
    bool avx2;
    compressor *zstd;
    uint8_t *delta;
    uint8_t *packed;
} encoder;

bool encoder_init(encoder *self, const ring_facts *facts, const pxr_schema *schema);
void encoder_free(encoder *self);

typedef struct track {
    const field *of;
    size_t padded;
    uint8_t *history; /* the frames of the stream's last observation, in a circle */
    uint32_t oldest;
    uint8_t
        *split; /* frames taken out of an observation that does not hold them padded and whole */
    const uint8_t *incoming;
    bool shifted; /* the incoming stack is the last one, moved on by a frame */

    uint8_t *key;
    extent key_at;     /* empty if the open block has no key to refer to */
    double usual_cost; /* bytes per frame before zstd, keys included */
    uint32_t frames_seen;
    double regret;
} track;

bool track_init(track *self, const field *of);
void track_free(track *self);

/* Take up a new observation, which must stay in place until it is stored or dropped. */
void track_receive(track *self, const uint8_t *observation);

/* Whether the incoming observation is the last one, `by` frames on. */
bool track_matches(const track *self, uint32_t by);

/* Append the incoming observation, or else the last one in full. False if the block is full. */
bool track_store(track *self, encoder *tools, stream *out, bool incoming, row_frames *stored);

/* Make the incoming observation the last one. */
void track_accept(track *self);

/* Stop referring to what lies at or past this offset of the block. */
void track_forget(track *self, uint32_t offset);

#endif
