#include "learner/batch/plan.h"

#include "learner/batch/locate.h"
#include "lib/codec/packed.h"
#include "lib/random.h"

/* Longer ranges would leave threads, or a disk's queue, with too few to share. */
#define LONGEST_MERGE (256 * KIB)

static bool add_range(plan *self, range new)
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

static bool back_end_decodes(const plan *self, const piece *it)
{
    return self->most_band_bytes && !piece_is_plain(it) &&
           (piece_is_lossy(it) || packed_band_bytes(&it->of->planes) <= self->most_band_bytes);
}

static bool add_piece(plan *self, batch *into, needed_piece wanted, uint32_t bytes)
{
    wanted.it.keeps_packed = back_end_decodes(self, &wanted.it);
    wanted.it.is_checked_later = self->checks_later;
    bool direct = piece_is_direct(&wanted.it);
    wanted.it.stored = direct ? batch_take(into, bytes) : self->encoded_bytes;
    self->encoded_bytes += direct ? 0 : bytes;
    self->some_need_keys |= piece_needs_key(&wanted.it);
    needed_piece *added = array_push(&self->pieces);
    if (added)
        *added = wanted;
    return added && add_range(self, (range){wanted.source, wanted.it.stored, bytes,
                                            direct ? AREA_STAGING : AREA_ENCODED});
}

/* What the pieces of one observation have in common. */
typedef struct origin {
    const field *of;
    uint64_t block_offset;
    uint32_t generation;
} origin;

/*
 * 1 + the number of the piece, which is added unless it was seen lately. It is a delta from `key`,
 * unless that is 0. Returns 0 if memory ran out.
 */
static inline uint32_t need_piece(plan *self, batch *into, const origin *from, extent stored,
                                  uint32_t key)
{
    uint64_t source = from->block_offset + stored.offset;
    recent_piece *recent =
        &self->recent[random_below(source * 0x9e3779b97f4a7c15ULL, RECENT_PIECES)];
    if (recent->tag == (uint32_t)(source / 8) && recent->number < self->pieces.count) {
        const needed_piece *seen = &self->pieces.items[recent->number];
        if (seen->source == source && seen->generation == from->generation &&
            seen->it.length == stored.length && seen->it.of == from->of && !seen->key == !key)
            return recent->number + 1;
    }
    *recent = (recent_piece){(uint32_t)(source / 8), (uint32_t)self->pieces.count};
    needed_piece wanted = {
        {from->of, .length = stored.length, .is_delta = key}, source, from->generation, key};
    return add_piece(self, into, wanted, (uint32_t)round_up(extent_bytes(stored), 8))
               ? recent->number + 1
               : 0;
}

/* Images at the same position and offset move together. Offsets need 26 bits, and positions 24. */
static uint64_t apart_at(const output *out, uint32_t position, int32_t offset)
{
    if (!out->moves_each_step)
        return out->apart;
    uint64_t place = out->from.per_sample ? PXR_MAX_BATCH : position;
    return out->apart | (uint64_t)(offset + PXR_MAX_OFFSET) << 2 | place << 28;
}

static bool plan_observation(plan *self, const output *out, const selection *chosen, size_t sample,
                             const cursor *at, uint32_t row, uint64_t apart, batch *into,
                             frame_descriptor *descriptors)
{
    frame_ref frames[PXR_MAX_STACK];
    block_view view = cursor_view(chosen->ring, at ? at->block : 0);
    if (!at || !view_frames(&view, row, (uint32_t)out->info.field, out->of, frames)) {
        memset(descriptors, 0, staged_item_bytes(out));
        descriptors->key = at ? UNREADABLE : 0;
        return true;
    }
    origin from = {out->of, (uint64_t)(view.memory - self->region), at->generation};
    frame_descriptor each = {0};
    if (image_is_moved(&out->moves))
        each = image_draw(&out->moves, random_at(chosen->random_key, sample), apart);
    for (uint32_t i = 0; i < out->shape.stack; i++) {
        const frame_ref *frame = &frames[i];
        if (i == 0 || memcmp(&frame->key, &frame[-1].key, sizeof frame->key) != 0)
            each.key = need_piece(self, into, &from, frame->key, 0);
        each.delta =
            frame->delta.length ? need_piece(self, into, &from, frame->delta, each.key) : 0;
        if (!each.key || (frame->delta.length && !each.delta))
            return false;
        descriptors[i] = each;
    }
    return true;
}

static bool plan_offsets(plan *self, const output *out, const selection *chosen, size_t sample,
                         uint32_t position, batch *into, frame_descriptor *descriptors)
{
    memset(descriptors, 0, out->times * staged_item_bytes(out));
    if (position >= chosen->runs.items[sample].count)
        return true;
    bounds episode = output_bounds(out, chosen, sample, position);
    for (uint32_t time = 0; time < out->times; time++, descriptors += out->shape.stack) {
        target found = output_target(out, episode, time);
        if (target_is_blank(found, chosen))
            continue;
        stretch in = run_stretch(chosen, sample, found.number);
        cursor at = {.block = in.block, .generation = in.generation};
        if (!plan_observation(self, out, chosen, sample, &at, target_row(found, &in),
                              apart_at(out, position, out->offsets[time]), into, descriptors))
            return false;
    }
    return true;
}

static bool plan_position(plan *self, const output *out, const selection *chosen, size_t sample,
                          uint32_t position, batch *into, frame_descriptor *descriptors)
{
    if (out->offsets)
        return plan_offsets(self, out, chosen, sample, position, into, descriptors);
    uint32_t row = 0;
    const cursor *at = output_locate(out, chosen, sample, position, &row);
    return plan_observation(self, out, chosen, sample, at, row, apart_at(out, position, 0), into,
                            descriptors);
}

bool plan_sample(plan *self, const selection *chosen, size_t sample, batch *into)
{
    const output *outputs = into->outputs->items;
    /* Position by position, so that pieces come in the order they lie in, and their reads merge. */
    for (uint32_t position = 0; position < chosen->length; position++) {
        for (size_t number = 0; number < into->outputs->count && outputs[number].of; number++) {
            const output *out = &outputs[number];
            if (!out->shape.stack || (out->from.per_sample && position + 1 < chosen->length))
                continue;
            uint32_t item = out->from.per_sample ? 0 : position;
            frame_descriptor *descriptors = batch_items(into, number, chosen, sample);
            if (!plan_position(self, out, chosen, sample,
                               output_position(out, chosen, sample, item), into,
                               descriptors + (size_t)item * out->times * out->shape.stack))
                return false;
        }
    }
    return true;
}
