#include "learner/host/unpacked.h"

#include "lib/codec/lossy.h"

#include <string.h>

typedef struct slot {
    uint32_t record; /* 0 for none */
    bool as_planes;
    uint64_t last_use;
} slot;

struct unpacked {
    const uint8_t *staged;
    const simd_ops *simd;
    uint8_t *work;
    uint8_t *frames;
    size_t frame_room;
    uint64_t uses;
    bool found_damage;
    size_t count;
    slot slots[];
};

static size_t head_bytes(size_t slots)
{
    return round_up(sizeof(unpacked) + slots * sizeof(slot), 64);
}

static size_t frame_room(size_t frame_bytes)
{
    return round_up(frame_bytes + PIECE_SLACK, 64);
}

size_t unpacked_bytes(size_t slots, size_t frame_bytes)
{
    return head_bytes(slots) + slots * frame_room(frame_bytes) +
           max_u64(packed_most_work_bytes(frame_bytes), lossy_decoding_bytes());
}

unpacked *unpacked_init(void *memory, size_t slots, size_t frame_bytes, const uint8_t *staged,
                        const simd_ops *simd)
{
    unpacked *self = memset(memory, 0, head_bytes(slots));
    self->staged = staged;
    self->simd = simd;
    self->count = slots;
    self->frame_room = frame_room(frame_bytes);
    self->frames = (uint8_t *)memory + head_bytes(slots);
    self->work = self->frames + slots * self->frame_room;
    return self;
}

/* The slot that has the record, or else the one that was used longest ago. It counts as used. */
static size_t use_slot(unpacked *self, uint32_t record)
{
    size_t found = 0;
    for (size_t i = 1; i < self->count && self->slots[found].record != record; i++) {
        if (self->slots[i].record == record ||
            self->slots[i].last_use < self->slots[found].last_use)
            found = i;
    }
    self->slots[found].last_use = ++self->uses;
    return found;
}

static const packed_record *record_at(const unpacked *self, uint32_t record)
{
    return (const packed_record *)(self->staged + 8 * (size_t)record);
}

static piece_bytes bytes_of(const unpacked *self, const packed_record *it)
{
    return (piece_bytes){self->staged + 8 * (size_t)it->data, it->bytes};
}

bool unpacked_can_turn(const unpacked *self, uint32_t record, size_t channels)
{
    const packed_record *it = record_at(self, record);
    packed_header header;
    memcpy(&header, bytes_of(self, it).data, sizeof header);
    return it->shape.lead == 1 && it->shape.channels == channels &&
           (it->is_lossy || !it->key || (it->key_is_packed && header.shift % channels == 0));
}

static bool decode_lossy(unpacked *self, const packed_record *it, packed_target to)
{
    lossy_frame from = {.own = bytes_of(self, it)};
    if (it->key)
        from.key = bytes_of(self, record_at(self, it->key));
    frame_planes shape = it->shape;
    if (to.as_planes) {
        shape.lead = shape.channels;
        shape.channels = 1;
    }
    return lossy_decode(self->simd, &shape, from, to.frame, to.bypass_cache, self->work);
}

static uint8_t *decode(unpacked *self, const packed_record *it, packed_target to)
{
    piece_bytes own = bytes_of(self, it);
    self->found_damage |=
        it->is_lossy ? !decode_lossy(self, it, to)
                     : !packed_decode(self->simd, &it->shape, own.data, own.bytes, to, self->work);
    return to.frame;
}

/* Whether the slot's frame is the record's already. From now on it counts as that. */
static bool claim(unpacked *self, uint32_t record, packed_target *to)
{
    size_t number = use_slot(self, record);
    slot *found = &self->slots[number];
    bool had = found->record == record && found->as_planes == to->as_planes;
    found->record = record;
    found->as_planes = to->as_planes;
    to->frame = self->frames + number * self->frame_room;
    to->bypass_cache = false;
    return had;
}

/* A lossy delta needs no pixels of its key. */
static const uint8_t *key_of(unpacked *self, const packed_record *it, bool as_planes)
{
    packed_target to = {.as_planes = as_planes};
    if (it->is_lossy || !it->key)
        return NULL;
    if (!it->key_is_packed)
        return self->staged + 8 * (size_t)it->key;
    return claim(self, it->key, &to) ? to.frame : decode(self, record_at(self, it->key), to);
}

const uint8_t *unpacked_frame(unpacked *self, uint32_t record, packed_target to)
{
    const packed_record *it = record_at(self, record);
    if ((!to.frame || it->is_shared) && claim(self, record, &to))
        return to.frame;
    to.key = key_of(self, it, to.as_planes);
    return decode(self, it, to);
}

bool unpacked_found_damage(const unpacked *self)
{
    return self->found_damage;
}
