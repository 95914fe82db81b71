#include "lib/codec/codec.h"

#include "lib/codec/delta.h"
#include "lib/codec/zstd.h"
#include "lib/error.h"

#include <string.h>

static const codec_ops *const codecs[] = {
    [PXR_CODEC_DELTA] = &codec_delta,
    [PXR_CODEC_RAW] = &codec_raw,
    [PXR_CODEC_ZSTD] = &codec_zstd,
};

const codec_ops *codec_numbered(uint32_t number)
{
    return number < sizeof codecs / sizeof *codecs ? codecs[number] : NULL;
}

const codec_ops *codec_tagged(uint32_t tag)
{
    uint32_t number = 0;
    while (codec_numbered(number) && codecs[number]->tag != tag)
        number++;
    return codec_numbered(number);
}

const char *pxr_codec_name(uint32_t codec)
{
    return codec_numbered(codec) ? codecs[codec]->name : NULL;
}

int codecs_check(const pxr_schema *schema, uint32_t ring_codec, pxr_error *error)
{
    if (!codec_numbered(ring_codec))
        return fail(error, -EINVAL, "codec %u is unknown. Use " CODEC_CHOICES ".", ring_codec);
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (!codec_numbered(field_codec(each, ring_codec)))
            return fail(error, -EINVAL,
                        "codec %u of field \"%s\" is unknown. Use " CODEC_CHOICES ".",
                        each->spec.codec, each->spec.name);
    }
    return 0;
}

uint8_t *allocate_frames(size_t bytes)
{
    bytes = round_up(bytes + PIECE_SLACK, 64);
    uint8_t *frames = aligned_alloc(64, bytes);
    return frames ? memset(frames, 0, bytes) : NULL;
}

bool encoder_init(encoder *self, const pxr_schema *schema, int level)
{
    size_t largest_keyed = 0;
    size_t largest_wrapped = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (codecs[each->spec.codec]->note_key)
            largest_keyed = max_u64(largest_keyed, padded_bytes(each->frame_bytes));
        if (codecs[each->spec.codec]->uses_zstd)
            largest_wrapped = max_u64(largest_wrapped, padded_bytes(each->frame_bytes));
    }
    *self = (encoder){.simd = simd_choose(),
                      .zstd = largest_wrapped ? compressor_create(level, largest_wrapped) : NULL,
                      .delta = allocate_frames(delta_max_bytes(largest_keyed)),
                      .wrapped = allocate_frames(largest_wrapped)};
    return self->delta && self->wrapped && (self->zstd || !largest_wrapped);
}

void encoder_free(encoder *self)
{
    free(self->zstd);
    free(self->delta);
    free(self->wrapped);
}
