#include "shm/format/rows.h"

static void place_fields(row_layout *layout, const pxr_schema *schema, bool observations)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if ((each->spec.role == PXR_OBSERVATION) != observations)
            continue;
        layout->offsets[i] = layout->bytes;
        layout->bytes += (uint32_t)(each->frame_bytes ? sizeof(row_frames) : each->bytes);
    }
}

row_layout row_layout_of(const pxr_schema *schema)
{
    row_layout layout = {.bytes = sizeof(row_header)};
    place_fields(&layout, schema, false);
    layout.action_end = layout.bytes;
    place_fields(&layout, schema, true);
    layout.bytes = (uint32_t)round_up(layout.bytes, 4);
    return layout;
}

bool view_frames(const block_view *view, uint32_t row, uint32_t index, const field *of,
                 frame_ref *frames)
{
    for (uint32_t missing = of->spec.stack; missing; row--) {
        if (!view_has_row(view, row))
            return false;
        row_frames stored;
        view_field(view, row, index, &stored, sizeof stored);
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
