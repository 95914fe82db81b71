#include "launcher/display/storage.h"

#include "launcher/display/report.h"

#include <stdbool.h>
#include <string.h>

static long_text with_error(long_text text, uint32_t max_error)
{
    return max_error ? format_text("%s, max error %u", text.text, max_error) : text;
}

long_text storage_text(const pxr_field *field, const pxr_field_stats *stats)
{
    if (!stats->size)
        return (long_text){""};
    long_text text =
        with_error(format_text("codec %s", pxr_codec_name(field->codec)), field->max_error);
    if (field->rounded)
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
        json_object_set_new(object, "rounded", json_integer(field->rounded));
        json_object_set_new(object, "encoding", report_text(stats->encoding));
        json_object_set_new(object, "bytes_per_step", json_real(stats->bytes_per_step));
    }
    return object;
}

uint32_t largest_max_error(const pxr_schema *schema)
{
    uint32_t largest = 0;
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(schema, i, &field, NULL) == 0; i++)
        largest = field.max_error > largest ? field.max_error : largest;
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
    return with_error(says_more ? format_text("%s (%s)", codec, used.text)
                                : format_text("%s", codec),
                      largest_max_error(pxr_ring_schema(ring)));
}
