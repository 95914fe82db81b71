/*
 * The tickets that a whole run may start at. That is every ticket held, until so many draws miss
 * that it is cheaper to sift them. A draw is always walked, so it is uniform over the whole runs
 * as long as each is here once.
 */
#pragma once

#include "learner/select/runs.h"
#include "shm/log/held.h"
#include "shm/log/scout.h"

typedef struct start_set {
    pxr_ring *ring;
    const ticket_list *among; /* NULL, or the only tickets: no new one is added */
    window held;
    uint64_t sifted; /* the tickets below this are in a list, or start no whole run */
    ticket_list whole;
    ticket_list pending;   /* not whole when sifted. The steps of one run lie together */
    ticket_list resifting; /* what was pending, during a sift */
    ARRAY(uint8_t) judged; /* a bit for each new ticket, during a sift */
    uint32_t batch_sifts;  /* for this batch, which after the first draws from `whole` alone */
    uint32_t quiet_sifts;  /* in a row, with no ticket new or unpublished */
    uint64_t wasted;       /* steps walked for misses, less those for hits */
} start_set;

/* Call before the first batch. The list is borrowed. False if memory ran out. */
bool starts_keep_to(start_set *self, const ticket_list *among);

/* Begin a batch, or a redraw. */
void starts_catch_up(start_set *self);
void starts_free(start_set *self);

/* Walk a sample's run. One that falls short proves the same of a run from any of its steps. */
verdict starts_judge(const start_set *self, selection *out, size_t sample, uint64_t ticket);

/* The same, once the sample's first cursor has been looked for. */
verdict starts_judge_found(const start_set *self, selection *out, size_t sample, uint64_t ticket,
                           bool is_found);

/* The same for the scout's next ticket, which this is. */
static inline verdict starts_judge_next(const start_set *self, selection *out, size_t sample,
                                        uint64_t ticket, scout *ahead)
{
    bool is_found = scout_next(ahead, &run_steps(out, sample)->at);
    if (!is_found || ticket < self->held.low || !run_is_one_step(out))
        return starts_judge_found(self, out, sample, ticket, is_found);
    out->runs.items[sample].count = 1;
    return WHOLE;
}

uint64_t starts_count(const start_set *self);

/* Replace each number, which is below starts_count(), with its ticket. */
void starts_pick(const start_set *self, uint64_t *numbers, size_t count);

static inline void starts_note_hit(start_set *self, const selection *out)
{
    self->wasted = minus_or_zero(self->wasted, out->most_steps);
}

/* The sample's run from `ticket` fell short. This may walk other runs in its place. */
int starts_note_miss(start_set *self, selection *out, size_t sample, uint64_t ticket,
                     pxr_error *error);
