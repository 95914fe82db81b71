/* Random transitions and sequences, drawn again until they are whole. */
#include "learner/select/among.h"
#include "learner/select/sampler.h"
#include "lib/error.h"
#include "lib/random.h"

#include <inttypes.h>
#include <stdio.h>

/* Draw a ticket for each sample in [first, end). False if there is nothing to draw. */
static bool draw(sampler *self, size_t first, size_t end)
{
    run *runs = self->base.chosen.runs.items;
    bool prioritized = self->base.options->prioritized;
    double total = prioritized ? sum_tree_total(&self->priorities.tree) : 0;
    uint64_t choices = starts_count(&self->starts);
    if (prioritized ? !(total > 0) : choices == 0)
        return false;
    for (size_t i = first; i < end; i++) {
        uint64_t bits = random_at(random_at(self->base.chosen.random_key, i), runs[i].draws++);
        if (prioritized)
            self->descents[i].rest = random_fraction(bits) * total;
        else
            self->tickets[i] = random_below(bits, choices);
    }
    if (!prioritized) {
        starts_pick(&self->starts, self->tickets + first, end - first);
        return true;
    }
    sum_tree_find(&self->priorities.tree, self->descents + first, end - first);
    for (size_t i = first; i < end; i++) {
        self->tickets[i] = priority_index_ticket(&self->priorities, self->descents[i].node);
        /* Weights undo the priorities, but not that `among` gives an index more than once. */
        runs[i].mass = sum_tree_mass(&self->priorities.tree, self->descents[i].node) /
                       (double)priority_index_copies(&self->priorities, self->tickets[i]);
    }
    return true;
}

static void exclude_run(sampler *self, size_t sample, verdict found)
{
    const selection *out = &self->base.chosen;
    uint64_t ticket = self->tickets[sample];
    starts_catch_up(&self->starts);
    priority_index_exclude(&self->priorities, ticket,
                           found == NEVER || ticket < self->starts.held.low);
    for (uint32_t i = 1; i < out->runs.items[sample].count; i++)
        priority_index_exclude(&self->priorities, run_steps(out, sample)[i].at.header.ticket,
                               found == NEVER);
}

static int wait_for_whole_run(const sampler *self, attempt *now, pxr_error *error)
{
    const pxr_read_options *options = self->base.options;
    size_t may_grow =
        options->prioritized ? self->priorities.pending.count : self->starts.pending.count;
    if (options->among && !may_grow)
        return fail_no_start_left(self->base.ring, options, error);
    const selection *out = &self->base.chosen;
    uint64_t held = self->starts.held.head - self->starts.held.low;
    bool is_run = out->most_steps > 1;
    char what[32] = "a step that it can draw";
    if (is_run)
        snprintf(what, sizeof what, "a run of %u steps", out->most_steps);
    /* A ring that has long had no whole run is unlikely to get one soon, so it looks less often.
     * Each writer may have a step below `head` that is not visible yet. */
    return select_later(now,
                        minus_or_zero(self->starts.held.head + 1 + held / 64, now->writers.live),
                        "%s%s%s%s, among the %" PRIu64 " held", what,
                        out->rules.has_future                  ? " in a finished episode"
                        : out->rules.cross_episodes || !is_run ? ""
                                                               : " in one episode",
                        out->rules.stride > 1 ? ", at a multiple of stride" : "",
                        out->rules.has_offsets ? ", with all that its offsets name" : "", held);
}

/* Walk the sample's draw, which is the scout's next, and draw again until its run is whole. */
static int settle_run(sampler *self, size_t sample, scout *ahead, attempt *now, pxr_error *error)
{
    const pxr_read_options *options = self->base.options;
    selection *out = &self->base.chosen;
    uint64_t ticket = self->tickets[sample];
    verdict found = starts_judge_next(&self->starts, out, sample, ticket, ahead);
    while (found != WHOLE) {
        if (options->prioritized)
            exclude_run(self, sample, found);
        else if (starts_note_miss(&self->starts, out, sample, ticket, error))
            return -ENOMEM;
        if (!draw(self, sample, sample + 1))
            return wait_for_whole_run(self, now, error);
        ticket = self->tickets[sample];
        found = starts_judge(&self->starts, out, sample, ticket);
    }
    starts_note_hit(&self->starts, out);
    select_tell(now, sample + 1);
    return 0;
}

static int await_min_steps(sampler *self, attempt *now, pxr_error *error)
{
    uint64_t wanted = self->base.options->min_steps;
    if (select_note_clears(&self->base, now))
        self->warm = false;
    /* With `among` there is nothing to wait for, unless the user says so. */
    self->warm |= pxr_ring_length(self->base.ring) >= wanted || (self->starts.among && wanted == 1);
    return self->warm ? 0 : select_await_min_steps(&self->base, now, error);
}

/* Give the first samples the runs not served yet, weighted as if drawn. Returns how many. */
static size_t take_fresh_runs(sampler *self)
{
    selection *out = &self->base.chosen;
    size_t taken = 0;
    for (size_t i = 0; i < self->fresh.ready.count; i++) {
        uint64_t ticket = self->fresh.ready.items[i];
        double mass = priority_index_mass(&self->priorities, ticket);
        if (starts_judge(&self->starts, out, taken, ticket) != WHOLE)
            continue;
        self->tickets[taken] = ticket;
        out->runs.items[taken++].mass = mass > 0 ? mass : 1;
    }
    return taken;
}

static int draw_runs(sampler *self, size_t first, size_t end, attempt *now, pxr_error *error)
{
    if (first < end && !draw(self, first, end))
        return wait_for_whole_run(self, now, error);
    scout ahead;
    select_scout(&self->base, now, self->tickets + first, end - first, &ahead);
    int status = 0;
    for (size_t sample = first; !status && sample < end; sample++)
        status = settle_run(self, sample, &ahead, now, error);
    return status;
}

/* A run that is still whole counts as no hit, as it did the first time. */
static int retrace_runs(sampler *self, attempt *now, pxr_error *error)
{
    int status = 0;
    sampler_retrace(self);
    for (size_t sample = 0; !status && sample < self->base.chosen.runs.count; sample++) {
        if (starts_judge(&self->starts, &self->base.chosen, sample, self->tickets[sample]) != WHOLE)
            status = draw_runs(self, sample, sample + 1, now, error);
    }
    return status;
}

static int await_and_draw(selector *base, attempt *now, pxr_error *error)
{
    sampler *self = (sampler *)base;
    uint32_t samples = base->options->batch_size;
    bool stops = now->writers.shut_down && base->seat.role == READER_SAMPLER;
    int status = stops ? -ENODATA : await_min_steps(self, now, error);
    if (!status)
        status = selection_resize(&base->chosen, samples, base->options->length, error);
    if (status)
        return status;
    sampler_catch_up(self);
    if (self->rewound.count)
        return retrace_runs(self, now, error);
    if (base->options->fresh_first &&
        !fresh_find(&self->fresh, &self->starts, &base->chosen, samples))
        return fail_no_memory(error, "a list of runs");
    return draw_runs(self, take_fresh_runs(self), samples, now, error);
}

static int draw_again(selector *base, size_t first, size_t end, attempt *now, pxr_error *error)
{
    sampler_catch_up((sampler *)base);
    return draw_runs((sampler *)base, first, end, now, error);
}

const selector_ops select_sample = {sizeof(sampler), sampler_init,   await_and_draw,
                                    draw_again,      sampler_commit, sampler_cleanup,
                                    sampler_rewind,  sampler_save,   sampler_load};
