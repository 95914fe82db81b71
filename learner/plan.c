/* Plan: the distinct pieces that a batch needs, and a descriptor for each frame of its outputs. */
#include "learner/pipeline.h"
#include "lib/random.h"

/* Far from the counters that a row's draws use. */
#define SHIFT_COUNTER (1ULL << 63)

/* Longer ranges would leave threads, or a disk's queue, with too few to share. */
#define LONGEST_MERGE (256 * KIB)

static bool add_range(pipeline *self, range new)
{
    range *last = self->ranges.count ? &self->ranges.items[self->ranges.count - 1] : NULL;
    if (last && last->area == new.area && last->source + last->bytes == new.source &&
        last->target + last->bytes == new.target && last->bytes < LONGEST_MERGE) {
        last->bytes += new.bytes;
        return true;
    }
    last = array_push(&self->ranges);
    if (last)
        *last = new;
    return last;
}

/* What the pieces of one observation have in common. */
typedef struct origin {
    uint64_t block_offset;
    uint32_t generation;
    uint32_t frame_bytes;
} origin;

static bool add_piece(pipeline *self, slot *into, const origin *from, extent wanted, bool is_delta)
{
    piece *added = array_push(&self->pieces);
    if (!added)
        return false;
    range read = {.source = from->block_offset + wanted.offset,
                  .bytes = (uint32_t)round_up(extent_bytes(wanted), 8)};
    if (wanted.length & EXTENT_COMPRESSED) {
        read.area = AREA_PACKED;
        read.target = self->packed.count;
        self->packed.count += read.bytes;
    } else {
        read.target = slot_take(into, read.bytes);
    }
    *added = (piece){.source = read.source,
                     .generation = from->generation,
                     .length = wanted.length,
                     .frame_bytes = from->frame_bytes,
                     .is_delta = is_delta,
                     .bytes = extent_bytes(wanted),
                     .packed = read.target,
                     .offset = read.target};
    return add_range(self, read);
}

/* 1 + the number of the piece, which is added unless it was seen lately. 0 if memory ran out. */
static inline uint32_t need_piece(pipeline *self, slot *into, const origin *from, extent wanted,
                                  bool is_delta)
{
    uint64_t source = from->block_offset + wanted.offset;
    uint64_t hash = source * 0x9e3779b97f4a7c15ULL;
    recent_piece *recent = &self->recent[random_below(hash, RECENT_PIECES)];
    if (recent->tag == (uint32_t)(source / 8) && recent->number < self->pieces.count) {
        const piece *seen = &self->pieces.items[recent->number];
        if (seen->source == source && seen->generation == from->generation &&
            seen->length == wanted.length && seen->frame_bytes == from->frame_bytes &&
            seen->is_delta == is_delta)
            return recent->number + 1;
    }
    *recent = (recent_piece){(uint32_t)(source / 8), (uint32_t)self->pieces.count};
    return add_piece(self, into, from, wanted, is_delta) ? recent->number + 1 : 0;
}

static frame_descriptor draw_shift(const pipeline *self, const output *out, size_t row)
{
    uint32_t reach = out->of->spec.image ? self->how->options.shift : 0;
    if (reach == 0)
        return (frame_descriptor){0};
    bool own = out->info.part == PXR_PART_NEXT_OBS && !self->how->over_time;
    uint64_t key = random_at(random_at(self->chosen.random_key, row), SHIFT_COUNTER + own);
    return (frame_descriptor){
        .shift_y =
            (int16_t)((int32_t)random_below(random_at(key, 0), 2 * reach + 1) - (int32_t)reach),
        .shift_x =
            (int16_t)((int32_t)random_below(random_at(key, 1), 2 * reach + 1) - (int32_t)reach)};
}

static bool plan_observation(pipeline *self, slot *into, const output *out, size_t row,
                             uint32_t position, frame_descriptor *descriptors)
{
    frame_ref frames[PXR_MAX_STACK];
    place stored;
    memset(descriptors, 0, out->shape.stack * sizeof *descriptors);
    if (!resolve_place(self, out, row, position, &stored))
        return true;
    block_view view = cursor_view(self->ring, stored.at->block);
    if (!view_frames(&view, stored.row, (uint32_t)out->info.field, out->of, frames)) {
        self->row_states.items[row] = ROW_UNREADABLE;
        return true;
    }
    origin from = {(uint64_t)(view.memory - self->how->facts.base), stored.at->generation,
                   (uint32_t)out->of->frame_bytes};
    frame_descriptor shift = draw_shift(self, out, row);
    uint32_t key = 0;
    for (uint32_t i = 0; i < out->shape.stack; i++) {
        const frame_ref *frame = &frames[i];
        if (i == 0 || memcmp(&frame->key, &frame[-1].key, sizeof frame->key) != 0)
            key = need_piece(self, into, &from, frame->key, false);
        uint32_t delta =
            frame->delta.length ? need_piece(self, into, &from, frame->delta, true) : 0;
        if (!key || (frame->delta.length && !delta))
            return false;
        descriptors[i] = (frame_descriptor){key, delta, 0, shift.shift_y, shift.shift_x};
    }
    return true;
}

bool plan_row(pipeline *self, slot *into, size_t row)
{
    /* Position by position, so that pieces come in the order they lie in, and their reads merge. */
    for (uint32_t position = 0; position < into->length; position++) {
        for (size_t number = 0; number < self->how->outputs.count; number++) {
            const output *out = &self->how->outputs.items[number];
            if (!out->shape.stack || (out->info.per_row && position + 1 < into->length))
                continue;
            uint32_t item = out->info.per_row ? 0 : position;
            frame_descriptor *descriptors =
                row_descriptors(self, into, number, row) + item * out->shape.stack;
            if (!plan_observation(self, into, out, row, item, descriptors))
                return false;
        }
    }
    return true;
}
