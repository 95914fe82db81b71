#include "shm/format/fields.h"

#include "lib/codec/codec.h"
#include "lib/error.h"

#include <string.h>

#define SHARED_MEMBERS(from)                                                                       \
    .role = (from).role, .dtype = (from).dtype, .rank = (from).rank, .image = (from).image,        \
    .stack = (from).stack, .stack_last = (from).stack_last

stored_field field_store(const field_spec *spec)
{
    stored_field stored = {SHARED_MEMBERS(*spec)};
    memcpy(stored.name, spec->name, sizeof stored.name);
    memcpy(stored.shape, spec->shape, sizeof stored.shape);
    return stored;
}

static size_t options_offset(const region_config *config, size_t number)
{
    size_t each = has_feature(config, FEATURE_FIELD_OPTIONS) ? sizeof(field_options) : 0;
    return config->field_count * sizeof(stored_field) + number * each;
}

static size_t metadata_offset(const region_config *config)
{
    return options_offset(config, config->field_count);
}

size_t schema_stored_bytes(const region_config *config, const pxr_schema *schema)
{
    return metadata_offset(config) + strlen(pxr_schema_metadata(schema));
}

void schema_store(const region_config *config, const pxr_schema *schema, uint8_t *stored)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        stored_field described = field_store(&each->spec);
        field_options options = {.codec = codec_settled(each, config->codec),
                                 .is_mutable = each->spec.is_mutable,
                                 .max_error = field_max_error(each, config->max_error),
                                 .quality = (uint8_t)field_quality(each, config->quality)};
        options.rounded = options.max_error || options.quality ? 0 : each->spec.rounded;
        memcpy(stored + i * sizeof described, &described, sizeof described);
        if (has_feature(config, FEATURE_FIELD_OPTIONS))
            memcpy(stored + options_offset(config, i), &options, sizeof options);
    }
    memcpy(stored + metadata_offset(config), pxr_schema_metadata(schema),
           schema_stored_bytes(config, schema) - metadata_offset(config));
}

static int parse_field(const region_config *config, const uint8_t *stored, uint32_t number,
                       const char *label, pxr_schema *schema, pxr_error *error)
{
    stored_field described;
    field_options options = {.codec = config->codec};
    memcpy(&described, stored + number * sizeof described, sizeof described);
    if (has_feature(config, FEATURE_FIELD_OPTIONS))
        memcpy(&options, stored + options_offset(config, number), sizeof options);
    if (!pxr_codec_name(options.codec))
        return fail_newer(error, label, "codec", options.codec);
    if (options.is_mutable > 1 || options.later)
        return fail_newer(error, label, "an option of field", number);
    field_spec spec = {SHARED_MEMBERS(described),
                       .codec = options.codec,
                       .is_mutable = options.is_mutable,
                       .max_error = options.max_error,
                       .quality = options.quality,
                       .rounded = options.rounded,
                       .never_packed = !has_feature(config, FEATURE_PACKED),
                       .never_banded = !has_feature(config, FEATURE_BANDS)};
    memcpy(spec.name, described.name, sizeof spec.name);
    memcpy(spec.shape, described.shape, sizeof spec.shape);
    spec.has_codec = spec_has_frames(&spec);
    return schema_add_spec(schema, &spec, error);
}

int schema_parse(const region_config *config, const uint8_t *stored, const char *label,
                 pxr_schema **out, pxr_error *error)
{
    size_t metadata = metadata_offset(config);
    if (metadata > config->schema_bytes)
        return fail(error, -EINVAL, "the schema is cut short.");
    pxr_schema *schema;
    int status = pxr_schema_create(&schema, error);
    for (uint32_t i = 0; !status && i < config->field_count; i++)
        status = parse_field(config, stored, i, label, schema, error);
    if (!status)
        status = schema_set_metadata(schema, (const char *)stored + metadata,
                                     config->schema_bytes - metadata, error);
    if (status)
        pxr_schema_free(schema);
    else
        *out = schema;
    return status;
}
