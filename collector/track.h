/* One field's frames within a stream: de-duplicating stacks, and keeping the key they refer to. */
#pragma once

#include "collector/unpack.h"
#include "lib/codec/codec.h"
#include "shm/log/stream.h"

/* Scratch memory for the tracks of any number of streams, which take turns an observation each. */
typedef struct track_tools {
    encoder codecs;
    const field *fields;
    uint8_t *split[PXR_MAX_FIELDS]; /* for frames that an observation does not hold as stored */
    const struct track *split_for[PXR_MAX_FIELDS];
} track_tools;

/* Both inits are false if memory ran out, and need their free even so. */
bool track_tools_init(track_tools *self, const pxr_schema *schema, int level);
void track_tools_free(track_tools *self);

typedef struct track {
    const field *of;
    /* A circle of the last observation's frames and a place for the next one; then the key. */
    uint8_t *history;
    const uint8_t *observation; /* as it was received */
    const uint8_t *incoming;    /* its frames, as they are stored */
    track_tools *tools;         /* that it was received with */
    uint32_t oldest;
    bool shifted;      /* the incoming stack is the last one, moved on by a frame */
    extent key_at;     /* empty if the open block has no key to refer to */
    frame_ref text_at; /* where the last text lies, or empty. It is not stored again */
    codec_state state;

    /* With a quality, the key is kept as its piece, of these bytes. */
    size_t key_bytes;
    settled_frame *settled;       /* the last observation's frames, and then the incoming one's */
    const settled_frame *carried; /* what the incoming frames were in another ring, or NULL */
} track;

bool track_init(track *self, const field *of);
void track_free(track *self);

/* Take up a new observation, which must last until it is accepted. Store it before the tools are
 * used for another. NULL is empty text. */
void track_receive(track *self, track_tools *tools, const uint8_t *observation,
                   const settled_frame *carried);

/* Whether the incoming observation is the last one, `by` frames on. */
bool track_matches(const track *self, uint32_t by);

/* Append the incoming observation, or else the last one in full. False if the block is full. */
bool track_store(track *self, track_tools *tools, stream *out, bool incoming, row_frames *stored);

/* Make the stored observation the last one. No other thread may be using its tools. */
void track_accept(track *self);

/* Stop referring to what lies at or past this offset of the block. */
void track_forget(track *self, uint32_t offset);

/* Go on from the key that another stream left in field `number` of the open block, if it can. */
void track_inherit(track *self, unpacker *reader, const block_view *view, uint32_t number,
                   uint32_t rows);
