/* Verify: the last stage that distrusts what was read. Whatever leaves it is safe to expand. */
#include "learner/pipeline.h"
#include "lib/delta.h"
#include "lib/error.h"

#define PIECES_PER_TASK 32

static bool run_is_intact(const pipeline *self, size_t row)
{
    const step *steps = run_steps(&self->chosen, row);
    for (uint32_t i = 0; i < self->chosen.runs.items[row].count; i++) {
        const cursor *at = &steps[i].at;
        bool checked =
            i && at->block == steps[i - 1].at.block && at->generation == steps[i - 1].at.generation;
        if (!checked && !cursor_intact(self->ring, at->block, at->generation))
            return false;
    }
    return true;
}

static void place_piece(const pipeline *self, slot *into, piece *each)
{
    if (each->length & EXTENT_COMPRESSED) {
        each->bytes = (uint32_t)inflated_bytes(self->packed.items + each->packed, each->bytes,
                                               delta_padded_bytes(each->frame_bytes));
        each->offset = slot_take(into, each->bytes);
    }
    if (each->is_delta && self->device->wants_ranks)
        each->ranks = slot_take(into, delta_bitmap_bytes(each->frame_bytes));
}

typedef struct check_job {
    const pipeline *owner;
    uint8_t *staged;
} check_job;

/* Pieces of lost rows come through here too, so any bytes must be harmless. */
static void check_pieces(void *context, size_t begin, size_t end, uint32_t worker)
{
    const check_job *job = context;
    const pipeline *self = job->owner;
    for (piece *each = self->pieces.items + begin; each < self->pieces.items + end; each++) {
        uint8_t *data = job->staged + each->offset;
        if (each->length & EXTENT_COMPRESSED &&
            !(self->inflaters[worker] &&
              inflate_piece(self->inflaters[worker], data, each->bytes,
                            self->packed.items + each->packed, each->length & ~EXTENT_COMPRESSED)))
            continue;
        each->valid = each->is_delta
                          ? delta_is_valid(data, each->bytes, each->frame_bytes, self->avx2)
                          : each->bytes == delta_padded_bytes(each->frame_bytes);
        if (each->valid && each->ranks)
            delta_ranks((uint32_t *)(job->staged + each->ranks), data, each->frame_bytes);
    }
}

/* Turn piece numbers into offsets. False if a piece is invalid. */
static bool bind_descriptor(const pipeline *self, frame_descriptor *frame)
{
    static const piece none = {.valid = true};
    const piece *key = frame->key ? &self->pieces.items[frame->key - 1] : &none;
    const piece *delta = frame->delta ? &self->pieces.items[frame->delta - 1] : &none;
    frame->key = (uint32_t)(key->offset / 8);
    frame->delta = (uint32_t)(delta->offset / 8);
    frame->ranks = (uint32_t)(delta->ranks / 8);
    return key->valid && delta->valid;
}

static bool bind_row(const pipeline *self, slot *into, size_t row)
{
    bool valid = self->row_states.items[row] == ROW_SOUND;
    for (size_t number = 0; number < self->how->outputs.count; number++) {
        const output *out = &self->how->outputs.items[number];
        frame_descriptor *frames = row_descriptors(self, into, number, row);
        for (size_t i = 0; i < (size_t)row_items(out, into) * out->shape.stack; i++)
            valid &= bind_descriptor(self, &frames[i]);
    }
    return valid;
}

int verify_rows(pipeline *self, slot *into, const uint32_t *rows, size_t count, pxr_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!run_is_intact(self, rows[i]))
            self->row_states.items[rows[i]] = ROW_LOST;
    }
    size_t fed = into->bytes;
    for (size_t i = 0; i < self->pieces.count; i++)
        place_piece(self, into, &self->pieces.items[i]);
    int status = pipeline_reserve(self, into, fed, error);
    if (status)
        return status;
    check_job job = {self, into->memory.host};
    /* Without zstd there is too little to do to wake threads for. */
    workers_run(self->pool, self->pieces.count, self->packed.count ? PIECES_PER_TASK : SIZE_MAX,
                check_pieces, &job);
    for (size_t i = 0; i < count; i++) {
        if (self->row_states.items[rows[i]] != ROW_LOST && !bind_row(self, into, rows[i]))
            return fail(error, -EBADMSG,
                        "ring \"%s\" is damaged: the frames of step %llu cannot be decoded. Clear "
                        "it, or load a snapshot.",
                        pxr_ring_name(self->ring),
                        (unsigned long long)run_steps(&self->chosen, rows[i])->at.header.ticket);
    }
    return 0;
}
