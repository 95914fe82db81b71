/* Random transitions and sequences, drawn again until they are whole. */
#include "learner/priority_index.h"
#include "learner/select.h"
#include "lib/error.h"
#include "lib/random.h"

#include <inttypes.h>

/* Rows are fetched at least this many draws before they are walked. */
#define PREFETCH_DISTANCE 8

typedef struct sampler {
    selector base;
    bool on_disk;
    window held;
    ARRAY(tree_draw) draws; /* `node` ends as the ticket */

    bool warm; /* min_steps was reached since the last clear */
    uint32_t clears;
    uint64_t low_when_cleared;

    /* When whole runs are too rare to hit by chance, they are listed for the rest of the batch. */
    ARRAY(uint64_t) listed;
    ARRAY(uint8_t) ruled_out; /* a bit per ticket held, while listing */
    bool use_list;

    priority_index priorities;
} sampler;

typedef enum verdict { WHOLE, NOT_YET, NEVER } verdict;

/* A run that falls short proves the same of a run from any of its steps, so it keeps them. */
static verdict walk_from(sampler *self, selection *out, size_t row, uint64_t ticket)
{
    const pxr_read_options *options = self->base.options;
    step *steps = run_steps(out, row);
    out->runs.items[row].count = 0;
    if (!cursor_find(self->base.ring, ticket, &steps->at))
        return NOT_YET;
    switch (run_walk(self->base.ring, steps, out->stride, options->cross_episodes,
                     &out->runs.items[row].count)) {
    case RUN_FULL:
        return WHOLE;
    case RUN_EPISODE_ENDED:
        return options->read == PXR_READ_TRANSITIONS ? WHOLE : NEVER;
    default:
        return NOT_YET;
    }
}

/* Draw a ticket for each of `count` rows from `first` on. False if there is nothing to draw. */
static bool draw(sampler *self, selection *out, size_t first, size_t count)
{
    tree_draw *draws = self->draws.items + first;
    bool prioritized = self->base.options->prioritized;
    double total = prioritized ? sum_tree_total(&self->priorities.tree) : 0;
    uint64_t choices = self->use_list ? self->listed.count : self->held.head - self->held.low;
    if (prioritized ? !(total > 0) : choices == 0)
        return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits =
            random_at(random_at(out->random_key, first + i), out->runs.items[first + i].attempts++);
        uint64_t choice = random_below(bits, choices);
        draws[i].node = self->use_list ? self->listed.items[choice] : self->held.low + choice;
        draws[i].rest = random_fraction(bits) * total;
    }
    if (!prioritized)
        return true;
    sum_tree_find(&self->priorities.tree, draws, count);
    for (size_t i = 0; i < count; i++) {
        out->runs.items[first + i].mass = sum_tree_mass(&self->priorities.tree, draws[i].node);
        draws[i].node = priority_index_ticket(&self->priorities, draws[i].node);
    }
    return true;
}

static int list_whole_runs(sampler *self, selection *out, size_t row, pxr_error *error)
{
    uint64_t held = self->held.head - self->held.low;
    if (!array_reserve(&self->ruled_out, held / 8 + 1))
        return fail_no_memory(error, "a list of runs");
    uint8_t *ruled_out = memset(self->ruled_out.items, 0, held / 8 + 1);
    self->listed.count = 0;
    self->use_list = true;
    for (uint64_t at = 0; at < held; at++) {
        if (ruled_out[at / 8] >> at % 8 & 1)
            continue;
        if (walk_from(self, out, row, self->held.low + at) == WHOLE) {
            if (!array_reserve(&self->listed, self->listed.count + 1))
                return fail_no_memory(error, "a list of runs");
            self->listed.items[self->listed.count++] = self->held.low + at;
            continue;
        }
        for (uint32_t i = 1; i < out->runs.items[row].count; i++) {
            uint64_t later =
                min_u64(run_steps(out, row)[i].at.header.ticket - self->held.low, held);
            ruled_out[later / 8] |= (uint8_t)(1 << later % 8);
        }
    }
    return 0;
}

static void exclude_run(sampler *self, const selection *out, size_t row, verdict found)
{
    uint64_t ticket = self->draws.items[row].node;
    priority_index_exclude(&self->priorities, ticket, found == NEVER || ticket < self->held.low);
    for (uint32_t i = 1; i < out->runs.items[row].count; i++)
        priority_index_exclude(&self->priorities, run_steps(out, row)[i].at.header.ticket,
                               found == NEVER);
}

static int wait_for_whole_run(const sampler *self, const selection *out, occasion *now)
{
    uint64_t held = self->held.head - self->held.low;
    /* Looking again costs as much as the ring is long, so a long ring looks less often. Each
     * writer may have a step below `head` that is not visible yet. */
    return select_later(now, minus_or_zero(self->held.head + 1 + held / 64, now->writers.live),
                        "a run of %u steps%s, among the %" PRIu64 " held", out->stride,
                        self->base.options->cross_episodes ? "" : " in one episode", held);
}

/* Walk the row's draw, and draw again until its run is whole. */
static int settle_row(sampler *self, selection *out, size_t row, occasion *now, pxr_error *error)
{
    for (uint64_t misses = 1, effort = 0;; misses++) {
        verdict found = walk_from(self, out, row, self->draws.items[row].node);
        if (found == WHOLE)
            return 0;
        self->held = ring_window(self->base.ring);
        /* In steps walked, which a random look-up costs about eight of. */
        effort += 8 + out->runs.items[row].count;
        if (self->base.options->prioritized) {
            exclude_run(self, out, row, found);
        } else if (misses % 64 == 0 &&
                   (self->use_list || effort > (self->held.head - self->held.low) / 2)) {
            int status = list_whole_runs(self, out, row, error);
            if (status)
                return status;
        }
        if (!draw(self, out, row, 1))
            return wait_for_whole_run(self, out, now);
    }
}

static void catch_up(sampler *self)
{
    self->held = ring_window(self->base.ring);
    self->use_list = false;
    if (self->base.options->prioritized)
        priority_index_catch_up(&self->priorities);
}

static int await_min_steps(sampler *self, occasion *now, pxr_error *error)
{
    const pxr_ring *ring = self->base.ring;
    uint64_t wanted = self->base.options->min_steps;
    window held = ring_window(ring);
    if (self->clears != now->clears) {
        self->clears = now->clears;
        self->low_when_cleared = held.low;
        self->warm = false;
    }
    uint64_t count = held.head - held.low;
    self->warm |= count >= wanted;
    if (self->warm)
        return 0;
    /* Eviction has gone through the whole ring once, so it has been as full as it gets. */
    if (count && ring_is_memory_limited(ring) && held.low > self->low_when_cleared + count)
        return fail(error, -ENOBUFS,
                    "min_steps=%" PRIu64 " is out of reach: the memory of ring \"%s\" holds about "
                    "%" PRIu64 " steps. Give it %.1f times the memory, or lower min_steps.",
                    wanted, pxr_ring_name(ring), count, 0.1 + (double)wanted / (double)count);
    return select_later(now, held.head + wanted - count,
                        "%" PRIu64 " steps, of which it has %" PRIu64, wanted, count);
}

static int select_random(selector *base, selection *out, occasion *now, pxr_error *error)
{
    sampler *self = (sampler *)base;
    const pxr_read_options *options = base->options;
    size_t rows = options->batch_size;
    if (now->writers.shut_down)
        return -ENODATA;
    int status = await_min_steps(self, now, error);
    if (!status)
        status = selection_resize(
            out, rows, options->read == PXR_READ_SEQUENCES ? options->length : options->n_step,
            error);
    if (status)
        return status;
    catch_up(self);
    if (!draw(self, out, 0, rows))
        return wait_for_whole_run(self, out, now);
    for (size_t row = 0; row < rows; row++)
        cursor_prefetch_entry(base->ring, self->draws.items[row].node);
    size_t group = self->on_disk ? rows : CURSOR_PREFETCH_GROUP;
    for (size_t row = 0, fetched = 0; !status && row < rows; row++) {
        for (; fetched < min_u64(rows, row + PREFETCH_DISTANCE); fetched += group)
            select_prefetch_rows(base->ring, now, &self->draws.items[fetched].node,
                                 sizeof(tree_draw), min_u64(group, rows - fetched));
        status = settle_row(self, out, row, now, error);
    }
    return status;
}

static int redraw_random(selector *base, selection *out, size_t row, occasion *now,
                         pxr_error *error)
{
    sampler *self = (sampler *)base;
    catch_up(self);
    return draw(self, out, row, 1) ? settle_row(self, out, row, now, error)
                                   : wait_for_whole_run(self, out, now);
}

static void sampler_cleanup(selector *base)
{
    sampler *self = (sampler *)base;
    priority_index_free(&self->priorities);
    free(self->draws.items);
    free(self->listed.items);
    free(self->ruled_out.items);
}

selector *sampler_create(pxr_ring *ring, const pxr_read_options *options)
{
    sampler *self = selector_create(sizeof *self, (selector){.select = select_random,
                                                             .redraw = redraw_random,
                                                             .cleanup = sampler_cleanup,
                                                             .ring = ring,
                                                             .options = options});
    if (!self)
        return NULL;
    self->on_disk = ring_get_facts(ring).on_disk;
    if (!array_reserve(&self->draws, options->batch_size) ||
        (options->prioritized && !priority_index_init(&self->priorities, ring, options->alpha))) {
        selector_free(&self->base);
        return NULL;
    }
    self->base.host_bytes = self->priorities.tree.bytes;
    return &self->base;
}
