#include "learner/host/unpacked.h"

#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"

#include <string.h>

typedef struct slot {
    uint32_t record; /* 0 for none */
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

static uint8_t *decode(unpacked *self, const packed_record *it, packed_target to)
{
    piece_bytes own = bytes_of(self, it);
    piece_bytes key =
        it->is_lossy && it->key ? bytes_of(self, record_at(self, it->key)) : (piece_bytes){0};
    if (it->is_lossy)
        lossy_decode(self->simd, &it->shape, (lossy_frame){own, key}, to.frame, to.bypass_cache,
                     self->work);
    else
        self->found_damage |=
            !packed_decode(self->simd, &it->shape, own.data, own.bytes, to, self->work);
    return to.frame;
}

/* Whether the slot's frame is the record's already. From now on it counts as that. */
static bool claim(unpacked *self, uint32_t record, uint8_t **frame)
{
    size_t number = use_slot(self, record);
    bool had = self->slots[number].record == record;
    self->slots[number].record = record;
    *frame = self->frames + number * self->frame_room;
    return had;
}

static const uint8_t *key_of(unpacked *self, const packed_record *it)
{
    uint8_t *frame;
    if (it->is_lossy)
        return NULL;
    if (!it->key_is_packed)
        return it->key ? self->staged + 8 * (size_t)it->key : NULL;
    return claim(self, it->key, &frame)
               ? frame
               : decode(self, record_at(self, it->key), (packed_target){.frame = frame});
}

const uint8_t *unpacked_frame(unpacked *self, uint32_t record, uint8_t *out, bool bypass_cache)
{
    const packed_record *it = record_at(self, record);
    bool is_kept = !out || it->is_shared;
    if (is_kept && claim(self, record, &out))
        return out;
    return decode(self, it, (packed_target){out, key_of(self, it), bypass_cache && !is_kept});
}

bool unpacked_found_damage(const unpacked *self)
{
    return self->found_damage;
}
