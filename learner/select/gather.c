/* The steps that the caller names. */
#include "learner/select/runs.h"
#include "learner/select/selector.h"
#include "lib/error.h"
#include "lib/random.h"
#include "shm/log/protocol.h"

static bool walk_if_held(selector *self, size_t sample, uint64_t ticket, scout *ahead)
{
    step *steps = run_steps(&self->chosen, sample);
    if (!scout_next(ahead, &steps->at))
        return false;
    protocol_passed(GATHER_1_FOUND);
    /* These come last: a walk passes over the steps that a release or a clear takes meanwhile. */
    return run_follow(&self->chosen, sample) && !cursor_was_released(self->ring, &steps->at) &&
           ticket >= ring_window(self->ring).low;
}

static int find_runs(selector *self, size_t first, size_t end, attempt *now, pxr_error *error)
{
    scout ahead;
    select_scout(self, now, (const uint64_t *)now->tickets + first, end - first, &ahead);
    for (size_t i = first; i < end; i++) {
        if (now->tickets[i] == -1 && self->options->pad)
            scout_pass(&ahead);
        else if (now->tickets[i] < 0 || !walk_if_held(self, i, (uint64_t)now->tickets[i], &ahead))
            return fail_not_held(self->ring, now->tickets[i], i, error);
        select_tell(now, i + 1);
    }
    return 0;
}

static int find_named(selector *self, attempt *now, pxr_error *error)
{
    size_t n_steps = self->chosen.n_steps.count;
    if (n_steps && n_steps != now->ticket_count)
        return fail(error, -EINVAL,
                    "n_step has %zu values, for %zu indices. Give one, or one for each index.",
                    n_steps, now->ticket_count);
    /* A seeded gather is a function of its tickets alone. */
    if (self->options->has_seed)
        self->chosen.random_key = random_at(self->seed, 0);
    int status = selection_resize(&self->chosen, now->ticket_count, self->options->length, error);
    return status || !now->ticket_count ? status
                                        : find_runs(self, 0, now->ticket_count, now, error);
}

const selector_ops select_gather = {sizeof(selector), .select = find_named, .redraw = find_runs};
