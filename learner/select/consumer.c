#include "learner/select/consumer.h"

#include "lib/error.h"

#include <inttypes.h>

static int fail_full(const consumer *self, pxr_error *error)
{
    const pxr_read_options *options = self->base.options;
    const pxr_ring *ring = self->base.ring;
    char advice[QUEUE_ADVICE_BYTES];
    uint64_t held = pxr_ring_length(ring);
    bool episodes = self->chains.length == 0;
    uint64_t needed = held + (episodes ? held : (uint64_t)options->batch_size * options->length);
    return fail(error, -ENOBUFS,
                "ring \"%s\" is full with %" PRIu64 " steps, so its writers are blocked, and none "
                "of them can be delivered%s. %s with %s or more.",
                pxr_ring_name(ring), held, episodes ? " before an episode ends" : "",
                options->manual_release ? "Call release() sooner, or create it" : "Create it",
                queue_size_advice(ring, needed, advice));
}

int consumer_walk_runs(consumer *self, attempt *now, pxr_error *error)
{
    selection *out = &self->base.chosen;
    run first = out->runs.items[0];
    if (first.count > out->length) {
        int status = selection_resize(out, 1, first.count, error);
        if (status)
            return status;
        out->runs.items[0] = first;
    }
    for (size_t sample = 0; sample < out->runs.count; sample++) {
        uint32_t count = out->runs.items[sample].count;
        if (count && run_walk(self->base.ring, run_steps(out, sample), count, true, false,
                              &count) != RUN_FULL)
            return select_later(now, ANY_PROGRESS, "steps, after it was cleared");
    }
    return 0;
}

int consumer_select(consumer *self, attempt *now, pxr_error *error)
{
    const pxr_read_options *options = self->base.options;
    pxr_ring *ring = self->base.ring;
    selection *out = &self->base.chosen;
    uint64_t head = ring_window(ring).head;
    bool final = queue_is_final(ring, &self->settled);
    int status = selection_resize(out, options->batch_size, options->length, error);
    if (status)
        return status;
    pthread_mutex_lock(&self->base.releasing);
    queue_recount_if_due(ring, &self->recounts_done);
    pthread_mutex_unlock(&self->base.releasing);

    /* min_steps holds back only the first batch. */
    uint64_t lacking =
        self->base.batches || final ? 0 : minus_or_zero(options->min_steps, pxr_ring_length(ring));
    if (!lacking)
        status = chains_pick(&self->chains, out, now->clears, false, error);
    if (status || (!lacking && self->chains.picks.count == out->runs.count))
        return status ? status : consumer_walk_runs(self, now, error);
    if (!final && !(now->awaited && queue_writers_blocked(ring)))
        return lacking ? select_later(now, head + lacking, "%" PRIu64 " steps", options->min_steps)
                       : TOO_FEW_RUNS;

    /* Nothing more will come, so look once more and take what there is. */
    status = chains_pick(&self->chains, out, now->clears, self->chains.length != 0, error);
    if (status || self->chains.picks.count)
        return status ? status : consumer_walk_runs(self, now, error);
    return final ? -ENODATA : fail_full(self, error);
}

int consumer_commit(selector *base, receipt *out, attempt *now, pxr_error *error)
{
    const selection *made = &base->chosen;
    cursor_list *releases = &out->releases;
    if (selector_was_cleared(base, out))
        return select_later(now, ANY_PROGRESS, "steps, after it was cleared");
    releases->count = 0;
    for (size_t sample = 0; sample < made->runs.count; sample++) {
        const step *steps = run_steps(made, sample);
        for (uint32_t i = 0, count = made->runs.items[sample].count; i < count; i++) {
            queue_note_place(base->ring, &steps[i].at);
            if (i + 1 < count && steps[i + 1].at.block == steps[i].at.block)
                continue;
            /* Room for each run crossing into another block, so that it seldom has to grow. */
            if (!array_reserve(releases, max_u64(releases->count + 1, 2 * made->runs.count)))
                return fail_no_memory(error, "a batch");
            releases->items[releases->count++] = steps[i].at;
        }
    }
    ((consumer *)base)->chains.picks.count = 0;
    return 0;
}

bool consumer_init(selector *base)
{
    consumer *self = (consumer *)base;
    self->chains = (chain_set){.ring = base->ring, .per_stream = base->options->per_stream};
    self->chains.clears = self->recounts_done = UINT64_MAX;
    return true;
}

void consumer_cleanup(selector *base)
{
    chain_set *chains = &((consumer *)base)->chains;
    free(chains->listed.found.items);
    free(chains->all.items);
    free(chains->ready.items);
    free(chains->picks.items);
}
