/* Rollouts and episodes: each step once, oldest run first, by following each stream's chain. */
#include "learner/select.h"
#include "lib/error.h"

#include <inttypes.h>
#include <stdio.h>

#define LENGTHS_SHOWN 8

/* The next run of a chain, as far as it has been written. */
typedef struct prospect {
    cursor first;
    cursor end; /* its last step */
    uint64_t count;
    bool complete;
    bool taken; /* per_stream has its one row */
} prospect;

typedef struct chain {
    cursor position; /* of the last step staged */
    bool ended;      /* kept until its steps are released, so that it is not discovered again */
    prospect next;
} chain;

typedef struct consumer {
    selector base;
    pthread_mutex_t *releasing;
    uint64_t chains_started;
    uint64_t recounts_done;
    uint64_t clears;
    bool settled;
    self_wait stuck;
    bool warm; /* min_steps holds back only the first batch */
    block_list listed;
    ARRAY(chain) chains; /* in stream order */
} consumer;

static int by_stream(const void *left, const void *right)
{
    uint64_t a = ((const cursor *)left)->stream;
    uint64_t b = ((const cursor *)right)->stream;
    return (a > b) - (a < b);
}

static bool has_stream(const void *sorted, size_t count, size_t item_bytes, const cursor *at)
{
    return count && bsearch(at, sorted, count, item_bytes, by_stream);
}

static int discover_chains(consumer *self, uint32_t clears, pxr_error *error)
{
    uint64_t started = queue_chains_started(self->base.ring);
    if (clears != self->clears) {
        queue_finish_clear(self->base.ring);
        self->clears = clears;
        self->chains.count = 0;
        self->chains_started = UINT64_MAX;
    }
    if (started == self->chains_started)
        return 0;
    if (!queue_list_chains(self->base.ring, &self->listed) ||
        !array_reserve(&self->chains, self->chains.count + self->listed.found.count))
        return fail_no_memory(error, "a list of streams");
    size_t known = 0;
    for (size_t i = 0; i < self->chains.count; i++) {
        const chain *each = &self->chains.items[i];
        if (!each->ended || has_stream(self->listed.found.items, self->listed.found.count,
                                       sizeof(listed_block), &each->position))
            self->chains.items[known++] = *each;
    }
    self->chains.count = known;
    for (size_t i = 0; i < self->listed.found.count; i++) {
        if (!has_stream(self->chains.items, known, sizeof(chain), &self->listed.found.items[i].at))
            self->chains.items[self->chains.count++] =
                (chain){.position = self->listed.found.items[i].at};
    }
    if (self->chains.count)
        qsort(self->chains.items, self->chains.count, sizeof(chain), by_stream);
    self->chains_started = started;
    return 0;
}

/* Measure the run after `from`. Returns how its walk ended. */
static walk_outcome measure(const consumer *self, cursor *from, prospect *found)
{
    const pxr_read_options *options = self->base.options;
    bool episodes = options->read == PXR_READ_EPISODES;
    *found = (prospect){0};
    for (cursor at = *from;;) {
        walk moved = cursor_next(self->base.ring, &at);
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
                                   : found->count == options->length;
        if (found->complete)
            return WALK_STEP;
    }
}

static void measure_all(consumer *self)
{
    for (size_t i = 0; i < self->chains.count; i++) {
        chain *each = &self->chains.items[i];
        if (!each->ended)
            each->ended =
                measure(self, &each->position, &each->next) == WALK_END && !each->next.count;
    }
}

static bool is_better(const consumer *self, const prospect *candidate, const prospect *best)
{
    if (self->base.options->per_stream)
        return false;
    if (candidate->complete != best->complete)
        return candidate->complete;
    return candidate->first.header.ticket < best->first.header.ticket;
}

static chain *pick_chain(consumer *self, bool short_runs)
{
    chain *best = NULL;
    for (size_t i = 0; i < self->chains.count; i++) {
        chain *each = &self->chains.items[i];
        if (each->next.count && !each->next.taken && (each->next.complete || short_runs) &&
            (!best || is_better(self, &each->next, &best->next)))
            best = each;
    }
    return best;
}

/* Note which runs the rows would get, by their first step. Returns how many there are. */
static size_t pick_runs(consumer *self, selection *out, bool short_runs)
{
    size_t rows = 0;
    measure_all(self);
    for (chain *from; rows < out->runs.count && (from = pick_chain(self, short_runs)); rows++) {
        out->runs.items[rows].count = (uint32_t)min_u64(from->next.count, UINT32_MAX);
        out->runs.items[rows].source = (uint64_t)(from - self->chains.items);
        run_steps(out, rows)->at = from->next.first;
        cursor end = from->next.end;
        from->next.taken = true;
        if (!self->base.options->per_stream && from->next.complete && rows + 1 < out->runs.count)
            measure(self, &end, &from->next);
    }
    return rows;
}

/* Streams that have gone for good must not be waited for. Those still to come must. */
static bool every_stream_has_its_row(const consumer *self, const occasion *now)
{
    uint32_t live = 0;
    if (streams_are_arriving(self->base.ring, self->base.options->batch_size))
        return false;
    for (size_t i = 0; i < self->chains.count; i++) {
        const chain *each = &self->chains.items[i];
        live += each->next.taken && stream_is_live(self->base.ring, each->position.stream);
    }
    return live >= now->writers.live;
}

static int check_stream_count(const consumer *self, const occasion *now, pxr_error *error)
{
    uint32_t rows = self->base.options->batch_size;
    pxr_ring_stats stats = {.size = sizeof stats};
    /* The survey may still count one that has just died. */
    if (self->base.options->per_stream && now->writers.live > rows)
        pxr_ring_get_stats(self->base.ring, &stats);
    if (stats.writers <= rows)
        return 0;
    return fail(error, -EINVAL,
                "per_stream gives one row per stream, and ring \"%s\" has %u. Use batch_size=%u "
                "instead of %u.",
                pxr_ring_name(self->base.ring), stats.writers, stats.writers, rows);
}

static int wait_for_runs(const consumer *self, size_t rows, uint64_t head, occasion *now)
{
    const pxr_read_options *options = self->base.options;
    if (options->read == PXR_READ_EPISODES)
        return select_later(now, WAKE_ALL, "an episode to end");
    /* per_stream does not wait for streams that have gone. */
    uint64_t wanted =
        options->per_stream ? min_u64(now->writers.live, options->batch_size) : options->batch_size;
    uint64_t missing = minus_or_zero(wanted, rows) * options->length;
    uint64_t nearest = options->length;
    for (size_t i = 0; i < self->chains.count; i++) {
        const prospect *next = &self->chains.items[i].next;
        if (!next->taken) {
            missing = minus_or_zero(missing, next->count);
            nearest = min_u64(nearest, minus_or_zero(options->length, next->count));
        }
    }
    /* Steps below `head` that were not committed yet, one per writer, count towards it too. */
    return select_later(now, head + minus_or_zero(max_u64(missing, nearest), now->writers.live),
                        "%u runs of %u steps%s, of which %zu are whole and the next lacks %" PRIu64
                        " steps",
                        options->batch_size, options->length,
                        options->per_stream ? ", one from each stream" : "", rows, nearest);
}

/* Only per_stream knows that no other writer may come. */
static bool waits_for_itself(consumer *self, const occasion *now)
{
    const pxr_read_options *options = self->base.options;
    return self_wait_confirmed(
        self->base.ring, &self->stuck,
        options->per_stream && now->awaited &&
            queue_reader_is_every_writer(self->base.ring, options->batch_size));
}

static int fail_short_rows(const consumer *self, pxr_error *error)
{
    char lengths[LENGTHS_SHOWN * 24] = "";
    size_t used = 0;
    size_t rows = 0;
    for (size_t i = 0; i < self->chains.count; i++) {
        const chain *each = &self->chains.items[i];
        if (!each->ended && rows++ < LENGTHS_SHOWN)
            used += (size_t)snprintf(lengths + used, sizeof lengths - used, "%s%" PRIu64,
                                     used ? ", " : "", each->next.count);
    }
    return fail(error, -EDEADLK,
                "this loader waits for rows of %u steps that only its own thread writes, and they "
                "have %s%s. Call flush() to read them as they are, or take more steps. With "
                "next-step autoreset the call after an episode's end stores no step, which "
                "same-step autoreset avoids.",
                self->base.options->length, lengths, rows > LENGTHS_SHOWN ? ", ..." : "");
}

static int fail_full(const consumer *self, pxr_error *error)
{
    const pxr_read_options *options = self->base.options;
    const pxr_ring *ring = self->base.ring;
    char advice[QUEUE_ADVICE_BYTES];
    uint64_t held = pxr_ring_length(ring);
    bool episodes = options->read == PXR_READ_EPISODES;
    uint64_t needed = held + (episodes ? held : (uint64_t)options->batch_size * options->length);
    return fail(error, -ENOBUFS,
                "ring \"%s\" is full with %" PRIu64 " steps, so its writers are blocked, and none "
                "of them can be delivered%s. %s with %s or more.",
                pxr_ring_name(ring), held, episodes ? " before an episode ends" : "",
                options->manual_release ? "Call release() sooner, or create it" : "Create it",
                queue_size_advice(ring, needed, advice));
}

static int walk_runs(const consumer *self, selection *out, occasion *now, pxr_error *error)
{
    if (self->base.options->read == PXR_READ_EPISODES) {
        run episode = out->runs.items[0];
        int status = selection_resize(out, 1, episode.count, error);
        if (status)
            return status;
        out->runs.items[0] = episode;
    }
    for (size_t row = 0; row < out->runs.count; row++) {
        uint32_t count = out->runs.items[row].count;
        uint32_t walked;
        if (count &&
            run_walk(self->base.ring, run_steps(out, row), count, true, &walked) != RUN_FULL)
            return select_later(now, ANY_PROGRESS, "steps, after it was cleared");
    }
    return 0;
}

static int select_next(selector *base, selection *out, occasion *now, pxr_error *error)
{
    consumer *self = (consumer *)base;
    const pxr_read_options *options = base->options;
    bool episodes = options->read == PXR_READ_EPISODES;
    uint64_t head = ring_window(base->ring).head;
    now->writers.shut_down = queue_is_final(base->ring, &self->settled);
    int status = discover_chains(self, now->clears, error);
    if (!status)
        status = check_stream_count(self, now, error);
    if (!status)
        status = selection_resize(out, options->batch_size, options->length, error);
    if (status)
        return status;
    pthread_mutex_lock(self->releasing);
    queue_recount_if_due(base->ring, &self->recounts_done);
    pthread_mutex_unlock(self->releasing);

    bool warm =
        self->warm || now->writers.shut_down || pxr_ring_length(base->ring) >= options->min_steps;
    size_t rows = warm ? pick_runs(self, out, false) : 0;
    if (rows == out->runs.count ||
        (rows && options->per_stream && every_stream_has_its_row(self, now)))
        return walk_runs(self, out, now, error);

    bool blocked = !now->writers.shut_down && now->awaited && queue_writers_blocked(base->ring);
    if (!blocked && !now->writers.shut_down && warm && waits_for_itself(self, now))
        return fail_short_rows(self, error);
    if (!blocked && !now->writers.shut_down)
        return warm
                   ? wait_for_runs(self, rows, head, now)
                   : select_later(
                         now, head + minus_or_zero(options->min_steps, pxr_ring_length(base->ring)),
                         "%" PRIu64 " steps", options->min_steps);
    /* Nothing more will come, so look once more and take what there is. */
    status = discover_chains(self, now->clears, error);
    if (status)
        return status;
    if (pick_runs(self, out, !episodes))
        return walk_runs(self, out, now, error);
    return blocked ? fail_full(self, error) : -ENODATA;
}

static void advance_chains(selector *base, const selection *made)
{
    consumer *self = (consumer *)base;
    self->warm = true;
    for (size_t row = 0; row < made->runs.count; row++) {
        const run *each = &made->runs.items[row];
        const step *steps = run_steps(made, row);
        for (uint32_t i = 0; i < each->count; i++)
            queue_note_place(base->ring, &steps[i].at);
        if (each->count)
            self->chains.items[each->source].position = steps[each->count - 1].at;
    }
}

static void consumer_cleanup(selector *base)
{
    consumer *self = (consumer *)base;
    free(self->listed.found.items);
    free(self->chains.items);
}

selector *consumer_create(pxr_ring *ring, const pxr_read_options *options,
                          pthread_mutex_t *releasing)
{
    consumer *self = selector_create(sizeof *self, (selector){.select = select_next,
                                                              .commit = advance_chains,
                                                              .cleanup = consumer_cleanup,
                                                              .ring = ring,
                                                              .options = options});
    if (!self)
        return NULL;
    self->releasing = releasing;
    self->clears = self->recounts_done = UINT64_MAX;
    return &self->base;
}
