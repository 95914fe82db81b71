#include "launcher/display/storage.h"

#include "launcher/display/report.h"

#include <stdbool.h>
#include <string.h>

long_text with_loss(long_text text, image_loss loss)
{
    if (loss.max_error)
        text = format_text("%s, max error %u", text.text, loss.max_error);
    return loss.quality ? format_text("%s, quality %u", text.text, loss.quality) : text;
}

json_t *report_quality(uint32_t quality)
{
    return quality ? json_integer(quality) : json_null();
}

long_text storage_text(const pxr_field *field, const pxr_field_stats *stats)
{
    if (!stats->size)
        return (long_text){""};
    long_text text = with_loss(format_text("codec %s", pxr_codec_name(field->codec)),
                               (image_loss){field->max_error, field->quality});
    if (field->rounded == PXR_UNBOUNDED && field->dtype == PXR_UINT8)
        text = format_text("%s, older steps with a quality", text.text);
    else if (field->rounded)
        text = format_text("%s, older steps with max error %u", text.text, field->rounded);
    return stats->encoding ? format_text("%s, stored as %s, %s bytes a step", text.text,
                                         stats->encoding, count_text(stats->bytes_per_step).text)
                           : text;
}

json_t *with_storage(json_t *object, const pxr_field *field, const pxr_field_stats *stats)
{
    if (stats->size) {
        json_object_set_new(object, "codec", report_text(pxr_codec_name(field->codec)));
        json_object_set_new(object, "max_error", json_integer(field->max_error));
        json_object_set_new(object, "quality", report_quality(field->quality));
        json_object_set_new(object, "rounded", json_integer(field->rounded));
        json_object_set_new(object, "encoding", report_text(stats->encoding));
        json_object_set_new(object, "bytes_per_step", json_real(stats->bytes_per_step));
    }
    return object;
}

image_loss largest_loss(const pxr_schema *schema)
{
    image_loss largest = {0};
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(schema, i, &field, NULL) == 0; i++) {
        largest.max_error =
            field.max_error > largest.max_error ? field.max_error : largest.max_error;
        largest.quality = field.quality > largest.quality ? field.quality : largest.quality;
    }
    return largest;
}

long_text encodings_text(pxr_ring *ring, const pxr_ring_stats *stats)
{
    const char *codec = pxr_codec_name(stats->codec);
    long_text used = {""};
    for (uint32_t i = 0; i < pxr_schema_count(pxr_ring_schema(ring)); i++) {
        pxr_field_stats it = {.size = sizeof it};
        pxr_ring_get_field_stats(ring, i, &it, NULL);
        if (it.encoding && !strstr(used.text, it.encoding))
            used = format_text("%s%s%s", used.text, *used.text ? ", " : "", it.encoding);
    }
    bool says_more = *used.text && strcmp(used.text, codec) != 0;
    return with_loss(says_more ? format_text("%s (%s)", codec, used.text)
                               : format_text("%s", codec),
                     largest_loss(pxr_ring_schema(ring)));
}
