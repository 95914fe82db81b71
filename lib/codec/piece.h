/*
 * Reading pieces. Whatever codec wrote one, opening leaves it plain, or packed or lossy for a back
 * end that decodes those itself. Until then its bytes may be torn or damaged, and any bytes are
 * harmless.
 */
#pragma once

#include "lib/codec/ops.h"

/* The caller sets the first six members, and zeroes the rest. */
typedef struct piece {
    const field *of;
    uint64_t stored; /* its offset: in `plain` if piece_is_direct(), and otherwise in `encoded` */
    uint32_t length;
    bool is_delta;
    bool keeps_packed;     /* the same in a delta and its key */
    bool is_checked_later; /* if it stays packed, by a decoder that will report damage */
    bool valid;
    bool is_used;
    uint32_t bytes;      /* once unwrapped */
    const uint8_t *data; /* likewise */
    uint64_t offset;
    uint64_t ranks; /* the offset of its delta_ranks(), or 0 */
} piece;

/* What a piece that stays packed opens to. Offsets count 8-byte words from the start of `plain`. */
typedef struct packed_record {
    frame_planes shape;
    uint32_t data;
    uint32_t bytes;
    uint32_t key; /* 0, or a padded frame, or the record of a piece that has no key itself */
    uint32_t key_is_packed;
    uint32_t is_lossy;  /* and then so is its key */
    uint32_t is_shared; /* more than one frame of the batch needs it */
} packed_record;

typedef struct piece_memory {
    const uint8_t *encoded;
    uint8_t *plain;
} piece_memory;

/* For the codecs of `schema`, or for all. False if memory ran out; free it even so. */
bool decoder_init(decoder *self, const pxr_schema *schema);
bool decoder_init_for_all(decoder *self, const pxr_schema *schema);
void decoder_free(decoder *self);

/* Whether opening it is too little work to wake a thread for. */
static inline bool piece_is_plain(const piece *self)
{
    return length_tag(self->length) == TAG_PLAIN;
}

static inline bool piece_is_packed(const piece *self)
{
    return (length_tag(self->length) & ~TAG_ZSTD) == TAG_PACKED;
}

static inline bool piece_is_lossy(const piece *self)
{
    return (length_tag(self->length) & ~TAG_ZSTD) == TAG_LOSSY;
}

/* Whether it opens to a packed_record. */
static inline bool piece_stays_packed(const piece *self)
{
    return self->keeps_packed && (length_tag(self->length) & ~TAG_ZSTD) != TAG_PLAIN;
}

/* Whether its stored bytes are used where they lie. */
static inline bool piece_is_direct(const piece *self)
{
    return piece_is_plain(self) || (self->keeps_packed && !(length_tag(self->length) & TAG_ZSTD));
}

/* Whether it must be opened after its key. It then opens to a whole frame, which is used alone. */
static inline bool piece_needs_key(const piece *self)
{
    return self->is_delta && (length_tag(self->length) & ~TAG_ZSTD) != TAG_PLAIN;
}

/* Once its stored bytes are in place: give it what more it needs of `plain`, from `*end` on. */
void piece_place(piece *self, const uint8_t *encoded_bytes, bool wants_ranks, uint64_t *end);

/* Open a placed piece, and set `valid`. `key` is used only if piece_needs_key(). */
void piece_open(piece *self, const piece *key, decoder *tools, piece_memory memory);

/* Note one more frame that needs this valid piece. */
static inline void piece_use(piece *self, uint8_t *plain)
{
    if (self->is_used && piece_stays_packed(self))
        ((packed_record *)(plain + self->offset))->is_shared = true;
    self->is_used = true;
}

/*
 * All of that for one piece: a key if `key` is NULL, and otherwise a delta from that. The result
 * has no frame if it is damaged. `room` needs piece_read_room() bytes.
 */
opened_piece piece_read(decoder *tools, const field *of, const uint8_t *stored, uint32_t length,
                        const opened_piece *key, uint8_t *room);

static inline size_t piece_read_room(size_t frame_bytes)
{
    return 2 * padded_bytes(frame_bytes) + PIECE_SLACK;
}
