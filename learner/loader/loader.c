/* The loader: it joins a selector, the pipeline and a back end, and hands their batches out. */
#include "learner/loader/prefetcher.h"
#include "learner/select/epochs.h"
#include "learner/select/resume.h"
#include "learner/select/run_options.h"
#include "lib/error.h"
#include "lib/random.h"
#include "lib/simd/simd.h"
#include "shm/side/limiter.h"
#include "shm/side/mailbox.h"

#include <stdio.h>

struct pxr_loader {
    pxr_ring *ring;
    uint32_t forks;
    read_kind kind;
    pxr_read_options options;
    pipeline stages;
    prefetcher ahead;
    batch batches[PXR_MAX_PREFETCH + 1];
    batch *current; /* what expand decodes */
    batch *offered; /* staged and not yet accepted. The selector has moved past it */
    cursor_list unreleased;
    state_writer saved;
    uint64_t length; /* 0 until it is counted, which walks every run */

    uint64_t staged_bytes;
    uint64_t delivered;
    char fallback[3 * sizeof(pxr_error)];
    const char *warning; /* its tail */
    bool told_of_decoding;
};

static void describe_fallbacks(pxr_loader *self)
{
    const feed *source = &self->stages.source;
    const char *of_device = self->stages.device->fallback;
    int used = 0;
    if (source->refusal.code)
        used = snprintf(self->fallback, sizeof self->fallback,
                        "Reading with the %s feed%s, because %s%s", pxr_feed_name(source->kind),
                        source->queues[0] ? " on some threads and pread on the others" : "",
                        source->refusal.message, of_device ? " " : "");
    self->warning = self->fallback + (source->harmless ? used : 0);
    if (of_device)
        snprintf(self->fallback + used, sizeof self->fallback - (size_t)used, "%s", of_device);
}

/* Only a batch can show this, as a field that may pack its frames need not. */
static void describe_decoding(pxr_loader *self, const field *of)
{
    char *end = self->fallback + strlen(self->fallback);
    if (end > self->fallback) {
        self->warning += self->warning == end;
        *end++ = ' ';
    }
    bool is_old = !of->planes.band_rows && band_rows_for(&of->planes);
    snprintf(end, sizeof self->fallback - (size_t)(end - self->fallback),
             "The packed frames of \"%s\" are decoded on the host and uploaded whole, because %s",
             of->spec.name,
             is_old ? "pixring 0.2 stored them in parts too large for a GPU. Save the ring, and "
                      "load it with capacity= or memory=, which stores them again."
                    : "their rows, with all channels, are too long for a GPU's decoder. Split "
                      "them into narrower fields, or store them with codec=\"delta\".");
    self->told_of_decoding = true;
}

int pxr_loader_open(pxr_ring *ring, const pxr_read_options *options, pxr_loader **loader,
                    pxr_error *error)
{
    pxr_loader *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a loader");
    self->ring = ring_retain(ring);
    self->forks = fork_generation;
    int status = read_import_options(ring, options, &self->options, &self->kind, error);
    if (!status)
        status = simd_check_choice(error);
    if (!status)
        status = outputs_list(&self->stages.outputs, &self->kind, &self->options,
                              pxr_ring_schema(ring), error);
    if (!status)
        status = outputs_check_size(&self->stages.outputs, &self->options, self->options.batch_size,
                                    error);
    if (!status)
        status = pipeline_init(&self->stages, ring, &self->options, error);
    if (!status)
        status = selector_open(self->kind.selects, self->kind.seat, ring, &self->options,
                               &self->stages.chooser, error);
    if (status) {
        pxr_loader_close(self);
        return status;
    }
    run_rules *rules = &self->stages.chooser->chosen.rules;
    rules->ignores_last =
        !rules->looks_around && pxr_loader_find_output(self, PXR_PART_LAST, -1) < 0;
    self->ahead = (prefetcher){&self->stages, self->batches, .count = self->options.prefetch + 1};
    describe_fallbacks(self);
    *loader = self;
    return 0;
}

static void release_delivered(pxr_loader *self)
{
    if (self->unreleased.count)
        selector_release(self->stages.chooser, &self->unreleased);
    self->unreleased.count = 0;
}

void pxr_loader_close(pxr_loader *self)
{
    if (!self)
        return;
    /* A forked child has none of the threads, and the seat and the steps are its parent's. */
    bool inherited = self->forks != fork_generation;
    if (inherited && self->ahead.running) {
        /* The parent's thread may have been halfway through changing any of the rest. */
        pxr_ring_close(self->ring);
        return;
    }
    if (!inherited) {
        prefetcher_stop(&self->ahead);
        release_delivered(self);
    }
    selector_free(self->stages.chooser, inherited);
    for (batch *each = self->batches; each <= self->batches + PXR_MAX_PREFETCH && each->outputs;
         each++) {
        self->stages.device->ops->release(self->stages.device, &each->memory);
        free(each->placed.items);
        free(each->receipt.releases.items);
        free(each->receipt.tokens.items);
        free(each->receipt.trace.items);
    }
    pipeline_free(&self->stages, inherited);
    pxr_ring_close(self->ring);
    free(self->unreleased.items);
    free(self->saved.bytes.items);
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
    return (uint32_t)self->stages.outputs.count;
}

int pxr_loader_output(const pxr_loader *self, uint32_t index, pxr_output *described,
                      pxr_error *error)
{
    if (index >= self->stages.outputs.count)
        return fail(error, -EINVAL, "there is no output %u: the loader has %zu.", index,
                    self->stages.outputs.count);
    *described = self->stages.outputs.items[index].info;
    described->size = sizeof *described;
    return 0;
}

int pxr_loader_find_output(const pxr_loader *self, uint32_t bit, int32_t field_number)
{
    for (size_t i = 0; i < self->stages.outputs.count; i++) {
        const pxr_output *info = &self->stages.outputs.items[i].info;
        if (info->part == bit && info->field == field_number)
            return (int)i;
    }
    return -ENOENT;
}

/* Fails in a forked child, or if the call is not for this kind of read. */
static int check_call(const pxr_loader *self, uint32_t call, const char *problem, pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    return self->kind.takes & call ? 0 : fail(error, -EINVAL, "%s", problem);
}

static int take_prefetched(pxr_loader *self, waiter *wait, batch **taken, pxr_error *error)
{
    int64_t deadline = wait->deadline ? wait->deadline : clock_deadline(wait->timeout);
    int status;
    do {
        status = prefetcher_take(&self->ahead, deadline, taken, error);
    } while (!status && selector_was_cleared(self->stages.chooser, &(*taken)->receipt));
    return status;
}

static void present(pxr_loader *self, batch *staged, pxr_batch *shape)
{
    self->current = staged;
    if (staged->too_large && !self->told_of_decoding)
        describe_decoding(self, staged->too_large);
    pxr_batch full = {.size = sizeof full,
                      .rows = staged->receipt.samples,
                      .length = staged->receipt.length,
                      .steps = staged->receipt.steps,
                      .tokens = staged->receipt.tokens.items};
    if (shape)
        *shape = full;
}

static void count_current(pxr_loader *self)
{
    self->delivered++;
    self->staged_bytes += self->current->bytes + self->current->bytes_passed;
}

static int offer_next(pxr_loader *self, double timeout, pxr_batch *shape, pxr_error *error)
{
    const pxr_read_options *options = &self->options;
    waiter wait = {.timeout = timeout};
    int status = check_call(self, TAKES_NEXT,
                            "this loader gathers. Call pxr_loader_gather() with an index.", error);
    if (status)
        return status;
    self->current = NULL;
    if (!options->manual_release)
        release_delivered(self);
    if (self->offered && selector_was_cleared(self->stages.chooser, &self->offered->receipt))
        self->offered = NULL;
    batch *staged = self->offered ? self->offered : self->batches;
    /* Epochs must know that a batch is left before they wait for the replay ratio to allow it. */
    bool may_end = options->epochs && !ring_is_shut_down(self->ring);
    status = may_end ? 0 : selector_admit(self->stages.chooser, &wait, error);
    if (!status && !self->offered)
        status = options->prefetch ? take_prefetched(self, &wait, &staged, error)
                                   : pipeline_fill(&self->stages, staged, &wait, NULL, 0, error);
    if (status)
        return status;
    self->offered = staged;
    status = may_end ? selector_admit(self->stages.chooser, &wait, error) : 0;
    if (status)
        return status;
    /* Here, so that accepting cannot fail. */
    if (!array_reserve(&self->unreleased,
                       self->unreleased.count + staged->receipt.releases.capacity))
        return fail_no_memory(error, "a batch");
    present(self, staged, shape);
    return 0;
}

/* A loan lasts for one call. With prefetching there is none, and the other thread reads this. */
static int end_loan(pxr_loader *self, int status)
{
    if (self->stages.offer.rows)
        self->stages.offer.rows = 0;
    return status;
}

int pxr_loader_peek(pxr_loader *self, double timeout, pxr_batch *shape, pxr_error *error)
{
    return end_loan(self, offer_next(self, timeout, shape, error));
}

void pxr_loader_accept(pxr_loader *self)
{
    const batch *staged = self->offered;
    if (!staged || !self->current || self->forks != fork_generation)
        return;
    self->offered = NULL;
    for (size_t i = 0; i < staged->receipt.releases.count; i++)
        self->unreleased.items[self->unreleased.count++] = staged->receipt.releases.items[i];
    reader_count_delivered(&self->stages.chooser->seat, staged->receipt.steps);
    count_current(self);
}

int pxr_loader_next(pxr_loader *self, double timeout, pxr_batch *shape, pxr_error *error)
{
    int status = pxr_loader_peek(self, timeout, shape, error);
    if (!status)
        pxr_loader_accept(self);
    return status;
}

int pxr_loader_gather(pxr_loader *self, const int64_t *index, size_t count, pxr_batch *shape,
                      pxr_error *error)
{
    waiter wait = {.timeout = 0};
    int status =
        check_call(self, TAKES_GATHER,
                   "this loader chooses its own steps. Open one with PXR_READ_GATHER.", error);
    if (!status)
        status = outputs_check_size(&self->stages.outputs, &self->options, count, error);
    if (status)
        return end_loan(self, status);
    self->current = NULL;
    status =
        end_loan(self, pipeline_fill(&self->stages, self->batches, &wait, index, count, error));
    if (status)
        return status;
    present(self, self->batches, shape);
    count_current(self);
    return 0;
}

static int check_buffers(const pxr_loader *self, void *const *outputs, pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    if (!outputs)
        return fail(error, -EINVAL, "a batch has nowhere to go. Give a buffer for each output.");
    for (uint32_t i = 0; i < self->stages.outputs.count; i++) {
        uint32_t dtype = self->stages.outputs.items[i].info.dtype;
        if ((uintptr_t)outputs[i] & (pxr_dtype_size(dtype) - 1))
            return fail(error, -EINVAL, "output %u is not aligned for %s. Use memory from malloc.",
                        i, pxr_dtype_name(dtype));
    }
    return 0;
}

int pxr_loader_lend(pxr_loader *self, void *const *outputs, uint32_t rows, uint32_t length,
                    pxr_error *error)
{
    const output_list *listed = &self->stages.outputs;
    loan *offer = &self->stages.offer;
    int status = end_loan(self, check_buffers(self, outputs, error));
    /* A batch that is on offer comes again, from wherever it lies. */
    if (status || self->options.device != PXR_HOST || self->options.prefetch || self->offered)
        return status;
    if (!array_reserve(&offer->outputs, listed->count))
        return fail_no_memory(error, "a batch");
    self->current = NULL;
    for (size_t i = 0; i < listed->count; i++) {
        /* Its frames would be gone, should the caller want them after all. */
        if (!outputs[i] && listed->items[i].shape.stack)
            return 0;
        offer->outputs.items[i] = outputs[i];
    }
    offer->rows = rows;
    offer->length = length;
    return 0;
}

int pxr_loader_expand(pxr_loader *self, void *const *outputs, void *cuda_stream, pxr_error *error)
{
    uint32_t count = pxr_loader_output_count(self);
    batch *staged = self->current;
    int status = check_buffers(self, outputs, error);
    if (status)
        return status;
    if (!staged)
        return fail(error, -EINVAL, "there is no batch to expand. Stage one first.");
    if (!staged->lent)
        return self->stages.device->ops->expand(self->stages.device, &staged->memory,
                                                staged->placed.items, count, outputs, cuda_stream,
                                                error);
    for (uint32_t i = 0; i < count; i++) {
        const staged_output *placed = &staged->placed.items[i];
        const void *made = staged->lent[i] ? staged->lent[i] : staged->memory.host + placed->offset;
        if (outputs[i] && outputs[i] != made)
            memmove(outputs[i], made, placed->bytes);
    }
    return 0;
}

int pxr_loader_release(pxr_loader *self, pxr_error *error)
{
    int status =
        check_call(self, TAKES_RELEASE,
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

int pxr_loader_set_gamma(pxr_loader *self, double gamma, pxr_error *error)
{
    int status = check_gamma(gamma, error);
    if (!status)
        atomic_store_explicit(&self->stages.chooser->gamma, gamma, memory_order_relaxed);
    return status;
}

int pxr_loader_set_n_step(pxr_loader *self, const uint32_t *n_steps, size_t count, pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    self->length = 0;
    int status = check_n_steps(&self->kind, &self->options, n_steps, count, error);
    if (!status)
        status = check_last_reward(&self->stages.chooser->chosen.rules, n_steps, count, error);
    return status ? status : selector_set_n_steps(self->stages.chooser, n_steps, count, error);
}

/* Stop staging, and drop the batches that are not delivered, newest first, to stage them again. */
static int rewind_staged(pxr_loader *self, pxr_error *error)
{
    if (self->forks != fork_generation)
        return fail_inherited(error, "loader");
    selector *chooser = self->stages.chooser;
    prefetcher *ahead = &self->ahead;
    int status = selector_check_resumable(chooser, &self->kind, error);
    if (!status)
        prefetcher_stop(ahead);
    while (!status && ahead->filled > ahead->taken) {
        const batch *newest = &self->batches[(ahead->filled - 1) % ahead->count];
        status = selector_rewind(chooser, &newest->receipt, error);
        ahead->filled -= !status;
    }
    if (!status && self->offered)
        status = selector_rewind(chooser, &self->offered->receipt, error);
    if (!status && self->offered)
        self->offered = self->current = NULL;
    return status;
}

static int check_has_epochs(const pxr_loader *self, pxr_error *error)
{
    return check_call(self, self->options.epochs ? TAKES_AMONG : 0,
                      "only a loader with epochs has a length, and can start again. Read "
                      "transitions or sequences with epochs=.",
                      error);
}

int pxr_loader_length(pxr_loader *self, uint64_t *batches, pxr_error *error)
{
    int status = check_has_epochs(self, error);
    if (status)
        return status;
    *batches = self->length;
    if (self->length)
        return 0;
    prefetcher_stop(&self->ahead);
    status = epochs_length(self->stages.chooser, batches, error);
    self->length = status ? 0 : *batches;
    return status;
}

int pxr_loader_restart(pxr_loader *self, pxr_error *error)
{
    int status = check_has_epochs(self, error);
    if (status)
        return status;
    prefetcher_stop(&self->ahead);
    bool restarted = false;
    if (!self->offered && self->ahead.filled == self->ahead.taken)
        status = epochs_restart(self->stages.chooser, &restarted, error);
    self->length = restarted ? 0 : self->length;
    return status;
}

int pxr_loader_set_seed(pxr_loader *self, uint64_t seed, pxr_error *error)
{
    int status = check_call(self, TAKES_GATHER,
                            "only a gather takes another seed. Open a new loader with it.", error);
    if (!status) {
        self->options.has_seed = true;
        self->stages.chooser->seed = random_at(seed, 0);
    }
    return status;
}

static double get_beta(pxr_loader *self)
{
    return atomic_load_explicit(&self->stages.beta, memory_order_relaxed);
}

int pxr_loader_save_state(pxr_loader *self, const void **state, size_t *bytes, pxr_error *error)
{
    int status = rewind_staged(self, error);
    if (!status)
        status = selector_save(self->stages.chooser, get_beta(self), &self->saved, error);
    if (status)
        return status;
    *state = self->saved.bytes.items;
    *bytes = self->saved.bytes.count;
    return 0;
}

int pxr_loader_load_state(pxr_loader *self, const void *state, size_t bytes, pxr_error *error)
{
    state_reader in;
    double beta;
    self->length = 0;
    int status = state_begin_reading(&in, state, bytes, error);
    if (!status)
        status = rewind_staged(self, error);
    if (!status)
        status = selector_load(self->stages.chooser, &self->kind, &in, &beta, error);
    return status ? status : pxr_loader_set_beta(self, beta, error);
}

int pxr_loader_reply(pxr_loader *self, const uint64_t *tokens, size_t count,
                     const void *const *values, pxr_error *error)
{
    const pxr_schema *schema = pxr_ring_schema(self->ring);
    int status = check_call(self, values ? TAKES_REPLY : 0,
                            "only a server replies, and it must give values.", error);
    for (size_t i = 0; !status && i < schema->fields.count; i++) {
        const field_spec *spec = &schema->fields.items[i].spec;
        if (spec->role == PXR_ACTION && !values[i])
            status =
                fail(error, -EINVAL, "the reply has no \"%s\". Give the whole action.", spec->name);
    }
    if (status)
        return status;
    requests_answer(self->ring, tokens, count, values);
    return 0;
}

void pxr_loader_get_stats(pxr_loader *self, pxr_loader_stats *stats)
{
    pxr_loader_stats full = {.size = sizeof full,
                             .feed = self->stages.source.kind,
                             .prefetch = (uint32_t)self->options.prefetch,
                             .threads = self->options.threads,
                             .staged_bytes = self->staged_bytes,
                             .batches = self->delivered,
                             .redrawn =
                                 atomic_load_explicit(&self->stages.redrawn, memory_order_relaxed),
                             .expand = self->stages.device->expand_name,
                             .fallback = self->fallback,
                             .warning = self->warning};
    settings now = selector_settings(self->stages.chooser);
    full.beta = get_beta(self);
    full.gamma = now.gamma;
    full.n_steps = now.n_steps;
    full.n_step_count = now.n_step_count;
    full.device_bytes = self->stages.device->device_bytes;
    full.host_bytes = self->stages.device->host_bytes + self->stages.chooser->host_bytes +
                      atomic_load_explicit(&self->stages.scratch_bytes, memory_order_relaxed);
    *stats = full;
}
