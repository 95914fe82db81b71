#include "learner/batch/verify.h"

#include "lib/codec/codec.h"
#include "lib/error.h"

#define PIECES_PER_TASK 32

typedef struct open_job {
    needed_piece *pieces;
    piece_memory memory;
    decoder *decoders;
    bool keys_are_open;
} open_job;

/* Pieces of lost samples come through here too, so any bytes must be harmless. */
static void open_pieces(void *context, size_t begin, size_t end, uint32_t worker)
{
    const open_job *job = context;
    for (needed_piece *each = job->pieces + begin; each < job->pieces + end; each++) {
        const piece *key = each->key ? &job->pieces[each->key - 1].it : NULL;
        if (piece_needs_key(&each->it) == job->keys_are_open)
            piece_open(&each->it, key, &job->decoders[worker], job->memory);
    }
}

void verify_pieces(plan *needs, piece_memory memory, workers *pool, decoder *decoders)
{
    open_job job = {needs->pieces.items, memory, decoders, false};
    bool is_light = true;
    for (size_t i = 0; is_light && workers_count(pool) > 1 && i < needs->pieces.count; i++)
        is_light = piece_is_plain(&job.pieces[i].it);
    workers_run(pool, needs->pieces.count, is_light ? SIZE_MAX : PIECES_PER_TASK, open_pieces,
                &job);
    job.keys_are_open = true;
    if (needs->some_need_keys)
        workers_run(pool, needs->pieces.count, PIECES_PER_TASK, open_pieces, &job);
}

static bool bind_descriptor(const plan *needs, frame_descriptor *frame, batch *into,
                            staged_output *placed)
{
    uint8_t *staged = into->memory.host;
    if (frame->key == 0 || frame->key == UNREADABLE)
        return frame->key == 0;
    piece *key = &needs->pieces.items[frame->key - 1].it;
    piece *delta = frame->delta ? &needs->pieces.items[frame->delta - 1].it : NULL;
    if (!key->valid || (delta && !delta->valid))
        return false;
    if (delta && piece_needs_key(delta)) {
        if (!piece_is_lossy(delta)) /* which needs no pixels of its key */
            piece_use(key, staged);
        key = delta;
        delta = NULL;
    }
    frame->key = (uint32_t)(key->offset / 8);
    frame->delta = delta ? (uint32_t)(delta->offset / 8) : 0;
    frame->ranks = delta ? (uint32_t)(delta->ranks / 8) : 0;
    if (piece_stays_packed(key)) {
        piece_use(key, staged);
        frame->ranks = KEY_IS_PACKED;
        placed->has_packed = true;
    } else if (needs->most_band_bytes && piece_is_packed(key)) {
        into->too_large = key->of;
    }
    return true;
}

int verify_sample(const plan *needs, const selection *chosen, size_t sample, batch *into,
                  pxr_error *error)
{
    bool valid = true;
    for (size_t number = 0; number < into->outputs->count && into->outputs->items[number].of;
         number++) {
        const output *out = &into->outputs->items[number];
        /* From the start, so that a stream's turn to packed makes no batch allocate. */
        into->placed.items[number].has_packed |= needs->most_band_bytes && field_packs(out->of);
        frame_descriptor *frames = batch_items(into, number, chosen, sample);
        for (size_t i = 0, count = (size_t)items_per_sample(out, chosen) * out->shape.stack;
             i < count; i++)
            valid &= bind_descriptor(needs, &frames[i], into, &into->placed.items[number]);
    }
    if (valid)
        return 0;
    return fail(error, -EBADMSG,
                "ring \"%s\" is damaged: the frames of step %llu cannot be decoded. Clear it, or "
                "load a snapshot.",
                pxr_ring_name(chosen->ring),
                (unsigned long long)run_steps(chosen, sample)->at.header.ticket);
}
