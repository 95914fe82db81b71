#include "shm/format/rows.h"

typedef enum row_part { PART_ACTION, PART_OBSERVATION, PART_MUTABLE } row_part;

static uint32_t place_fields(row_layout *layout, const pxr_schema *schema, row_part part,
                             uint32_t at)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        row_part its = each->spec.is_mutable                ? PART_MUTABLE
                       : each->spec.role == PXR_OBSERVATION ? PART_OBSERVATION
                                                            : PART_ACTION;
        if (its != part)
            continue;
        layout->offsets[i] = at;
        at += (uint32_t)(each->frame_bytes ? sizeof(row_frames) : each->bytes);
    }
    return at;
}

row_layout row_layout_of(const pxr_schema *schema)
{
    row_layout layout = {0};
    layout.reply_end = place_fields(&layout, schema, PART_ACTION, sizeof(row_header));
    layout.bytes =
        (uint32_t)round_up(place_fields(&layout, schema, PART_OBSERVATION, layout.reply_end), 4);
    if (schema->mutable_bytes)
        layout.reply_end = place_fields(&layout, schema, PART_MUTABLE, layout.bytes);
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        layout.reply_offsets[i] = layout.offsets[i];
        if (each->frame_bytes && each->spec.role != PXR_OBSERVATION) {
            layout.reply_offsets[i] = (uint32_t)max_u64(layout.reply_end, layout.bytes);
            layout.reply_end = layout.reply_offsets[i] + (uint32_t)each->bytes;
        }
    }
    return layout;
}

bool view_frames(const block_view *view, uint32_t row, uint32_t number, const field *of,
                 frame_ref *frames)
{
    for (uint32_t missing = of->spec.stack; missing; row--) {
        if (!view_has_row(view, row))
            return false;
        row_frames stored;
        view_field(view, row, number, &stored, sizeof stored);
        frames[--missing] = stored.newest;
        if (stored.older && missing) {
            uint64_t end = stored.older - 1 + (of->spec.stack - 1) * sizeof *frames;
            if (end > view->bytes)
                return false;
            validated_copy(frames, view->memory + end - missing * sizeof *frames,
                           missing * sizeof *frames);
            break;
        }
    }
    for (uint32_t i = 0; i < of->spec.stack; i++) {
        if (!view_has_piece(view, of, frames[i].key) ||
            (frames[i].delta.length && !view_has_piece(view, of, frames[i].delta)))
            return false;
    }
    return true;
}
