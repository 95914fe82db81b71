#include "lib/codec/piece.h"

#include "lib/codec/codec.h"
#include "lib/codec/delta.h"
#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"

#include <zstd.h>

/* Damage can make any piece look packed, so there is always room for that. */
static bool prepare(decoder *self, const pxr_schema *schema, bool uses_zstd)
{
    size_t work = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        uses_zstd |= each->frame_bytes && codec_numbered(each->spec.codec)->uses_zstd;
        work = max_u64(work, packed_work_bytes(&each->planes));
        work = max_u64(work, each->spec.quality ? lossy_decoding_bytes() : 0);
    }
    *self = (decoder){simd_choose(), uses_zstd ? ZSTD_createDCtx() : NULL, allocate_work(work)};
    return self->work && (self->zstd || !uses_zstd);
}

bool decoder_init(decoder *self, const pxr_schema *schema)
{
    return prepare(self, schema, false);
}

bool decoder_init_for_all(decoder *self, const pxr_schema *schema)
{
    return prepare(self, schema, true);
}

void decoder_free(decoder *self)
{
    ZSTD_freeDCtx(self->zstd);
    free(self->work);
}

static bool is_wrapped(const piece *self)
{
    return length_tag(self->length) & TAG_ZSTD;
}

static uint32_t inner_tag(const piece *self)
{
    return length_tag(self->length) & ~TAG_ZSTD;
}

/* What untrusted wrapped bytes claim to hold counts as 0 if it is unknown or above a frame. */
static uint32_t inner_bytes(const piece *self, const uint8_t *stored)
{
    uint32_t bytes = length_bytes(self->length);
    if (!is_wrapped(self))
        return bytes;
    uint64_t claimed = ZSTD_getFrameContentSize(stored, bytes);
    return claimed <= padded_bytes(self->of->frame_bytes) ? (uint32_t)claimed : 0;
}

/* Unwrap the piece into `room` if need be, and check it. Returns its codec, or NULL if invalid. */
static inline const codec_ops *check(piece *self, decoder *tools, const uint8_t *stored,
                                     uint8_t *room)
{
    self->data = is_wrapped(self) ? room : stored;
    if (is_wrapped(self) &&
        (!tools->zstd || ZSTD_decompressDCtx(tools->zstd, room, self->bytes, stored,
                                             length_bytes(self->length)) != self->bytes))
        return NULL;
    const codec_ops *plain = self->is_delta ? &codec_delta : &codec_raw;
    const codec_ops *codec = inner_tag(self) == TAG_PLAIN ? plain : codec_tagged(inner_tag(self));
    if (self->is_checked_later && piece_stays_packed(self) && self->of->planes.size)
        return codec;
    piece_bytes bytes = {self->data, self->bytes};
    return codec && codec->validate(tools->simd, self->of, bytes, self->is_delta) ? codec : NULL;
}

static opened_piece opened(const piece *self, const uint8_t *frame)
{
    return (opened_piece){frame, {self->data, self->bytes}, piece_is_lossy(self)};
}

/* A lossy delta needs its key's coefficients, and a packed one its pixels. */
static bool suits_key(const piece *self, const opened_piece *key)
{
    return !piece_needs_key(self) || piece_is_lossy(self) == key->is_lossy;
}

/* A back end plans for the bands of the field, which all its ring's writers use. */
static bool has_own_bands(const piece *self)
{
    packed_header header;
    if (inner_tag(self) != TAG_PACKED)
        return true;
    memcpy(&header, self->data, sizeof header);
    return header.band_rows == self->of->planes.band_rows;
}

static void decode(const piece *self, const codec_ops *codec, decoder *tools,
                   const opened_piece *key, uint8_t *frame)
{
    size_t bytes = self->of->frame_bytes;
    codec->decode(tools, self->of, (piece_bytes){self->data, self->bytes}, key, frame);
    memset(frame + bytes, 0, padded_bytes(bytes) - bytes);
}

/* A piece that is not plain inside opens to a frame or a record, which comes first in its room. */
static size_t decoded_bytes(const piece *self)
{
    if (piece_stays_packed(self))
        return round_up(sizeof(packed_record), 8);
    return inner_tag(self) == TAG_PLAIN ? 0 : padded_bytes(self->of->frame_bytes);
}

/* A packed piece is read past its end, where no other thread may be writing. */
void piece_place(piece *self, const uint8_t *encoded_bytes, bool wants_ranks, uint64_t *end)
{
    self->bytes = length_bytes(self->length);
    self->offset = self->stored;
    if (!piece_is_plain(self)) {
        self->bytes =
            is_wrapped(self) ? inner_bytes(self, encoded_bytes + self->stored) : self->bytes;
        self->offset = *end;
        *end += decoded_bytes(self) + (is_wrapped(self) ? round_up(self->bytes, 8) : 0);
        *end += is_wrapped(self) && inner_tag(self) != TAG_PLAIN ? PIECE_SLACK : 0;
    }
    if (wants_ranks && self->is_delta && !piece_needs_key(self)) {
        self->ranks = *end;
        *end += delta_bitmap_bytes(self->of->frame_bytes);
    }
}

void piece_open(piece *self, const piece *key, decoder *tools, piece_memory memory)
{
    uint8_t *room = memory.plain + self->offset;
    const uint8_t *stored = (piece_is_direct(self) ? memory.plain : memory.encoded) + self->stored;
    const codec_ops *codec = check(self, tools, stored, room + decoded_bytes(self));
    self->valid = codec;
    if (codec && self->ranks)
        delta_ranks((uint32_t *)(memory.plain + self->ranks), self->data, self->of->frame_bytes);
    if (!codec || inner_tag(self) == TAG_PLAIN)
        return;
    opened_piece under =
        self->is_delta ? opened(key, memory.plain + key->offset) : (opened_piece){0};
    self->valid = (!self->is_delta || key->valid) && suits_key(self, &under) && has_own_bands(self);
    if (self->valid && piece_stays_packed(self))
        *(packed_record *)room =
            (packed_record){.shape = self->of->planes,
                            .data = (uint32_t)((self->data - memory.plain) / 8),
                            .bytes = self->bytes,
                            .key = self->is_delta ? (uint32_t)(key->offset / 8) : 0,
                            .key_is_packed = self->is_delta && piece_stays_packed(key),
                            .is_lossy = piece_is_lossy(self)};
    else if (self->valid)
        decode(self, codec, tools, self->is_delta ? &under : NULL, room);
}

opened_piece piece_read(decoder *tools, const field *of, const uint8_t *stored, uint32_t length,
                        const opened_piece *key, uint8_t *room)
{
    piece one = {.of = of, .length = length, .is_delta = key};
    one.bytes = inner_bytes(&one, stored);
    const codec_ops *codec = check(&one, tools, stored, room + padded_bytes(of->frame_bytes));
    if (!codec || !suits_key(&one, key))
        return (opened_piece){0};
    if (codec->decode)
        decode(&one, codec, tools, key, room);
    return opened(&one, codec->decode ? room : one.data);
}
