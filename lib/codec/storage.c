/* A ring's way of storing images, against a field's own. */
#include "lib/error.h"
#include "lib/schema.h"

static void set_for_ring(pxr_schema *schema, pxr_ring_options *options, const pxr_storage *storage)
{
    if (storage->codec != PXR_UNSET)
        options->codec = storage->codec;
    if (storage->max_error != PXR_UNSET)
        options->max_error = storage->max_error;
    for (size_t i = 0; i < schema->fields.count; i++) {
        field_spec *spec = &schema->fields.items[i].spec;
        spec->has_codec &= storage->codec == PXR_UNSET;
        spec->max_error = storage->max_error == PXR_UNSET ? spec->max_error : 0;
    }
}

/* A field's 0 means the ring's bound, so that must be 0 before any one field can be exact. */
static void hand_down_max_error(pxr_schema *schema, pxr_ring_options *options)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        field *each = &schema->fields.items[i];
        each->spec.max_error = field_max_error(each, options->max_error);
    }
    options->max_error = 0;
}

int pxr_set_storage(pxr_schema *schema, pxr_ring_options *options, int32_t index,
                    const pxr_storage *storage, pxr_error *error)
{
    int status = check_started(storage, "pxr_storage", error);
    if (status)
        return status;
    if (index == -1) {
        set_for_ring(schema, options, storage);
        return 0;
    }
    status = pxr_schema_field(schema, (uint32_t)index, &(pxr_field){0}, error);
    if (status)
        return status;
    field *changed = &schema->fields.items[index];
    if (storage->codec != PXR_UNSET) {
        status = field_check_takes_codec(&changed->spec, error);
        if (status)
            return status;
        changed->spec.has_codec = true;
        changed->spec.codec = storage->codec;
    }
    if (storage->max_error != PXR_UNSET) {
        hand_down_max_error(schema, options);
        changed->spec.max_error = storage->max_error;
    }
    return 0;
}
