#include "learner/loader/pipeline.h"

#include "learner/batch/resolve.h"
#include "learner/batch/verify.h"
#include "lib/error.h"

/* Descriptors count 8-byte words in 32 bits. */
#define MAX_STAGING_BYTES (8ULL << 32)

/* Staging starts large enough for uncompressed frames, up to this, so that it rarely grows. */
#define GENEROUS_STAGING (16 * MIB)

/* Later frames may compress worse, so this many batches leave room for twice their size. */
#define WARM_UP_BATCHES 8

/* Samples with no more than this outside their frames are resolved while others are selected. */
#define LIGHT_SAMPLE (4 * KIB)

/* A lent batch is staged in slices that expand to this much or more, so staging stays cached. */
#define SLICE_BYTES (12 * MIB)

/* Rounds of redrawing after which a batch is given up, so that timeouts are kept. */
#define MAX_ROUNDS 1000

int pipeline_init(pipeline *self, const pxr_ring *ring, const pxr_read_options *options,
                  pxr_error *error)
{
    ring_facts facts = ring_get_facts(ring);
    self->needs.region = facts.base;
    atomic_init(&self->beta, options->beta);
    atomic_init(&self->awaited, options->prefetch == 0);
    for (uint32_t i = 0; i < options->threads; i++) {
        if (!decoder_init(&self->decoders[i], pxr_ring_schema(ring)))
            return fail_no_memory(error, "a decoder");
    }
    int status = workers_create(options->threads, &self->pool, error);
    if (!status && options->prefetch)
        status = workers_create(options->threads, &self->expand_pool, error);
    workers *pool = self->expand_pool ? self->expand_pool : self->pool;
    if (!status)
        status = options->device == PXR_HOST
                     ? host_backend_open(pool, &self->device, error)
                     : cuda_backend_open(options->device, pool, &self->device, error);
    return status ? status : feed_open(&self->source, options, &facts, error);
}

void pipeline_free(pipeline *self, bool inherited)
{
    feed_close(&self->source, inherited);
    if (self->device)
        self->device->ops->close(self->device);
    if (!inherited) {
        workers_free(self->pool);
        workers_free(self->expand_pool);
    }
    outputs_free(&self->outputs);
    for (size_t i = 0; i < PXR_MAX_THREADS; i++)
        decoder_free(&self->decoders[i]);
    free(self->offer.outputs.items);
    free(self->slice.items);
    free(self->slice_targets.items);
    free(self->unstaged.items);
    free(self->needs.pieces.items);
    free(self->needs.ranges.items);
    free(self->encoded.items);
}

/* Grow the staging, keeping its first `keep` bytes, until `into->bytes` fit. */
static int reserve(pipeline *self, batch *into, size_t keep, pxr_error *error)
{
    if (into->bytes > MAX_STAGING_BYTES)
        return fail(error, -EINVAL,
                    "this batch needs %s of staging, past the limit of %s. Use smaller batches.",
                    SIZE_TEXT(into->bytes), SIZE_TEXT(MAX_STAGING_BYTES));
    uint64_t wanted = into->bytes;
    if (self->chooser->batches < WARM_UP_BATCHES)
        wanted = max_u64(wanted, min_u64(2 * into->bytes, self->raw_bytes));
    if (wanted > self->staging_bytes)
        self->staging_bytes =
            min_u64(max_u64(wanted, into->bytes + into->bytes / 2), MAX_STAGING_BYTES);
    if (into->memory.capacity >= self->staging_bytes)
        return 0;
    int status =
        self->device->ops->reserve(self->device, &into->memory, self->staging_bytes, keep, error);
    /* Otherwise every later batch, however small, would ask for as much. */
    if (status)
        self->staging_bytes = into->memory.capacity;
    return status;
}

/* The bytes of a sample's outputs that are frames, or of the others. */
static uint64_t sample_bytes(const pipeline *self, bool of_frames)
{
    uint64_t bytes = 0;
    for (const output *out = self->outputs.items; out < self->outputs.items + self->outputs.count;
         out++) {
        if (!!out->shape.stack == of_frames)
            bytes += items_per_sample(out, &self->chooser->chosen) * out->item_bytes;
    }
    return bytes;
}

/* Give each output its place in the staging, ahead of the pieces. */
static int lay_out(pipeline *self, const selection *chosen, batch *into, pxr_error *error)
{
    size_t frames = 0;
    uint64_t frame_bytes = 0;
    if (!array_reserve(&into->placed, self->outputs.count))
        return fail_no_memory(error, "a batch");
    const loan *offer = &self->offer;
    bool fits = offer->rows && offer->rows == chosen->runs.count && offer->length == chosen->length;
    into->lent = fits ? offer->outputs.items : NULL;
    into->bytes = 16; /* offset 0 means none */
    into->bytes_passed = 0;
    for (size_t i = 0; i < self->outputs.count; i++) {
        const output *out = &self->outputs.items[i];
        uint64_t items = (uint64_t)chosen->runs.count * items_per_sample(out, chosen);
        uint64_t bytes = round_up(items * staged_item_bytes(out), 16);
        staged_output *placed = &into->placed.items[i];
        *placed =
            (staged_output){.bytes = items * out->item_bytes, .count = items, .shape = out->shape};
        if (batch_bypasses(into, i))
            into->bytes_passed += bytes;
        else
            placed->offset = batch_take(into, bytes);
        if (out->shape.stack)
            placed->norm_offset =
                batch_take(into, round_up(2 * sizeof(float) * out->shape.norm_count, 16));
        frames += items * out->shape.stack;
        frame_bytes += out->shape.stack ? items * out->of->bytes : 0;
    }
    self->has_frames = frames;
    /* Sized once for every frame being a piece of its own, so that no batch has to allocate. */
    size_t pieces = min_u64(2 * frames, 64 * KIB);
    if (!array_reserve(&self->unstaged, chosen->runs.count) ||
        !array_reserve(&self->needs.pieces, pieces) || !array_reserve(&self->needs.ranges, pieces))
        return fail_no_memory(error, "a batch");
    self->raw_bytes = into->bytes + frame_bytes + frame_bytes / 8;
    if (self->staging_bytes == 0)
        self->staging_bytes = min_u64(self->raw_bytes, into->bytes + GENEROUS_STAGING);
    int status = reserve(self, into, 0, error);
    for (size_t i = 0; !status && i < self->outputs.count; i++) {
        const output *out = &self->outputs.items[i];
        if (out->shape.stack && out->norm)
            memcpy(into->memory.host + into->placed.items[i].norm_offset, out->norm,
                   2 * sizeof(float) * out->shape.norm_count);
    }
    return status;
}

/* Copy the frames that these samples need out of the ring. */
static int fetch(pipeline *self, batch *into, const uint32_t *samples, size_t count,
                 pxr_error *error)
{
    plan *needs = &self->needs;
    size_t kept = into->bytes;
    needs->pieces.count = needs->ranges.count = needs->encoded_bytes = needs->some_need_keys = 0;
    needs->most_band_bytes = self->device->most_band_bytes;
    if (self->chooser->chosen.out_of_memory)
        return fail_no_memory(error, "a batch");
    for (size_t i = 0; self->has_frames && i < count; i++) {
        if (!plan_sample(needs, &self->chooser->chosen, samples[i], into))
            return fail_no_memory(error, "a batch");
    }
    if (needs->encoded_bytes + PIECE_SLACK > max_u64(self->encoded.capacity, PIECE_SLACK) &&
        !array_reserve(&self->encoded,
                       max_u64(2 * needs->encoded_bytes, self->staging_bytes) + PIECE_SLACK))
        return fail_no_memory(error, "a batch");
    int status = reserve(self, into, kept, error);
    uint8_t *areas[AREAS] = {into->memory.host, self->encoded.items};
    return status ? status
                  : feed_run(&self->source, self->pool, needs->ranges.items, needs->ranges.count,
                             areas, error);
}

/* Check what was fetched. The samples that were overwritten move to the front, and are counted. */
static int verify(pipeline *self, batch *into, uint32_t *samples, size_t count, size_t *lost,
                  pxr_error *error)
{
    const selection *chosen = &self->chooser->chosen;
    for (size_t i = 0; i < count; i++) {
        uint32_t sample = samples[i];
        if (!run_is_intact(chosen, sample)) {
            samples[i] = samples[*lost];
            samples[(*lost)++] = sample;
        }
    }
    size_t fed = into->bytes;
    /* The last piece that was fed is read past its end, while threads fill what follows. */
    batch_take(into, PIECE_SLACK);
    for (size_t i = 0; i < self->needs.pieces.count; i++)
        piece_place(&self->needs.pieces.items[i].it, self->encoded.items, self->device->wants_ranks,
                    &into->bytes);
    int status = reserve(self, into, fed, error);
    if (!status)
        verify_pieces(&self->needs, (piece_memory){self->encoded.items, into->memory.host},
                      self->pool, self->decoders);
    for (size_t i = *lost; !status && self->has_frames && i < count; i++)
        status = verify_sample(&self->needs, chosen, samples[i], into, error);
    return status;
}

/* Stage the samples [first, end), drawing again for those that writers overwrite meanwhile. */
static int stage_samples(pipeline *self, batch *into, size_t first, size_t end, attempt *now,
                         pxr_error *error)
{
    selector *chooser = self->chooser;
    size_t left = end - first;
    size_t at_once = left;
    for (size_t i = 0; i < left; i++)
        self->unstaged.items[i] = (uint32_t)(first + i);
    for (uint32_t round = 0, futile = 0; left; round++) {
        size_t count = min_u64(left, at_once);
        uint32_t *samples = self->unstaged.items + left - count;
        uint64_t kept = into->bytes;
        size_t lost = 0;
        int status = 0;
        if (round && (!chooser->ops->redraw || futile == MAX_ROUNDS))
            return select_later(now, ANY_PROGRESS, "steps that last long enough to be read");
        for (size_t i = 0; round && !status && i < count; i++) {
            status = chooser->ops->redraw(chooser, samples[i], samples[i] + 1, now, error);
            if (!status)
                resolve_runs(&chooser->chosen, samples[i], samples[i] + 1, into);
        }
        if (!status)
            status = fetch(self, into, samples, count, error);
        if (!status)
            status = verify(self, into, samples, count, &lost, error);
        if (status)
            return status;
        left -= count - lost;
        atomic_fetch_add_explicit(&self->redrawn, lost, memory_order_relaxed);
        /* Writers are lapping us: fewer samples at a time are exposed for less time. */
        if (2 * lost > count)
            at_once = (count + 1) / 2;
        if (lost == count) {
            into->bytes = kept;
            futile++;
        }
    }
    return 0;
}

/* Decode the staged frames of the samples [first, end) into the memory that was lent. */
static int expand_slice(pipeline *self, batch *into, size_t first, size_t end, pxr_error *error)
{
    if (!array_reserve(&self->slice, self->outputs.count) ||
        !array_reserve(&self->slice_targets, self->outputs.count))
        return fail_no_memory(error, "a batch");
    staged_output *slices = self->slice.items;
    void **targets = self->slice_targets.items;
    uint32_t count = 0;
    for (size_t i = 0; i < self->outputs.count; i++) {
        const output *out = &self->outputs.items[i];
        if (!out->shape.stack)
            continue;
        size_t items = items_per_sample(out, &self->chooser->chosen);
        staged_output *slice = &slices[count];
        *slice = into->placed.items[i];
        slice->offset += first * items * staged_item_bytes(out);
        slice->count = (end - first) * items;
        slice->bytes = slice->count * out->item_bytes;
        targets[count++] = (uint8_t *)into->lent[i] + first * items * out->item_bytes;
    }
    return self->device->ops->expand(self->device, &into->memory, slices, count, targets, NULL,
                                     error);
}

/* Decoding checks a packed piece anyway. Verify does so only after damage, to name the step. */
static int stage_slice(pipeline *self, batch *into, size_t first, size_t end, attempt *now,
                       pxr_error *error)
{
    uint64_t before = into->bytes;
    int status = -EBADMSG;
    for (int turn = 0; status == -EBADMSG && turn < 2; turn++) {
        into->bytes = before;
        self->needs.checks_later = turn == 0;
        status = stage_samples(self, into, first, end, now, error);
        self->needs.checks_later = false;
        if (!status)
            status = expand_slice(self, into, first, end, error);
    }
    return status;
}

static int stage_slices(pipeline *self, batch *into, attempt *now, pxr_error *error)
{
    size_t samples = self->chooser->chosen.runs.count;
    /* A disk wants all its reads at once. */
    size_t slices = self->source.on_disk ? 1 : samples * sample_bytes(self, true) / SLICE_BYTES;
    slices = min_u64(max_u64(slices, 1), max_u64(samples / workers_count(self->pool), 1));
    uint64_t before_pieces = into->bytes;
    int status = 0;
    for (size_t i = 0; !status && i < slices; i++) {
        size_t first = samples * i / slices;
        size_t end = samples * (i + 1) / slices;
        into->bytes_passed += into->bytes - before_pieces;
        into->bytes = before_pieces;
        status = stage_slice(self, into, first, end, now, error);
    }
    return status;
}

/* A batch whose runs are being selected. */
typedef struct forming {
    pipeline *stages;
    batch *into;
    size_t samples; /* that it is laid out for, or 0 while its runs are left for later */
    size_t settled; /* the samples before this have no frames, and are verified already */
} forming;

static void resolve_early(void *listener, size_t first, size_t end)
{
    forming *self = listener;
    const selection *chosen = &self->stages->chooser->chosen;
    /* Longer copies would let writers outrun the draws. A failure comes again, and is told then. */
    if (first == 0)
        self->samples = sample_bytes(self->stages, false) <= LIGHT_SAMPLE &&
                                !lay_out(self->stages, chosen, self->into, NULL)
                            ? chosen->runs.count
                            : 0;
    self->settled = min_u64(self->settled, first);
    if (!self->samples)
        return;
    resolve_runs(chosen, first, end, self->into);
    if (!self->stages->has_frames && self->settled == first)
        self->settled = runs_intact_until(chosen, first, end);
}

static int select_and_resolve(pipeline *self, batch *into, attempt *now, size_t *settled,
                              pxr_error *error)
{
    const selection *chosen = &self->chooser->chosen;
    forming early = {.stages = self, .into = into};
    now->on_runs = resolve_early;
    now->listener = &early;
    int status = selector_select(self->chooser, now, error);
    now->on_runs = NULL;
    now->listener = NULL;
    if (!status && chosen->out_of_memory)
        return fail_no_memory(error, "a batch");
    size_t first = early.samples == chosen->runs.count ? now->told : 0;
    *settled = min_u64(early.settled, first);
    if (!status && first == 0)
        status = lay_out(self, chosen, into, error);
    for (; !status && first < chosen->runs.count; first += RUNS_TOLD_TOGETHER)
        resolve_runs(chosen, first, min_u64(first + RUNS_TOLD_TOGETHER, chosen->runs.count), into);
    return status;
}

static int stage(pipeline *self, batch *into, attempt *now, pxr_error *error)
{
    const selection *chosen = &self->chooser->chosen;
    int status = self->device->ops->acquire(self->device, &into->memory, error);
    size_t settled = 0;
    now->awaited = atomic_load(&self->awaited);
    if (!status)
        status = select_and_resolve(self, into, now, &settled, error);
    if (!status)
        status = into->lent && self->has_frames
                     ? stage_slices(self, into, now, error)
                     : stage_samples(self, into, settled, chosen->runs.count, now, error);
    if (status)
        return status;
    resolve_weights(chosen, atomic_load_explicit(&self->beta, memory_order_relaxed), into);
    uint64_t scratch = chosen->runs.capacity * sizeof(run) + chosen->steps.capacity * sizeof(step) +
                       self->needs.pieces.capacity * sizeof(needed_piece) +
                       self->needs.ranges.capacity * sizeof(range) + self->encoded.capacity;
    atomic_store_explicit(&self->scratch_bytes, scratch, memory_order_relaxed);
    status = self->device->ops->upload(self->device, &into->memory, into->bytes, into->placed.items,
                                       (uint32_t)self->outputs.count, error);
    return status ? status : selector_commit(self->chooser, &into->receipt, now, error);
}

int pipeline_fill(pipeline *self, batch *into, waiter *wait, const int64_t *tickets, size_t count,
                  pxr_error *error)
{
    int status = 0;
    into->outputs = &self->outputs;
    while (!status) {
        attempt now = {tickets, count,
                       .disk_queue = self->source.on_disk ? self->source.queues[0] : NULL};
        status = stage(self, into, &now, error);
        if (status != -EAGAIN)
            return status;
        status = atomic_load(&self->stopping) ? -ECANCELED
                                              : selector_pause(self->chooser, &now, wait, error);
    }
    return status;
}
