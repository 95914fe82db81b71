/* A ring's way of storing images, against a field's own. */
#include "lib/codec/loss.h"
#include "lib/error.h"

static void set_for_ring(pxr_schema *schema, pxr_ring_options *options, const pxr_storage *storage)
{
    if (storage->codec != PXR_UNSET)
        options->codec = storage->codec;
    for (size_t i = 0; i < schema->fields.count; i++)
        schema->fields.items[i].spec.has_codec &= storage->codec == PXR_UNSET;
    for (loss kind = 0; kind < LOSSES; kind++) {
        if (LOSS_IN(storage, kind) == PXR_UNSET)
            continue;
        LOSS_IN(options, kind) = LOSS_IN(storage, kind);
        for (size_t i = 0; i < schema->fields.count; i++)
            LOSS_IN(&schema->fields.items[i].spec, kind) = 0;
    }
}

/* A field's 0 means the ring's setting, so that must be 0 before any one field can be exact. */
static void hand_down(pxr_schema *schema, pxr_ring_options *options, loss kind)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        field *each = &schema->fields.items[i];
        LOSS_IN(&each->spec, kind) = field_setting(each, kind, LOSS_IN(options, kind));
    }
    LOSS_IN(options, kind) = 0;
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
    for (loss kind = 0; kind < LOSSES; kind++) {
        if (LOSS_IN(storage, kind) == PXR_UNSET)
            continue;
        hand_down(schema, options, kind);
        LOSS_IN(&changed->spec, kind) = LOSS_IN(storage, kind);
    }
    return 0;
}
