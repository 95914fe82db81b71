#include "shm/format/fields.h"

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

size_t schema_stored_bytes(const pxr_schema *schema)
{
    return schema->fields.count * sizeof(stored_field) + strlen(pxr_schema_metadata(schema));
}

void schema_store(const pxr_schema *schema, uint8_t *stored)
{
    size_t spec_bytes = schema->fields.count * sizeof(stored_field);
    for (size_t i = 0; i < schema->fields.count; i++) {
        stored_field each = field_store(&schema->fields.items[i].spec);
        memcpy(stored + i * sizeof each, &each, sizeof each);
    }
    memcpy(stored + spec_bytes, pxr_schema_metadata(schema),
           schema_stored_bytes(schema) - spec_bytes);
}

int schema_parse(const uint8_t *stored, size_t bytes, uint32_t field_count, pxr_schema **out,
                 pxr_error *error)
{
    size_t spec_bytes = field_count * sizeof(stored_field);
    if (spec_bytes > bytes)
        return fail(error, -EINVAL, "the schema is cut short.");
    pxr_schema *schema;
    int status = pxr_schema_create(&schema, error);
    for (uint32_t i = 0; !status && i < field_count; i++) {
        stored_field each;
        memcpy(&each, stored + i * sizeof each, sizeof each);
        field_spec spec = {SHARED_MEMBERS(each)};
        memcpy(spec.name, each.name, sizeof spec.name);
        memcpy(spec.shape, each.shape, sizeof spec.shape);
        status = schema_add_spec(schema, &spec, error);
    }
    if (!status)
        status = schema_set_metadata(schema, (const char *)stored + spec_bytes, bytes - spec_bytes,
                                     error);
    if (status)
        pxr_schema_free(schema);
    else
        *out = schema;
    return status;
}
