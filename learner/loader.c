/* The loader: it joins a selector, the pipeline and a back end, and hands their batches out. */
#include "learner/prefetcher.h"
#include "lib/error.h"

#include <stdio.h>

struct pxr_loader {
    pxr_ring *ring;
    uint32_t forks;
    recipe how;
    reader seat;
    selector *chooser;
    backend *device;
    workers *staging_pool;
    workers *expand_pool; /* only if a prefetch thread has the other */
    pipeline stages;
    prefetcher *ahead; /* started by the first next() */
    slot slots[PXR_MAX_PREFETCH + 1];
    slot *current; /* what expand decodes */
    slot *offered; /* staged and not yet accepted. The selector has moved past it */

    pthread_mutex_t releasing;
    cursor_list unreleased;

    uint64_t staged_bytes;
    uint64_t batches;
    char fallback[2 * sizeof(pxr_error)];
    const char *warning; /* its tail */
};

static selector *create_selector(pxr_loader *self)
{
    const pxr_read_options *options = &self->how.options;
    if (self->how.from_queue)
        return consumer_create(self->ring, options, &self->releasing);
    if (options->read == PXR_READ_GATHER)
        return gatherer_create(self->ring, options);
    return options->read == PXR_READ_REQUESTS ? server_create(self->ring, options)
                                              : sampler_create(self->ring, options);
}

static int open_back_end(pxr_loader *self, pxr_error *error)
{
    const pxr_read_options *options = &self->how.options;
    int status = workers_create(options->threads, &self->staging_pool, error);
    if (!status && options->prefetch)
        status = workers_create(options->threads, &self->expand_pool, error);
    if (status)
        return status;
    workers *pool = self->expand_pool ? self->expand_pool : self->staging_pool;
    return options->device == PXR_HOST
               ? host_backend_open(pool, &self->device, error)
               : cuda_backend_open(options->device, pool, &self->device, error);
}

static int take_seat(pxr_loader *self, pxr_error *error)
{
    const pxr_read_options *options = &self->how.options;
    if (options->read == PXR_READ_GATHER)
        return 0;
    reader_role role = self->how.from_queue                 ? READER_CONSUMER
                       : options->read == PXR_READ_REQUESTS ? READER_SERVER
                                                            : READER_SAMPLER;
    int status = reader_open(&self->seat, self->ring, role, error);
    if (!status && role == READER_SAMPLER)
        limiter_start(self->ring, options->min_steps,
                      (uint64_t)options->batch_size * options->length);
    return status;
}

static void describe_fallbacks(pxr_loader *self)
{
    const feed *source = &self->stages.source;
    int used = 0;
    if (source->refusal.code)
        used = snprintf(self->fallback, sizeof self->fallback,
                        "Reading with the %s feed, because %s%s",
                        source->kind == PXR_FEED_MAP ? "map" : "pread", source->refusal.message,
                        self->device->fallback ? " " : "");
    self->warning = self->fallback + (source->harmless ? used : 0);
    if (self->device->fallback)
        snprintf(self->fallback + used, sizeof self->fallback - (size_t)used, "%s",
                 self->device->fallback);
}

int pxr_loader_open(pxr_ring *ring, const pxr_read_options *options, pxr_loader **loader,
                    pxr_error *error)
{
    pxr_loader *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a loader");
    self->ring = ring_retain(ring);
    self->forks = fork_generation;
    pthread_mutex_init(&self->releasing, NULL);
    int status = recipe_init(&self->how, ring, options, error);
    if (!status)
        status = open_back_end(self, error);
    if (!status) {
        self->chooser = create_selector(self);
        status = self->chooser ? pipeline_init(&self->stages, ring, &self->how, self->chooser,
                                               self->device, self->staging_pool, error)
                               : fail_no_memory(error, "a loader");
    }
    if (!status)
        status = take_seat(self, error);
    if (status) {
        pxr_loader_close(self);
        return status;
    }
    describe_fallbacks(self);
    *loader = self;
    return 0;
}

static void release_delivered(pxr_loader *self)
{
    if (self->unreleased.count == 0)
        return;
    pthread_mutex_lock(&self->releasing);
    for (size_t i = 0; i < self->unreleased.count; i++)
        queue_release(self->ring, &self->unreleased.items[i]);
    pthread_mutex_unlock(&self->releasing);
    self->unreleased.count = 0;
    queue_announce_room(self->ring);
}

void pxr_loader_close(pxr_loader *self)
{
    if (!self)
        return;
    /* A forked child has none of the threads, and the seat and the steps are its parent's. */
    bool inherited = self->forks != fork_generation;
    if (inherited && self->ahead) {
        /* The parent's thread may have been halfway through changing any of the rest. */
        pxr_ring_close(self->ring);
        return;
    }
    if (!inherited) {
        prefetcher_free(self->ahead);
        release_delivered(self);
        reader_close(&self->seat);
    }
    for (size_t i = 0; i <= PXR_MAX_PREFETCH; i++) {
        if (self->slots[i].outputs)
            slot_free(&self->slots[i], self->device);
    }
    pipeline_free(&self->stages, inherited);
    if (self->device)
        self->device->ops->close(self->device);
    if (!inherited) {
        workers_free(self->staging_pool);
        workers_free(self->expand_pool);
    }
    selector_free(self->chooser);
    recipe_free(&self->how);
    pxr_ring_close(self->ring);
    free(self->unreleased.items);
    free(self);
}

void pxr_loader_abandon(pxr_loader *self)
{
    if (self)
        self->unreleased.count = 0;
    pxr_loader_close(self);
}

uint32_t pxr_loader_output_count(const pxr_loader *self)
{
    return (uint32_t)self->how.outputs.count;
}

int pxr_loader_output(const pxr_loader *self, uint32_t index, pxr_output *described,
                      pxr_error *error)
{
    if (index >= self->how.outputs.count)
        return fail(error, -EINVAL, "there is no output %u: the loader has %zu.", index,
                    self->how.outputs.count);
    struct_export(described, &self->how.outputs.items[index].info, sizeof(pxr_output));
    return 0;
}

int pxr_loader_find_output(const pxr_loader *self, uint32_t part, int32_t index)
{
    for (size_t i = 0; i < self->how.outputs.count; i++) {
        const pxr_output *info = &self->how.outputs.items[i].info;
        if (info->part == part && info->field == index)
            return (int)i;
    }
    return -ENOENT;
}

/* Fails in a forked child, or if the call is not for this kind of read. */
static int check_call(const pxr_loader *self, bool suits, const char *problem, pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    return suits ? 0 : fail(error, -EINVAL, "%s", problem);
}

/* A clear voids the steps that were staged before it. It leaves requests standing. */
static bool was_cleared(const pxr_loader *self, const slot *staged)
{
    return staged->clears != ring_clears(self->ring) && self->how.options.read != PXR_READ_REQUESTS;
}

static int take_prefetched(pxr_loader *self, waiter *wait, slot **taken, pxr_error *error)
{
    int64_t deadline = wait->deadline ? wait->deadline : clock_deadline(wait->timeout);
    int status = self->ahead ? 0
                             : prefetcher_start(&self->stages, self->slots,
                                                (uint32_t)self->how.options.prefetch + 1,
                                                &self->ahead, error);
    while (!status && !(status = prefetcher_take(self->ahead, deadline, taken, error)) &&
           was_cleared(self, *taken)) {
    }
    return status;
}

static void present(pxr_loader *self, slot *staged, pxr_batch *batch)
{
    self->current = staged;
    pxr_batch full = {.rows = staged->rows,
                      .length = staged->length,
                      .steps = staged->steps,
                      .tokens = staged->tokens.items};
    if (batch)
        struct_export(batch, &full, sizeof full);
}

static void count_current(pxr_loader *self)
{
    self->batches++;
    self->staged_bytes += self->current->bytes;
}

int pxr_loader_peek(pxr_loader *self, double timeout, pxr_batch *batch, pxr_error *error)
{
    const pxr_read_options *options = &self->how.options;
    waiter wait = {.timeout = timeout};
    int status = check_call(self, options->read != PXR_READ_GATHER,
                            "this loader gathers. Call pxr_loader_gather() with an index.", error);
    if (status)
        return status;
    self->current = NULL;
    if (!options->manual_release)
        release_delivered(self);
    if (self->offered && was_cleared(self, self->offered))
        self->offered = NULL;
    slot *staged = self->offered ? self->offered : self->slots;
    status = limiter_admit_reader(&self->seat, &wait, error);
    if (!status && !self->how.from_queue && ring_is_shut_down(self->ring))
        status = fail_finished(self->ring, error);
    if (!status && !self->offered)
        status = options->prefetch ? take_prefetched(self, &wait, &staged, error)
                                   : pipeline_fill(&self->stages, staged, &wait, NULL, 0, error);
    if (status)
        return status;
    self->offered = staged;
    /* Here, so that accepting cannot fail. */
    if (!array_reserve(&self->unreleased, self->unreleased.count + staged->releases.capacity))
        return fail_no_memory(error, "a batch");
    present(self, staged, batch);
    return 0;
}

void pxr_loader_accept(pxr_loader *self)
{
    const slot *staged = self->offered;
    if (!staged || !self->current || self->forks != fork_generation)
        return;
    self->offered = NULL;
    for (size_t i = 0; i < staged->releases.count; i++)
        self->unreleased.items[self->unreleased.count++] = staged->releases.items[i];
    if (self->how.options.read != PXR_READ_REQUESTS)
        reader_count_delivered(&self->seat, staged->steps);
    count_current(self);
}

int pxr_loader_next(pxr_loader *self, double timeout, pxr_batch *batch, pxr_error *error)
{
    int status = pxr_loader_peek(self, timeout, batch, error);
    if (!status)
        pxr_loader_accept(self);
    return status;
}

int pxr_loader_gather(pxr_loader *self, const int64_t *index, size_t count, pxr_batch *batch,
                      pxr_error *error)
{
    waiter wait = {.timeout = 0};
    int status =
        check_call(self, self->how.options.read == PXR_READ_GATHER,
                   "this loader chooses its own steps. Open one with PXR_READ_GATHER.", error);
    if (status)
        return status;
    self->current = NULL;
    status = pipeline_fill(&self->stages, self->slots, &wait, index, count, error);
    if (status)
        return status;
    present(self, self->slots, batch);
    count_current(self);
    return 0;
}

int pxr_loader_expand(pxr_loader *self, void *const *outputs, void *cuda_stream, pxr_error *error)
{
    uint32_t count = pxr_loader_output_count(self);
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    if (!self->current || !outputs)
        return fail(error, -EINVAL,
                    "there is no batch to expand, or nowhere to put it. Stage one first.");
    for (uint32_t i = 0; i < count; i++) {
        uint32_t dtype = self->how.outputs.items[i].info.dtype;
        if ((uintptr_t)outputs[i] % pxr_dtype_size(dtype))
            return fail(error, -EINVAL, "output %u is not aligned for %s. Use memory from malloc.",
                        i, pxr_dtype_name(dtype));
    }
    return self->device->ops->expand(self->device, &self->current->memory, self->current->outputs,
                                     count, outputs, cuda_stream, error);
}

int pxr_loader_release(pxr_loader *self, pxr_error *error)
{
    int status =
        check_call(self, self->how.from_queue,
                   "only rollouts and episodes hold steps, so there is nothing to release.", error);
    if (!status)
        release_delivered(self);
    return status;
}

int pxr_loader_set_beta(pxr_loader *self, double beta, pxr_error *error)
{
    int status = check_beta(beta, error);
    if (!status)
        atomic_store_explicit(&self->stages.beta, beta, memory_order_relaxed);
    return status;
}

int pxr_loader_reply(pxr_loader *self, const uint64_t *tokens, size_t count,
                     const void *const *values, pxr_error *error)
{
    const pxr_schema *schema = pxr_ring_schema(self->ring);
    int status = check_call(self, self->how.options.read == PXR_READ_REQUESTS && values,
                            "only a server replies, and it must give values.", error);
    for (size_t i = 0; !status && i < schema->fields.count; i++) {
        const field_spec *spec = &schema->fields.items[i].spec;
        if (spec->role == PXR_ACTION && !values[i])
            status =
                fail(error, -EINVAL, "the reply has no \"%s\". Give the whole action.", spec->name);
    }
    if (status)
        return status;
    for (size_t i = 0; i < count; i++)
        request_answer(self->ring, tokens[i], values, i);
    replies_announce(self->ring);
    return 0;
}

void pxr_loader_get_stats(pxr_loader *self, pxr_loader_stats *stats)
{
    pxr_loader_stats full = {.feed = self->stages.source.kind,
                             .prefetch = (uint32_t)self->how.options.prefetch,
                             .threads = self->how.options.threads,
                             .staged_bytes = self->staged_bytes,
                             .batches = self->batches,
                             .redrawn =
                                 atomic_load_explicit(&self->stages.redrawn, memory_order_relaxed),
                             .expand = self->device->expand_name,
                             .fallback = self->fallback,
                             .warning = self->warning};
    self->device->ops->usage(self->device, &full.host_bytes, &full.device_bytes);
    full.host_bytes += self->chooser->host_bytes +
                       atomic_load_explicit(&self->stages.scratch_bytes, memory_order_relaxed);
    struct_export(stats, &full, sizeof full);
}
