#include "collector/unpack.h"

bool unpacker_init(unpacker *self, const pxr_schema *schema)
{
    self->key_room = calloc(1, piece_read_room(schema->step_bytes));
    self->delta_room = calloc(1, piece_read_room(schema->step_bytes));
    return decoder_init_for_all(&self->codecs, schema) && self->key_room && self->delta_room;
}

void unpacker_free(unpacker *self)
{
    decoder_free(&self->codecs);
    free(self->key_room);
    free(self->delta_room);
}

opened_piece unpack_key(unpacker *self, const block_view *view, const field *of, extent key)
{
    /* Rows follow every sound piece, so this keeps a decoder's slack within the block. */
    if (!view_has_piece(view, of, key) ||
        (uint64_t)key.offset + extent_bytes(key) + sizeof(row_header) > view->bytes)
        return (opened_piece){0};
    return piece_read(&self->codecs, of, view->memory + key.offset, key.length, NULL,
                      self->key_room);
}

bool unpacked_row_init(unpacked_row *self, const pxr_schema *schema, const pxr_schema *wanted)
{
    *self = (unpacked_row){.schema = schema, .room = calloc(1, schema->step_bytes + 1)};
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &schema->fields.items[i];
        if (!each->spec.quality || each->spec.quality != wanted->fields.items[i].spec.quality)
            continue;
        self->settled[i] = settled_allocate(each, each->spec.stack);
        if (!self->settled[i])
            return false;
    }
    return self->room;
}

void unpacked_row_free(unpacked_row *self)
{
    for (size_t i = 0; i < PXR_MAX_FIELDS; i++)
        free(self->settled[i]);
    free(self->room);
}

static bool unpack_frames(unpacker *self, const block_view *view, const field *of,
                          const frame_ref *frames, uint8_t *observation, settled_frame *settled)
{
    opened_piece key = {0};
    for (uint32_t i = 0; i < of->spec.stack; i++) {
        extent delta = frames[i].delta;
        if (i == 0 || memcmp(&frames[i].key, &frames[i - 1].key, sizeof(extent)) != 0)
            key = unpack_key(self, view, of, frames[i].key);
        opened_piece own = key;
        if (key.frame && delta.length)
            own = piece_read(&self->codecs, of, view->memory + delta.offset, delta.length, &key,
                             self->delta_room);
        if (!own.frame)
            return false;
        field_put_frame(of, observation, i, own.frame);
        lossy_frame pieces = {own.piece, delta.length ? key.piece : (piece_bytes){0}};
        if (settled)
            settled_keep(&settled[i], own.is_lossy ? pieces : (lossy_frame){0});
    }
    return true;
}

bool unpack_row(unpacker *self, const block_view *view, uint32_t row, unpacked_row *into)
{
    uint8_t *room = into->room;
    for (uint32_t i = 0; i < into->schema->fields.count; i++) {
        const field *each = &into->schema->fields.items[i];
        frame_ref frames[PXR_MAX_STACK];
        if (each->frame_bytes && !(view_frames(view, row, i, each, frames) &&
                                   unpack_frames(self, view, each, frames, room, into->settled[i])))
            return false;
        into->values[i] = each->spec.is_mutable ? NULL
                          : each->frame_bytes   ? room
                                                : view_row(view, row) + view->layout->offsets[i];
        room += each->bytes;
    }
    return true;
}
