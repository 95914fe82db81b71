#include "learner/select/sampler.h"

#include "lib/error.h"

#include <math.h>

#define LANE_WORDS 3

void sampler_catch_up(sampler *self)
{
    if (self->changes != self->base.chosen.changes) {
        self->changes = self->base.chosen.changes;
        self->starts.sifted = 0;
        /* Only with offsets does n_step decide whether a ticket is left out for good. */
        self->priorities.must_read_all |= self->base.chosen.rules.has_offsets;
    }
    starts_catch_up(&self->starts);
    if (self->base.options->prioritized)
        priority_index_catch_up(&self->priorities);
}

int sampler_commit(selector *base, receipt *out, attempt *now, pxr_error *error)
{
    (void)now;
    sampler *self = (sampler *)base;
    size_t samples = out->samples;
    if (!array_reserve(&out->trace, sampler_trace_words(self)))
        return fail_no_memory(error, "a batch");
    out->trace.count = sampler_trace_words(self);
    for (size_t i = 0; i < samples; i++) {
        const run *each = &base->chosen.runs.items[i];
        out->trace.items[TRACE_TICKETS * samples + i] = self->tickets[i];
        out->trace.items[TRACE_DRAWS * samples + i] = each->draws;
        out->trace.items[TRACE_MASSES * samples + i] = word_from_real(each->mass);
    }
    if (self->rewound.count)
        self->rewound.count -= out->trace.count;
    else
        self->fresh.ready.count = 0;
    return 0;
}

bool sampler_rewind(selector *base, const ticket_list *trace)
{
    ticket_list *rewound = &((sampler *)base)->rewound;
    if (!array_reserve(rewound, rewound->count + trace->count))
        return false;
    memcpy(rewound->items + rewound->count, trace->items, trace->count * sizeof *trace->items);
    rewound->count += trace->count;
    return true;
}

void sampler_retrace(sampler *self)
{
    size_t samples = self->base.options->batch_size;
    const uint64_t *trace = self->rewound.items + self->rewound.count - sampler_trace_words(self);
    for (size_t i = 0; i < samples; i++) {
        run *each = &self->base.chosen.runs.items[i];
        self->tickets[i] = trace[TRACE_TICKETS * samples + i];
        each->draws = trace[TRACE_DRAWS * samples + i];
        each->mass = real_from_word(trace[TRACE_MASSES * samples + i]);
    }
}

void sampler_save(selector *base, state_writer *out)
{
    sampler *self = (sampler *)base;
    sampler_catch_up(self);
    state_put(out, self->warm && base->clears == ring_clears(base->ring));
    state_put_list(out, &self->rewound);

    state_put(out, self->starts.sifted);
    state_put(out, self->starts.quiet_sifts);
    state_put(out, self->starts.wasted);
    state_put_list(out, &self->starts.whole);
    state_put_list(out, &self->starts.pending);

    ticket_list excluded = {0};
    out->out_of_memory |= !priority_index_list_excluded(&self->priorities, &excluded);
    state_put_list(out, &excluded);
    free(excluded.items);

    state_put(out, base->options->fresh_first ? self->fresh.first_stream : 0);
    state_put(out, self->fresh.scanned);
    state_put_list(out, &self->fresh.ready);
    state_put(out, self->fresh.lanes.count);
    for (size_t i = 0; i < self->fresh.lanes.count; i++) {
        state_put(out, self->fresh.lanes.items[i].stream);
        state_put(out, self->fresh.lanes.items[i].ticket);
        state_put(out, self->fresh.lanes.items[i].is_past);
    }
}

static ticket_list get_rewound(const sampler *self, state_reader *in)
{
    ticket_list traces = state_get_list(in);
    size_t samples = self->base.options->batch_size;
    state_require(in, traces.count % sampler_trace_words(self) == 0);
    for (size_t i = 0; i < traces.count; i++) {
        double mass = real_from_word(traces.items[i]);
        state_require(in,
                      i / samples % TRACE_LISTS != TRACE_MASSES || (mass > 0 && isfinite(mass)));
    }
    return traces;
}

static start_set get_starts(const sampler *self, state_reader *in, uint64_t head)
{
    start_set starts = {.ring = self->base.ring, .sifted = state_get(in)};
    starts.quiet_sifts = (uint32_t)state_get(in);
    starts.wasted = state_get(in);
    starts.whole = state_get_list(in);
    starts.pending = state_get_list(in);
    state_require(in, starts.wasted <= INT64_MAX);
    /* The ring was saved first. Its next tickets will be other steps than those that were sifted.
     */
    if (starts.sifted > head)
        starts.sifted = 0;
    in->out_of_memory |= self->starts.among && !starts_keep_to(&starts, self->starts.among);
    return starts;
}

static fresh_set get_fresh(const sampler *self, state_reader *in, uint64_t head)
{
    fresh_set fresh = {.first_stream = min_u64(state_get(in), streams_opened(self->base.ring))};
    fresh.scanned = min_u64(state_get(in), head);
    fresh.ready = state_get_list(in);
    uint64_t lanes = state_get(in);
    state_require(in, fresh.ready.count <= self->base.options->batch_size &&
                          lanes <= (uint64_t)(in->end - in->at) / LANE_WORDS);
    in->out_of_memory |= !in->damaged && !array_reserve(&fresh.lanes, lanes);
    for (uint64_t i = 0; !in->damaged && !in->out_of_memory && i < lanes; i++) {
        lane *each = &fresh.lanes.items[fresh.lanes.count];
        each->stream = state_get(in);
        each->ticket = state_get(in);
        each->is_past = state_get(in);
        fresh.lanes.count += each->ticket < head;
    }
    return fresh;
}

static void free_lists(ticket_list *rewound, start_set *starts, fresh_set *fresh)
{
    free(rewound->items);
    starts_free(starts);
    fresh_free(fresh);
}

/* Whether any start that is held is whole only so that an end is not lost. True if in doubt. */
static bool some_end_is_kept(sampler *self)
{
    selection *out = &self->base.chosen;
    uint64_t before = out->ends_kept;
    if (selection_resize(out, 1, self->base.options->length, NULL))
        return true;
    window held = self->starts.held;
    for (uint64_t ticket = held.low; ticket < held.head && out->ends_kept == before; ticket++) {
        if (priority_index_copies(&self->priorities, ticket))
            starts_judge(&self->starts, out, 0, ticket);
    }
    return out->ends_kept != before;
}

int sampler_load(selector *base, state_reader *in, pxr_error *error)
{
    sampler *self = (sampler *)base;
    window held = ring_window(base->ring);
    bool warm = state_get(in);
    ticket_list rewound = get_rewound(self, in);
    start_set starts = get_starts(self, in, held.head);
    ticket_list excluded = state_get_list(in);
    fresh_set fresh = get_fresh(self, in, held.head);
    int status = state_end_reading(in, error);
    if (status) {
        free_lists(&rewound, &starts, &fresh);
    } else {
        free_lists(&self->rewound, &self->starts, &self->fresh);
        self->warm = warm;
        self->rewound = rewound;
        self->starts = starts;
        self->fresh = fresh;
        base->clears = ring_clears(base->ring);
        base->low_when_cleared = held.low;
        self->changes = base->chosen.changes;
        self->priorities.must_read_all = true;
        sampler_catch_up(self);
        /* Otherwise its lists would leave those starts out for good. */
        if (base->keeps_more_ends && (starts.sifted || excluded.count) && some_end_is_kept(self))
            self->starts.sifted = excluded.count = 0;
        for (size_t i = 0; i < excluded.count; i++)
            priority_index_exclude(&self->priorities, excluded.items[i], true);
    }
    free(excluded.items);
    return status;
}

void sampler_cleanup(selector *base)
{
    sampler *self = (sampler *)base;
    priority_index_free(&self->priorities);
    free(self->tickets);
    free(self->descents);
    free_lists(&self->rewound, &self->starts, &self->fresh);
}

bool sampler_init(selector *base)
{
    sampler *self = (sampler *)base;
    const pxr_read_options *options = base->options;
    self->starts = (start_set){.ring = base->ring};
    self->fresh.first_stream = streams_before_job(base->ring);
    self->tickets = calloc(options->batch_size, sizeof *self->tickets);
    self->descents = calloc(options->batch_size, sizeof *self->descents);
    if (options->among) {
        if (!select_sort_among(base) || !starts_keep_to(&self->starts, &base->among))
            return false;
        self->priorities.among = &base->among;
    }
    if (options->prioritized && !priority_index_init(&self->priorities, base->ring, options->alpha))
        return false;
    base->host_bytes = self->priorities.tree.bytes + base->among.capacity * sizeof(uint64_t);
    return self->tickets && self->descents;
}
