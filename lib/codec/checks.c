/* Whether each field can be stored as is asked. */
#include "lib/codec/codec.h"

#include "lib/error.h"

#define QUALITY_IMAGES "uint8 images of one or three channels"

static int check_max_error(const field *of, const codec_ops *codec, uint32_t max_error,
                           pxr_error *error)
{
    if (!of->planes.size)
        return fail(error, -EINVAL,
                    "max_error is for uint8 and uint16 images, and field \"%s\" is %s%s. Give it "
                    "by key, for the other images only.",
                    of->spec.name, of->spec.image ? "" : "no image, of ",
                    pxr_dtype_name(of->spec.dtype));
    if (!codec->packs)
        return fail(error, -EINVAL,
                    "field \"%s\" has codec %s, which takes no max_error. Use auto, packed or "
                    "zstd, or set max_error to 0 for it.",
                    of->spec.name, codec->name);
    uint32_t largest = of->spec.dtype == PXR_UINT8 ? UINT8_MAX : UINT16_MAX;
    if (max_error > largest)
        return fail(error, -EINVAL,
                    "max_error=%u is past %u, the largest value of field \"%s\". Lower it.",
                    max_error, largest, of->spec.name);
    return 0;
}

static int check_quality_range(uint32_t quality, pxr_error *error)
{
    if (quality > PXR_MAX_QUALITY)
        return fail(error, -EINVAL, "quality=%u is past %d. Give a number from 1 to that.", quality,
                    PXR_MAX_QUALITY);
    return 0;
}

static int check_quality(const field *of, const codec_ops *codec, uint32_t max_error,
                         pxr_error *error)
{
    if (!field_takes_quality(of))
        return fail(error, -EINVAL,
                    "quality is for " QUALITY_IMAGES ", and field \"%s\" is none. Give it for the "
                    "other images only or, if this is a stack of them, give frame_stack.",
                    of->spec.name);
    if (max_error)
        return fail(error, -EINVAL,
                    "field \"%s\" has both quality and max_error, which it could not keep to. Give "
                    "each by key, for different images.",
                    of->spec.name);
    if (!codec->packs)
        return fail(error, -EINVAL,
                    "field \"%s\" has codec %s, which takes no quality. Use auto or zstd, or set "
                    "quality to None for it.",
                    of->spec.name, codec->name);
    return check_quality_range(of->spec.quality, error);
}

static int check_field(const field *of, const pxr_storage *ring, pxr_error *error)
{
    const codec_ops *codec = codec_numbered(field_codec(of, ring->codec));
    uint32_t max_error = field_max_error(of, ring->max_error);
    if (!codec)
        return fail(error, -EINVAL, "codec %u of field \"%s\" is unknown. Use " CODEC_CHOICES ".",
                    of->spec.codec, of->spec.name);
    if (codec == &codec_packed && of->spec.has_codec && !of->planes.size)
        return fail(error, -EINVAL,
                    "codec packed is for uint8 and uint16 images, and field \"%s\" is none. Give "
                    "it auto, delta or zstd.",
                    of->spec.name);
    if (field_quality(of, ring->quality))
        return check_quality(of, codec, max_error, error);
    return max_error ? check_max_error(of, codec, max_error, error) : 0;
}

int codecs_check(const pxr_schema *schema, const pxr_storage *ring, pxr_error *error)
{
    if (!codec_numbered(ring->codec))
        return fail(error, -EINVAL, "codec %u is unknown. Use " CODEC_CHOICES ".", ring->codec);
    bool has_image = false;
    bool takes_quality = false;
    for (size_t i = 0; i < schema->fields.count; i++) {
        int status = check_field(&schema->fields.items[i], ring, error);
        if (status)
            return status;
        has_image |= schema->fields.items[i].spec.image;
        takes_quality |= field_takes_quality(&schema->fields.items[i]);
    }
    if (ring->max_error && !has_image)
        return fail(error, -EINVAL,
                    "max_error applies to images, and the ring has none. Leave it out, or mark "
                    "a field as an image.");
    if (ring->quality && !takes_quality)
        return fail(error, -EINVAL,
                    "quality applies to " QUALITY_IMAGES
                    ", and the ring has none. Leave it out or, "
                    "if an observation is a stack of them, give frame_stack.");
    return check_quality_range(ring->quality, error);
}
