#include "learner/select/chains.h"

#include "lib/error.h"

/* A chain whose block was reused searches all blocks. A listing costs about this many. */
#define SEARCHES_PER_LISTING 8

/* Chains and listed blocks both start with a cursor. */
static int by_stream(const void *left, const void *right)
{
    return compare_u64(((const cursor *)left)->stream, ((const cursor *)right)->stream);
}

static void *find_stream(void *sorted, size_t count, size_t item_bytes, uint64_t stream)
{
    return count ? bsearch(&(cursor){.stream = stream}, sorted, count, item_bytes, by_stream)
                 : NULL;
}

chain *chains_find(const chain_set *self, uint64_t stream)
{
    return find_stream(self->all.items, self->all.count, sizeof(chain), stream);
}

/* It stood in a block that has been reused since, as all its steps were released. */
static bool is_adrift(const chain_set *self, const chain *each)
{
    return !each->ended && (each->picked || !each->count) &&
           !cursor_intact(self->ring, each->end.block, each->end.generation);
}

/* Add the new streams, drop those that are finished, and put those adrift back on course. */
static bool discover(chain_set *self)
{
    uint64_t started = queue_chains_started(self->ring);
    size_t adrift = 0;
    size_t ended = 0;
    for (size_t i = 0; i < self->all.count; i++) {
        adrift += is_adrift(self, &self->all.items[i]);
        ended += self->all.items[i].ended;
    }
    bool mostly_ended = ended > QUEUE_FEW_STREAMS + self->all.count / 2;
    if (started == self->started && adrift < SEARCHES_PER_LISTING && !mostly_ended)
        return true;
    if (!queue_list_chains(self->ring, &self->listed) ||
        !array_reserve(&self->all, self->all.count + self->listed.found.count))
        return false;
    listed_block *found = self->listed.found.items;
    size_t known = 0;
    for (size_t i = 0; i < self->all.count; i++) {
        chain *each = &self->all.items[i];
        const cursor *start =
            find_stream(found, self->listed.found.count, sizeof *found, each->end.stream);
        if (start && start->sequence > each->end.sequence && is_adrift(self, each))
            *each = (chain){.end = *start};
        if (start || !each->ended)
            self->all.items[known++] = *each;
    }
    self->all.count = known;
    for (size_t i = 0; i < self->listed.found.count; i++) {
        if (!find_stream(self->all.items, known, sizeof(chain), found[i].at.stream))
            self->all.items[self->all.count++] = (chain){.end = found[i].at};
    }
    array_sort(&self->all, by_stream);
    self->started = started;
    return true;
}

/* Take in the steps that the chain's run has gained. */
static void measure(const chain_set *self, chain *each)
{
    bool episodes = self->length == 0;
    if (each->picked)
        *each = (chain){.end = each->end};
    for (cursor at = each->end; !each->complete && !each->ended;) {
        walk moved = cursor_next(self->ring, &at);
        bool cut = moved.outcome == WALK_END || (episodes ? moved.new_episode : moved.flushed);
        each->complete = each->count && cut;
        if (each->complete || moved.outcome != WALK_STEP) {
            /* Moving past blocks that are finished saves searching for their successors. */
            if (each->count == 0)
                each->end = at;
            each->ended = each->count == 0 && moved.outcome == WALK_END;
            return;
        }
        if (each->count++ == 0)
            each->first = at;
        each->end = at;
        each->complete = episodes ? at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED)
                                  : each->count == self->length;
    }
}

/* Measure a chain that is not in the heap, and put it there if its run can be picked. */
static void offer(chain_set *self, chain *each, bool incomplete_too)
{
    measure(self, each);
    if (!each->complete && !(incomplete_too && each->count))
        return;
    uint64_t age = (uint64_t)!each->complete << 63 | each->first.header.ticket;
    ready_run new = {self->per_stream ? each->end.stream : age, each};
    ready_run *heap = self->ready.items;
    size_t at = self->ready.count++;
    for (; at && heap[(at - 1) / 2].rank > new.rank; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = new;
}

static chain *take_first(chain_set *self)
{
    ready_run *heap = self->ready.items;
    chain *first = heap->of;
    ready_run last = heap[--self->ready.count];
    size_t at = 0;
    for (size_t child = 1; child < self->ready.count; at = child, child = 2 * at + 1) {
        child += child + 1 < self->ready.count && heap[child + 1].rank < heap[child].rank;
        if (heap[child].rank >= last.rank)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

/* Bring every chain up to date, after taking back the picks that were not staged. */
static bool sweep(chain_set *self, uint32_t clears, bool incomplete_too)
{
    while (self->picks.count) {
        const pick *undone = &self->picks.items[--self->picks.count];
        *undone->of = undone->was;
    }
    if (clears != self->clears) {
        queue_finish_clear(self->ring);
        self->clears = clears;
        self->all.count = 0;
        self->started = UINT64_MAX;
    }
    self->ready.count = 0;
    if (!discover(self) || !array_reserve(&self->ready, self->all.count)) {
        self->sweep_credit = self->all.count;
        return false;
    }
    for (size_t i = 0; i < self->all.count; i++)
        offer(self, &self->all.items[i], incomplete_too);
    /* Only complete runs may stay in the heap from one batch to the next. */
    self->sweep_credit = incomplete_too ? self->all.count : 0;
    return true;
}

/* Bring up to date the chains that took these tickets. Whatever this misses, a sweep finds. */
static void follow(chain_set *self, uint64_t ticket, uint64_t head)
{
    for (uint64_t stream; ticket < head; ticket++) {
        chain *each =
            queue_stream_of(self->ring, ticket, &stream) ? chains_find(self, stream) : NULL;
        if (each && !each->complete)
            offer(self, each, false);
    }
}

static void pick_ready(chain_set *self, selection *out, bool incomplete_too)
{
    for (size_t sample = 0; sample < out->runs.count && self->ready.count; sample++) {
        chain *from = take_first(self);
        self->picks.items[self->picks.count++] = (pick){from, *from};
        out->runs.items[sample].count = (uint32_t)min_u64(from->count, UINT32_MAX);
        run_steps(out, sample)->at = from->first;
        from->picked = true;
        if (from->complete && !self->per_stream)
            offer(self, from, incomplete_too);
    }
}

int chains_pick(chain_set *self, selection *out, uint32_t clears, bool incomplete_too,
                pxr_error *error)
{
    uint64_t followed = self->followed;
    self->followed = ring_window(self->ring).head;
    /* Each batch and each step pays for sweeping some chains, so a few are always swept. */
    self->sweep_credit += QUEUE_FEW_STREAMS + out->runs.count + self->followed - followed;
    if (!array_reserve(&self->picks, out->runs.count))
        return fail_no_memory(error, "a batch");
    if (self->sweep_credit < self->all.count && !self->picks.count && clears == self->clears &&
        !incomplete_too && !self->per_stream) {
        follow(self, followed, self->followed);
        pick_ready(self, out, false);
        if (self->picks.count == out->runs.count)
            return 0;
    }
    if (!sweep(self, clears, incomplete_too))
        return fail_no_memory(error, "a list of streams");
    pick_ready(self, out, incomplete_too);
    return 0;
}
