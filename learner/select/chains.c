#include "learner/select/chains.h"

#include "lib/error.h"

static int by_stream(const void *left, const void *right)
{
    return compare_u64(((const cursor *)left)->stream, ((const cursor *)right)->stream);
}

static void *find_stream(void *sorted, size_t count, size_t item_bytes, const cursor *at)
{
    return count ? bsearch(at, sorted, count, item_bytes, by_stream) : NULL;
}

chain *chains_find(const chain_set *self, const cursor *at)
{
    return find_stream(self->all.items, self->all.count, sizeof(chain), at);
}

int chains_discover(chain_set *self, uint32_t clears, pxr_error *error)
{
    uint64_t started = queue_chains_started(self->ring);
    if (clears != self->clears) {
        queue_finish_clear(self->ring);
        self->clears = clears;
        self->all.count = 0;
        self->started = UINT64_MAX;
    }
    if (started == self->started)
        return 0;
    if (!queue_list_chains(self->ring, &self->listed) ||
        !array_reserve(&self->all, self->all.count + self->listed.found.count))
        return fail_no_memory(error, "a list of streams");
    size_t known = 0;
    for (size_t i = 0; i < self->all.count; i++) {
        const chain *each = &self->all.items[i];
        if (!each->ended || find_stream(self->listed.found.items, self->listed.found.count,
                                        sizeof(listed_block), &each->position))
            self->all.items[known++] = *each;
    }
    self->all.count = known;
    for (size_t i = 0; i < self->listed.found.count; i++) {
        if (!find_stream(self->all.items, known, sizeof(chain), &self->listed.found.items[i].at))
            self->all.items[self->all.count++] =
                (chain){.position = self->listed.found.items[i].at};
    }
    array_sort(&self->all, by_stream);
    self->started = started;
    return 0;
}

/* Measure the run after `from`. Returns how its walk ended. */
static walk_outcome measure(const chain_set *self, cursor *from, next_run *found)
{
    bool episodes = self->length == 0;
    *found = (next_run){0};
    for (cursor at = *from;;) {
        walk moved = cursor_next(self->ring, &at);
        bool cut = moved.outcome == WALK_END || (episodes ? moved.new_episode : moved.flushed);
        found->complete = found->count && cut;
        if (found->complete || moved.outcome != WALK_STEP) {
            /* Moving past blocks that are finished saves searching for their successors. */
            if (found->count == 0)
                *from = at;
            return moved.outcome;
        }
        if (found->count++ == 0)
            found->first = at;
        found->end = at;
        found->complete = episodes ? at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED)
                                   : found->count == self->length;
        if (found->complete)
            return WALK_STEP;
    }
}

static bool is_older(const next_run *candidate, const next_run *best)
{
    if (candidate->complete != best->complete)
        return candidate->complete;
    return candidate->first.header.ticket < best->first.header.ticket;
}

static chain *pick_chain(chain_set *self, bool incomplete_too)
{
    chain *best = NULL;
    for (size_t i = 0; i < self->all.count; i++) {
        chain *each = &self->all.items[i];
        if (each->next.count && !each->picked && (each->next.complete || incomplete_too) &&
            (!best || (!self->per_stream && is_older(&each->next, &best->next))))
            best = each;
    }
    return best;
}

size_t chains_pick(chain_set *self, selection *out, bool incomplete_too)
{
    for (size_t i = 0; i < self->all.count; i++) {
        chain *each = &self->all.items[i];
        each->picked = false;
        each->ended = each->ended || (measure(self, &each->position, &each->next) == WALK_END &&
                                      !each->next.count);
    }
    size_t count = 0;
    for (chain *from; count < out->runs.count && (from = pick_chain(self, incomplete_too));) {
        out->runs.items[count].count = (uint32_t)min_u64(from->next.count, UINT32_MAX);
        run_steps(out, count++)->at = from->next.first;
        cursor end = from->next.end;
        from->picked = self->per_stream || !from->next.complete || count == out->runs.count;
        if (!from->picked)
            measure(self, &end, &from->next);
    }
    return count;
}
