/* The steps that the caller names. */
#include "learner/select/selector.h"
#include "lib/random.h"
#include "shm/log/protocol.h"

static int find_run(selector *self, size_t sample, attempt *now, pxr_error *error)
{
    int64_t ticket = now->tickets[sample];
    step *steps = run_steps(&self->chosen, sample);
    if (ticket < 0 || !cursor_find(self->ring, (uint64_t)ticket, &steps->at))
        return fail_not_held(self->ring, ticket, sample, error);
    protocol_passed(GATHER_1_FOUND);
    run_end end = run_walk(self->ring, steps, self->chosen.stride, false,
                           &self->chosen.runs.items[sample].count);
    /* These come last: a walk passes over the steps that a release or a clear takes meanwhile. */
    bool gone = cursor_was_released(self->ring, &steps->at) ||
                (uint64_t)ticket < ring_window(self->ring).low;
    return end == RUN_LOST || gone ? fail_not_held(self->ring, ticket, sample, error) : 0;
}

static int find_runs(selector *self, attempt *now, pxr_error *error)
{
    /* A seeded gather is a function of its tickets alone. */
    if (self->options->has_seed)
        self->chosen.random_key = random_at(self->seed, 0);
    int status = selection_resize(&self->chosen, now->ticket_count, self->options->length, error);
    for (size_t sample = 0; !status && sample < now->ticket_count; sample++)
        cursor_prefetch_entry(self->ring, (uint64_t)now->tickets[sample]);
    if (!status)
        select_prefetch_rows(self->ring, now, (const uint64_t *)now->tickets, now->ticket_count);
    for (size_t sample = 0; !status && sample < now->ticket_count; sample++)
        status = find_run(self, sample, now, error);
    return status;
}

const selector_ops select_gather = {sizeof(selector), .select = find_runs, .redraw = find_run};
