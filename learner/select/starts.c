#include "learner/select/starts.h"

#include "lib/error.h"

/* In steps walked. */
#define LOOK_UP_COST 8

/* Whole runs count as rare once a sample has missed this often. */
#define MISSES_WHEN_RARE 64

verdict starts_judge(const start_set *self, selection *out, size_t sample, uint64_t ticket)
{
    bool is_found =
        ticket >= self->held.low && cursor_find(self->ring, ticket, &run_steps(out, sample)->at);
    return starts_judge_found(self, out, sample, ticket, is_found);
}

verdict starts_judge_found(const start_set *self, selection *out, size_t sample, uint64_t ticket,
                           bool is_found)
{
    out->runs.items[sample].count = 0;
    if (ticket < self->held.low)
        return NEVER;
    const cursor *first = &run_steps(out, sample)->at;
    /* A queue is read only by lists of steps that it held, so one that is missing was released. */
    if (!is_found)
        return ring_get_facts(self->ring).mode == PXR_QUEUE ? NEVER : NOT_YET;
    verdict found = run_judge(out, sample);
    /* This comes last: a walk passes over the steps that a release takes meanwhile. */
    if (!cursor_was_released(self->ring, first))
        return found;
    out->runs.items[sample].count = 0;
    return NEVER;
}

bool starts_keep_to(start_set *self, const ticket_list *among)
{
    self->among = among;
    /* Both, as a sift swaps them. */
    return array_reserve(&self->pending, among->count + 1) &&
           array_reserve(&self->resifting, among->count + 1);
}

void starts_catch_up(start_set *self)
{
    self->held = ring_window(self->ring);
    self->batch_sifts = 0;
    if (self->sifted > self->held.low)
        return;
    self->whole.count = self->pending.count = 0;
    if (self->among) {
        for (size_t i = 0; i < self->among->count; i++)
            self->pending.items[self->pending.count++] = self->among->items[i];
        self->sifted = self->held.head;
        self->quiet_sifts = 0;
    }
}

void starts_free(start_set *self)
{
    free(self->whole.items);
    free(self->pending.items);
    free(self->resifting.items);
    free(self->judged.items);
}

static uint64_t first_unsifted(const start_set *self)
{
    return self->among ? self->held.head : max_u64(self->sifted, self->held.low);
}

/* One quiet sift may have seen a step only after walking the run that it completes. Two cannot. */
static size_t pending_in_play(const start_set *self)
{
    bool known_short =
        self->batch_sifts || (self->quiet_sifts >= 2 && self->sifted == self->held.head);
    return known_short ? 0 : self->pending.count;
}

uint64_t starts_count(const start_set *self)
{
    return self->whole.count + pending_in_play(self) + self->held.head - first_unsifted(self);
}

void starts_pick(const start_set *self, uint64_t *numbers, size_t count)
{
    size_t whole = self->whole.count;
    size_t listed = whole + pending_in_play(self);
    uint64_t first_new = first_unsifted(self);
    for (uint64_t *each = numbers; each < numbers + count; each++)
        *each = *each >= listed ? first_new + *each - listed
                : *each < whole ? self->whole.items[*each]
                                : self->pending.items[*each - whole];
}

/* A sift goes through the tickets that were pending, and then through the new ones. */
typedef struct sieve {
    start_set *set;
    size_t next_pending;
    uint64_t first_new;
    bool met_hole;
} sieve;

/* Take a ticket out of those still to be judged. False if it is not at hand. */
static bool claim(sieve *self, uint64_t ticket)
{
    start_set *set = self->set;
    if (self->next_pending < set->resifting.count &&
        set->resifting.items[self->next_pending] == ticket) {
        self->next_pending++;
        return true;
    }
    uint64_t bit = ticket - self->first_new;
    if (ticket < self->first_new || ticket >= set->held.head ||
        set->judged.items[bit / 8] >> bit % 8 & 1)
        return false;
    set->judged.items[bit / 8] |= (uint8_t)(1 << bit % 8);
    return true;
}

/* False if memory ran out. */
static bool sift_from(sieve *self, selection *out, size_t sample, uint64_t ticket)
{
    start_set *set = self->set;
    if (!claim(self, ticket))
        return true;
    verdict found = starts_judge(set, out, sample, ticket);
    uint32_t count = out->runs.items[sample].count;
    ticket_list *list = found == WHOLE ? &set->whole : &set->pending;
    self->met_hole |= count == 0 && found == NOT_YET;
    if (!array_reserve(list, list->count + count + 1))
        return false;
    if (found != NEVER)
        list->items[list->count++] = ticket;
    for (uint32_t i = 1; found != WHOLE && i < count; i++) {
        uint64_t later = run_steps(out, sample)[i].at.header.ticket;
        if (claim(self, later) && found == NOT_YET)
            list->items[list->count++] = later;
    }
    return true;
}

static bool sift(start_set *self, selection *out, size_t sample, uint64_t missed)
{
    self->held = ring_window(self->ring);
    sieve pass = {self, .first_new = first_unsifted(self)};
    size_t bytes = (self->held.head - pass.first_new) / 8 + 1;
    /* Two sifts learn all that a batch needs of the pending tickets, so later ones cost less. */
    bool is_thorough = ++self->batch_sifts <= 2;
    self->resifting.count = 0;
    if (is_thorough) {
        ticket_list spare = self->resifting;
        self->resifting = self->pending;
        self->pending = spare;
    }
    if (!array_reserve(&self->judged, bytes) ||
        !array_reserve(&self->resifting, self->resifting.count + 1))
        return false;
    memset(self->judged.items, 0, bytes);
    /* A whole run stays so until a step that it needs is evicted. One that missed is judged again.
     */
    size_t kept = 0;
    for (size_t i = 0; i < self->whole.count; i++) {
        uint64_t ticket = self->whole.items[i];
        if (ticket == missed && self->resifting.count < self->resifting.capacity)
            self->resifting.items[self->resifting.count++] = ticket;
        else if (self->among ? ticket_is_held(self->ring, ticket) : ticket >= self->held.low)
            self->whole.items[kept++] = ticket;
    }
    self->whole.count = kept;

    bool fits = true;
    while (fits && pass.next_pending < self->resifting.count)
        fits = sift_from(&pass, out, sample, self->resifting.items[pass.next_pending]);
    for (uint64_t ticket = pass.first_new; fits && ticket < self->held.head; ticket++)
        fits = sift_from(&pass, out, sample, ticket);
    /* An episode can end with no new step, and then `among` may have nothing left to wait for. */
    bool has_new = self->sifted != self->held.head;
    if (pass.met_hole || run_awaits_ends(out) || self->among || (has_new && !is_thorough))
        self->quiet_sifts = 0;
    else if (is_thorough)
        self->quiet_sifts = !has_new && self->quiet_sifts ? 2 : 1;
    self->sifted = self->held.head;
    return fits;
}

int starts_note_miss(start_set *self, selection *out, size_t sample, uint64_t ticket,
                     pxr_error *error)
{
    const run *missed = &out->runs.items[sample];
    /* Otherwise writers of short episodes could keep a batch drawing for ever. */
    if (!self->batch_sifts)
        self->held = ring_window(self->ring);
    self->wasted += LOOK_UP_COST + missed->count;
    bool is_rare = self->sifted > self->held.low || missed->draws % MISSES_WHEN_RARE == 0;
    uint64_t cost = starts_count(self) - self->whole.count + self->whole.count / LOOK_UP_COST;
    if (!is_rare || self->wasted <= cost / 2)
        return 0;
    self->wasted = 0;
    if (sift(self, out, sample, ticket))
        return 0;
    self->sifted = 0;
    return fail_no_memory(error, "a list of runs");
}
