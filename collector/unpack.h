/* Decoding what a block holds, so that it can be written again. Nobody else may be changing it. */
#pragma once

#include "lib/codec/piece.h"
#include "shm/format/rows.h"

typedef struct unpacker {
    decoder codecs; /* all of them, as the block may come from another ring */
    uint8_t *key_room;
    uint8_t *delta_room;
} unpacker;

/* False if memory ran out; free it even so. */
bool unpacker_init(unpacker *self, const pxr_schema *schema);
void unpacker_free(unpacker *self);

/* The padded frame, which lasts until the next call. NULL if it is damaged. */
const uint8_t *unpack_key(unpacker *self, const block_view *view, const field *of, extent key);

/*
 * Point `values` at each field of a row, with its frames decoded into `room`, which holds a step.
 * The block needs PIECE_SLACK. False if a frame is damaged.
 */
bool unpack_row(unpacker *self, const pxr_schema *schema, const block_view *view, uint32_t row,
                uint8_t *room, const void **values);
