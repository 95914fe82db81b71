#include "shm/format/rows.h"

#include "lib/delta.h"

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

/* No stored piece is larger than a raw frame. */
static bool extent_fits(const block_view *view, extent piece, size_t padded)
{
    return piece.length != EXTENT_COMPRESSED && extent_bytes(piece) <= padded &&
           piece.offset % 8 == 0 && piece.offset + round_up(extent_bytes(piece), 8) <= view->bytes;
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
    size_t padded = delta_padded_bytes(of->frame_bytes);
    for (uint32_t i = 0; i < of->spec.stack; i++) {
        if (!extent_bytes(frames[i].key) || !extent_fits(view, frames[i].key, padded) ||
            !extent_fits(view, frames[i].delta, padded))
            return false;
    }
    return true;
}
