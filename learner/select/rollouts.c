/* Rollouts: runs of one length, which cross episodes and end early only at a flush or a close. */
#include "learner/select/consumer.h"
#include "lib/error.h"

#include <inttypes.h>
#include <stdio.h>

#define LENGTHS_SHOWN 8

/* Streams that have gone for good must not be waited for. Those still to come must. */
static bool every_stream_has_its_run(const consumer *self)
{
    uint64_t stream;
    if (streams_are_arriving(self->base.ring, self->base.options->batch_size))
        return false;
    for (uint32_t writer = 0; queue_next_live_stream(self->base.ring, &writer, &stream);) {
        const chain *each = chains_find(&self->chains, stream);
        if (!each || !each->picked)
            return false;
    }
    return true;
}

static int check_stream_count(const consumer *self, const attempt *now, pxr_error *error)
{
    uint32_t runs = self->base.options->batch_size;
    pxr_ring_stats stats = {.size = sizeof stats};
    /* The survey may still count one that has just died. */
    if (self->base.options->per_stream && now->writers.live > runs)
        pxr_ring_get_stats(self->base.ring, &stats);
    if (stats.writers <= runs)
        return 0;
    return fail(error, -EINVAL,
                "per_stream gives one row per stream, and ring \"%s\" has %u. Use batch_size=%u "
                "instead of %u.",
                pxr_ring_name(self->base.ring), stats.writers, stats.writers, runs);
}

static int wait_for_runs(const consumer *self, uint64_t head, attempt *now)
{
    const pxr_read_options *options = self->base.options;
    /* per_stream does not wait for streams that have gone. */
    uint64_t wanted =
        options->per_stream ? min_u64(now->writers.live, options->batch_size) : options->batch_size;
    uint64_t missing = minus_or_zero(wanted, self->chains.picks.count) * options->length;
    uint64_t nearest = options->length;
    for (size_t i = 0; i < self->chains.all.count; i++) {
        const chain *next = &self->chains.all.items[i];
        if (!next->picked) {
            missing = minus_or_zero(missing, next->count);
            nearest = min_u64(nearest, minus_or_zero(options->length, next->count));
        }
    }
    /* Steps below `head` that were not committed yet, one per writer, count towards it too. */
    return select_later(
        now, head + minus_or_zero(max_u64(missing, nearest), now->writers.live),
        "%u runs of %u steps%s, of which %zu are whole and the next lacks %" PRIu64 " steps",
        options->batch_size, options->length, options->per_stream ? ", one from each stream" : "",
        self->chains.picks.count, nearest);
}

/* Only per_stream knows that no other writer may come. */
static bool waits_for_itself(consumer *self, const attempt *now)
{
    const pxr_read_options *options = self->base.options;
    return self_wait_confirmed(
        self->base.ring, &self->stuck,
        options->per_stream && now->awaited &&
            queue_reader_is_every_writer(self->base.ring, options->batch_size));
}

static int fail_short_runs(const consumer *self, pxr_error *error)
{
    char lengths[LENGTHS_SHOWN * 24] = "";
    size_t used = 0;
    size_t runs = 0;
    for (size_t i = 0; i < self->chains.all.count; i++) {
        const chain *each = &self->chains.all.items[i];
        if (!each->ended && runs++ < LENGTHS_SHOWN)
            used += (size_t)snprintf(lengths + used, sizeof lengths - used, "%s%" PRIu64,
                                     used ? ", " : "", each->count);
    }
    return fail(error, -EDEADLK,
                "this loader waits for rows of %u steps that only its own thread writes, and they "
                "have %s%s. Call flush() to read them as they are, or take more steps. With "
                "next-step autoreset the call after an episode's end stores no step, which "
                "same-step autoreset avoids.",
                self->base.options->length, lengths, runs > LENGTHS_SHOWN ? ", ..." : "");
}

static int find_rollouts(selector *base, attempt *now, pxr_error *error)
{
    consumer *self = (consumer *)base;
    uint64_t head = ring_window(base->ring).head;
    self->chains.length = base->options->length;
    int status = check_stream_count(self, now, error);
    if (!status)
        status = consumer_select(self, now, error);
    if (status != TOO_FEW_RUNS)
        return status;
    if (self->chains.picks.count && base->options->per_stream && every_stream_has_its_run(self))
        return consumer_walk_runs(self, now, error);
    return waits_for_itself(self, now) ? fail_short_runs(self, error)
                                       : wait_for_runs(self, head, now);
}

const selector_ops select_rollouts = {sizeof(consumer), consumer_init, find_rollouts,
                                      .commit = consumer_commit, .cleanup = consumer_cleanup};
