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

/* 1 + the number of the piece, which is added unless it was seen lately. 0 if memory ran out. */
static uint32_t need_piece(pipeline *self, slot *into, piece wanted)
{
    uint32_t *recent =
        &self->recent[random_below(wanted.source * 0x9e3779b97f4a7c15ULL, RECENT_PIECES)];
    if (*recent < self->pieces.count) {
        const piece *seen = &self->pieces.items[*recent];
        if (seen->source == wanted.source && seen->generation == wanted.generation &&
            seen->length == wanted.length && seen->frame_bytes == wanted.frame_bytes &&
            seen->is_delta == wanted.is_delta)
            return *recent + 1;
    }
    wanted.bytes = wanted.length & ~EXTENT_COMPRESSED;
    range read = {.source = wanted.source, .bytes = (uint32_t)round_up(wanted.bytes, 8)};
    if (wanted.length & EXTENT_COMPRESSED) {
        read.area = AREA_PACKED;
        read.target = wanted.packed = self->packed.count;
        self->packed.count += read.bytes;
    } else {
        read.target = wanted.offset = slot_take(into, read.bytes);
    }
    piece *added = add_range(self, read) ? array_push(&self->pieces) : NULL;
    if (!added)
        return 0;
    *added = wanted;
    *recent = (uint32_t)self->pieces.count - 1;
    return *recent + 1;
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
    uint64_t start = (uint64_t)(view.memory - self->how->facts.base);
    frame_descriptor frame = draw_shift(self, out, row);
    for (uint32_t i = 0; i < out->shape.stack; i++) {
        piece wanted = {.source = start + frames[i].key.offset,
                        .generation = stored.at->generation,
                        .length = frames[i].key.length,
                        .frame_bytes = (uint32_t)out->of->frame_bytes};
        frame.key = need_piece(self, into, wanted);
        wanted.source = start + frames[i].delta.offset;
        wanted.length = frames[i].delta.length;
        wanted.is_delta = true;
        frame.delta = wanted.length ? need_piece(self, into, wanted) : 0;
        if (!frame.key || (wanted.length && !frame.delta))
            return false;
        descriptors[i] = frame;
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
