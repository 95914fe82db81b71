#include "learner/pipeline.h"

#include "lib/cpu.h"
#include "lib/delta.h"
#include "lib/error.h"
#include "lib/random.h"

/* Descriptors count 8-byte words in 32 bits. */
#define MAX_STAGING_BYTES (8ULL << 32)

/* Staging starts large enough for uncompressed frames, up to this, so that it rarely grows. */
#define GENEROUS_STAGING (16 * MIB)

/* Later frames may compress worse, so this many batches leave room for twice their size. */
#define WARM_UP_BATCHES 8

/* Rounds of redrawing after which a batch is given up, so that timeouts are kept. */
#define MAX_ROUNDS 1000

int pipeline_init(pipeline *self, pxr_ring *ring, const recipe *how, selector *chooser,
                  backend *device, workers *pool, pxr_error *error)
{
    const pxr_read_options *options = &how->options;
    self->ring = ring;
    self->how = how;
    self->chooser = chooser;
    self->device = device;
    self->pool = pool;
    self->avx2 = cpu_use_avx2();
    self->seed = options->has_seed ? random_at(options->seed, 0) : random_entropy();
    atomic_init(&self->beta, options->beta);
    atomic_init(&self->awaited, options->prefetch == 0);
    for (uint32_t i = 0; how->facts.codec == PXR_CODEC_ZSTD && i < workers_count(pool); i++) {
        self->inflaters[i] = inflater_create();
        if (!self->inflaters[i])
            return fail_no_memory(error, "zstd");
    }
    return feed_open(&self->source, options, &how->facts, error);
}

void pipeline_free(pipeline *self, bool inherited)
{
    feed_close(&self->source, inherited);
    for (size_t i = 0; i < PXR_MAX_THREADS; i++)
        inflater_free(self->inflaters[i]);
    free(self->chosen.runs.items);
    free(self->chosen.steps.items);
    free(self->unstaged.items);
    free(self->row_states.items);
    free(self->pieces.items);
    free(self->ranges.items);
    free(self->packed.items);
}

void slot_free(slot *self, backend *device)
{
    if (device)
        device->ops->release(device, &self->memory);
    free(self->outputs);
    free(self->releases.items);
    free(self->tokens.items);
}

int pipeline_reserve(pipeline *self, slot *into, size_t keep, pxr_error *error)
{
    if (into->bytes > MAX_STAGING_BYTES)
        return fail(error, -EINVAL,
                    "this batch needs %s of staging, past the limit of %s. Use smaller batches.",
                    SIZE_TEXT(into->bytes), SIZE_TEXT(MAX_STAGING_BYTES));
    uint64_t wanted = into->bytes;
    if (self->batches < WARM_UP_BATCHES)
        wanted = max_u64(wanted, min_u64(2 * into->bytes, self->uncompressed_bytes));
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

/* Sized once for every frame being a piece of its own, so that no batch has to allocate. */
static bool reserve_scratch(pipeline *self, const slot *into, size_t frames)
{
    size_t pieces = min_u64(2 * frames, 64 * KIB);
    return array_reserve(&self->unstaged, into->rows) &&
           array_reserve(&self->row_states, into->rows) && array_reserve(&self->pieces, pieces) &&
           array_reserve(&self->ranges, pieces);
}

/* Give each output its place in the slot, ahead of the pieces. */
static int lay_out(pipeline *self, slot *into, pxr_error *error)
{
    const recipe *how = self->how;
    size_t frames = 0;
    uint64_t raw_bytes = 0;
    into->rows = (uint32_t)self->chosen.runs.count;
    into->length = how->over_time ? self->chosen.stride : 1;
    into->bytes = 16; /* offset 0 means none */
    for (size_t i = 0; i < how->outputs.count; i++) {
        const output *out = &how->outputs.items[i];
        uint64_t items = (uint64_t)into->rows * row_items(out, into);
        uint64_t bytes = items * out->info.item_bytes;
        uint64_t held =
            out->shape.stack ? items * out->shape.stack * sizeof(frame_descriptor) : bytes;
        into->outputs[i] = (staged_output){.bytes = bytes, .count = items, .shape = out->shape};
        into->outputs[i].offset = slot_take(into, round_up(held, 16));
        if (out->shape.stack)
            into->outputs[i].norm_offset =
                slot_take(into, round_up(2 * sizeof(float) * out->norm_count, 16));
        frames += items * out->shape.stack;
        raw_bytes += out->shape.stack ? items * out->of->bytes : 0;
    }
    if (!reserve_scratch(self, into, frames))
        return fail_no_memory(error, "a batch");
    self->uncompressed_bytes = into->bytes + raw_bytes + raw_bytes / 8;
    if (self->staging_bytes == 0)
        self->staging_bytes = min_u64(self->uncompressed_bytes, into->bytes + GENEROUS_STAGING);
    int status = pipeline_reserve(self, into, 0, error);
    for (size_t i = 0; !status && i < how->outputs.count; i++) {
        const output *out = &how->outputs.items[i];
        if (out->shape.stack && out->norm)
            memcpy(into->memory.host + into->outputs[i].norm_offset, out->norm,
                   2 * sizeof(float) * out->norm_count);
    }
    return status;
}

static int stage_rows(pipeline *self, slot *into, const uint32_t *rows, size_t count,
                      pxr_error *error)
{
    size_t kept = into->bytes;
    self->pieces.count = self->ranges.count = self->packed.count = 0;
    for (size_t i = 0; i < count; i++) {
        self->row_states.items[rows[i]] = ROW_SOUND;
        resolve_row(self, into, rows[i]);
        if (!plan_row(self, into, rows[i]))
            return fail_no_memory(error, "a batch");
    }
    if (self->packed.count > self->packed.capacity &&
        !array_reserve(&self->packed, max_u64(2 * self->packed.count, self->staging_bytes)))
        return fail_no_memory(error, "a batch");
    int status = pipeline_reserve(self, into, kept, error);
    uint8_t *areas[AREAS] = {into->memory.host, self->packed.items};
    if (!status)
        status = feed_run(&self->source, self->pool, self->ranges.items, self->ranges.count, areas,
                          error);
    return status ? status : verify_rows(self, into, rows, count, error);
}

/* Stage every row, drawing again for those that writers overwrite meanwhile. */
static int stage_all_rows(pipeline *self, slot *into, occasion *now, pxr_error *error)
{
    selector *chooser = self->chooser;
    size_t left = into->rows;
    size_t at_once = left;
    for (uint32_t row = 0; row < left; row++)
        self->unstaged.items[row] = row;
    for (uint32_t round = 0, futile = 0; left; round++) {
        size_t count = min_u64(left, at_once);
        uint32_t *rows = self->unstaged.items + left - count;
        uint64_t kept = into->bytes;
        int status = 0;
        if (round && (!chooser->redraw || futile == MAX_ROUNDS))
            return select_later(now, ANY_PROGRESS, "steps that last long enough to be read");
        for (size_t i = 0; round && !status && i < count; i++)
            status = chooser->redraw(chooser, &self->chosen, rows[i], now, error);
        if (!status)
            status = stage_rows(self, into, rows, count, error);
        if (status)
            return status;
        size_t lost = 0;
        for (size_t i = 0; i < count; i++) {
            if (self->row_states.items[rows[i]] == ROW_LOST)
                rows[lost++] = rows[i];
        }
        left -= count - lost;
        atomic_fetch_add_explicit(&self->redrawn, lost, memory_order_relaxed);
        /* Writers are lapping us: fewer rows at a time are exposed for less time. */
        if (2 * lost > count)
            at_once = (count + 1) / 2;
        if (lost == count) {
            into->bytes = kept;
            futile++;
        }
    }
    return 0;
}

/* What the loader needs of the selection once the batch is delivered. */
static bool note_delivery(const pipeline *self, slot *into)
{
    bool requests = self->how->options.read == PXR_READ_REQUESTS;
    into->steps = 0;
    into->releases.count = 0;
    /* Room for each row crossing into another block, so that it seldom has to grow. */
    if ((requests && !array_reserve(&into->tokens, self->how->options.batch_size)) ||
        (self->how->from_queue && !array_reserve(&into->releases, 2 * (size_t)into->rows)))
        return false;
    for (size_t row = 0; row < into->rows; row++) {
        const run *each = &self->chosen.runs.items[row];
        const step *steps = run_steps(&self->chosen, row);
        into->steps += self->how->over_time ? each->count : 1;
        if (requests)
            into->tokens.items[row] = each->token;
        for (uint32_t i = 0; self->how->from_queue && i < each->count; i++) {
            if (i + 1 < each->count && steps[i + 1].at.block == steps[i].at.block)
                continue;
            cursor *last = array_push(&into->releases);
            if (!last)
                return false;
            *last = steps[i].at;
        }
    }
    return true;
}

static uint64_t measure_scratch(const pipeline *self)
{
    return self->chosen.runs.capacity * sizeof(run) + self->chosen.steps.capacity * sizeof(step) +
           self->pieces.capacity * sizeof(piece) + self->ranges.capacity * sizeof(range) +
           self->packed.capacity;
}

static int stage(pipeline *self, slot *into, occasion *now, pxr_error *error)
{
    selector *chooser = self->chooser;
    const pxr_read_options *options = &self->how->options;
    /* A seeded gather is a function of its index alone. */
    bool repeats = options->read == PXR_READ_GATHER && options->has_seed;
    self->chosen.random_key = random_at(self->seed, repeats ? 0 : self->batches);
    int status = chooser->select(chooser, &self->chosen, now, error);
    if (!status)
        status = lay_out(self, into, error);
    if (!status)
        status = stage_all_rows(self, into, now, error);
    if (status)
        return status;
    if (self->how->from_queue && ring_clears(self->ring) != now->clears)
        return select_later(now, ANY_PROGRESS, "steps, after it was cleared");
    resolve_weights(self, into);
    into->clears = now->clears;
    if (!note_delivery(self, into))
        return fail_no_memory(error, "a batch");
    status = self->device->ops->upload(self->device, &into->memory, into->bytes, error);
    if (status)
        return status;
    if (chooser->commit)
        chooser->commit(chooser, &self->chosen);
    self->batches++;
    atomic_store_explicit(&self->scratch_bytes, measure_scratch(self), memory_order_relaxed);
    return 0;
}

static int pause_for(pipeline *self, const occasion *now, waiter *wait, pxr_error *error)
{
    bool serves = self->how->options.read == PXR_READ_REQUESTS;
    if (now->writers.died_pid)
        return fail_writer_died(self->ring, &now->writers, error);
    if (!serves)
        limiter_forgive(self->ring);
    if (serves ? server_pause(self->ring, wait, now->longest_sleep)
               : reader_pause(self->ring, wait, now->wake_at))
        return 0;
    return fail(error, -ETIMEDOUT, "a loader of ring \"%s\" is waiting for %s. %s",
                pxr_ring_name(self->ring), now->waiting_for,
                now->writers.live ? "Check that its writers are making progress, or wait longer."
                                  : "The ring has no writer: start one.");
}

int pipeline_fill(pipeline *self, slot *into, waiter *wait, const int64_t *index, size_t count,
                  pxr_error *error)
{
    if (!into->outputs)
        into->outputs = calloc(self->how->outputs.count + 1, sizeof *into->outputs);
    int status = into->outputs ? self->device->ops->acquire(self->device, &into->memory, error)
                               : fail_no_memory(error, "a batch");
    while (!status) {
        occasion now = {.awaited = atomic_load(&self->awaited),
                        .clears = ring_clears(self->ring),
                        .index = index,
                        .index_count = count,
                        .disk_queue = feed_disk_queue(&self->source),
                        .longest_sleep = WAIT_SLICE};
        now.writers = reader_survey(self->ring);
        status = stage(self, into, &now, error);
        if (status == -ENODATA)
            return fail_finished(self->ring, error);
        if (status != -EAGAIN)
            return status;
        status = atomic_load(&self->stopping) ? -ECANCELED : pause_for(self, &now, wait, error);
    }
    return status;
}

int fail_finished(const pxr_ring *ring, pxr_error *error)
{
    return fail(error, -ENODATA, "ring \"%s\" was shut down, and has no more batches.",
                pxr_ring_name(ring));
}
