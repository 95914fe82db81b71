#include "lib/codec/codec.h"

#include "lib/codec/delta.h"
#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"
#include "lib/codec/zstd.h"

#include <string.h>

static const codec_ops *const codecs[] = {
    [PXR_CODEC_DELTA] = &codec_delta, [PXR_CODEC_RAW] = &codec_raw,
    [PXR_CODEC_ZSTD] = &codec_zstd,   [PXR_CODEC_PACKED] = &codec_packed,
    [PXR_CODEC_AUTO] = &codec_auto,
};

const codec_ops *codec_numbered(uint32_t number)
{
    return number < sizeof codecs / sizeof *codecs ? codecs[number] : NULL;
}

const codec_ops *codec_tagged(uint32_t tag)
{
    return tag == TAG_PACKED ? &codec_packed : tag == TAG_LOSSY ? &codec_lossy : NULL;
}

const char *pxr_codec_name(uint32_t codec)
{
    return codec_numbered(codec) ? codecs[codec]->name : NULL;
}

uint32_t frame_encoding(uint32_t key_length, uint32_t delta_length)
{
    if (length_tag(key_length) & TAG_LOSSY)
        return ENCODING_LOSSY;
    if (length_tag(key_length | delta_length) & TAG_ZSTD)
        return PXR_CODEC_ZSTD;
    if (length_tag(delta_length ? delta_length : key_length) == TAG_PACKED)
        return PXR_CODEC_PACKED;
    return delta_length ? PXR_CODEC_DELTA : PXR_CODEC_RAW;
}

const char *encoding_name(uint32_t encoding)
{
    return encoding == ENCODING_LOSSY ? codec_lossy.name : pxr_codec_name(encoding);
}

uint32_t codec_settled(const field *of, uint32_t ring_codec)
{
    uint32_t codec = field_codec(of, ring_codec);
    return codec == PXR_CODEC_PACKED && !of->planes.size ? PXR_CODEC_DELTA : codec;
}

bool field_packs(const field *of)
{
    return of->spec.quality || (field_may_pack(of) && codecs[of->spec.codec]->packs);
}

bool codecs_may_pack(const pxr_schema *schema, uint32_t ring_codec)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (each->planes.size && codecs[field_codec(each, ring_codec)]->packs)
            return true;
    }
    return false;
}

bool codecs_use_bands(const pxr_schema *schema, uint32_t ring_codec, uint32_t ring_quality)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (field_quality(each, ring_quality) ||
            (band_rows_for(&each->planes) && codecs[field_codec(each, ring_codec)]->packs))
            return true;
    }
    return false;
}

uint8_t *allocate_frames(size_t bytes)
{
    bytes = round_up(bytes + PIECE_SLACK, 64);
    uint8_t *frames = aligned_alloc(64, bytes);
    return frames ? memset(frames, 0, bytes) : NULL;
}

uint8_t *allocate_work(size_t bytes)
{
    return aligned_alloc(64, round_up(bytes + PIECE_SLACK, 64));
}

bool encoder_init(encoder *self, const pxr_schema *schema, int level)
{
    size_t delta = 0;
    size_t wrapped = 0;
    size_t packed = 0;
    size_t work = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        const codec_ops *codec = codecs[each->spec.codec];
        if (codec->has_keys && !each->spec.quality)
            delta = max_u64(delta, delta_max_bytes(each->frame_bytes));
        if (codec->uses_zstd)
            wrapped = max_u64(wrapped, padded_bytes(each->frame_bytes));
        if (each->spec.quality) {
            packed = max_u64(packed, lossy_room(&each->planes));
            work = max_u64(work, max_u64(lossy_encoding_bytes(), lossy_decoding_bytes()));
        } else if (codec->packs && each->planes.size) {
            packed = max_u64(packed, packed_room(&each->planes));
            work = max_u64(work, packed_encoding_bytes(&each->planes));
        }
    }
    *self = (encoder){.simd = simd_choose(),
                      .zstd = wrapped ? compressor_create(level, wrapped) : NULL,
                      .delta = allocate_frames(delta),
                      .packed = allocate_work(packed),
                      .wrapped = {allocate_frames(wrapped), allocate_frames(wrapped)},
                      .work = allocate_work(work)};
    return self->delta && self->packed && self->wrapped[0] && self->wrapped[1] && self->work &&
           (self->zstd || !wrapped);
}

void encoder_free(encoder *self)
{
    free(self->zstd);
    free(self->delta);
    free(self->packed);
    free(self->wrapped[0]);
    free(self->wrapped[1]);
    free(self->work);
}
