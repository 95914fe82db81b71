/* Decoding what a block holds, so that it can be written again. Nobody else may be changing it. */
#pragma once

#include "collector/settled.h"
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

/* It lasts until the next call, and has no frame if it is damaged. */
opened_piece unpack_key(unpacker *self, const block_view *view, const field *of, extent key);

/* A row's fields, with its frames decoded. */
typedef struct unpacked_row {
    const pxr_schema *schema;
    const void *values[PXR_MAX_FIELDS];
    settled_frame *settled[PXR_MAX_FIELDS]; /* for the fields that are carried, a stack of them */
    uint8_t *room;
} unpacked_row;

/*
 * A lossy field is carried as its coefficients if it has the same quality in `wanted`. False if
 * memory ran out; free it even so.
 */
bool unpacked_row_init(unpacked_row *self, const pxr_schema *schema, const pxr_schema *wanted);
void unpacked_row_free(unpacked_row *self);

/* The block needs PIECE_SLACK. False if a frame is damaged. */
bool unpack_row(unpacker *self, const block_view *view, uint32_t row, unpacked_row *into);
