#include "learner/select/among.h"

#include "lib/error.h"

static const char *how_steps_go(const pxr_ring *ring)
{
    return ring_get_facts(ring).mode == PXR_QUEUE ? "released" : "evicted";
}

static const char *how_to_keep_steps(const pxr_ring *ring)
{
    return ring_get_facts(ring).mode == PXR_QUEUE
               ? "Read the queue with release=\"manual\", and release after the last pass"
               : "Choose from indices(), or make the ring larger";
}

static int check_list(pxr_ring *ring, const pxr_read_options *options, pxr_error *error)
{
    window now = ring_window(ring);
    bool some_named = false;
    bool some_held = false;
    for (size_t i = 0; i < options->among_count; i++) {
        int64_t index = options->among[i];
        pxr_error cause;
        if (check_written(now, index, i, &cause))
            return fail(error, -ERANGE, "among: %s", cause.message);
        some_named |= index != -1;
        some_held = some_held || (index != -1 && ticket_is_held(ring, (uint64_t)index));
    }
    if (!some_named)
        return fail(error, -EINVAL,
                    "among is empty%s. Give the index of a step, or leave among out.",
                    options->among_count ? " but for -1, which is padding" : "");
    if (!some_held)
        return fail(error, -ERANGE, "every step in among was %s. %s.", how_steps_go(ring),
                    how_to_keep_steps(ring));
    return 0;
}

int among_check(pxr_ring *ring, const pxr_read_options *options, pxr_error *error)
{
    if (options->among_count && !options->among)
        return fail(error, -EINVAL, "among is NULL, and among_count is not 0. Set both.");
    if (options->shard_count && !options->epochs)
        return fail(error, -EINVAL,
                    "shard divides the passes of epochs, and this read has none. Give epochs=, or "
                    "leave shard out: ranks that draw at random need none.");
    if (options->shard_rank >= max_u64(options->shard_count, 1))
        return fail(
            error, -EINVAL,
            "shard=(%u, %u) is out of range. Give (rank, world), with ranks counted from 0.",
            options->shard_rank, options->shard_count);
    if (options->prioritized && options->epochs)
        return fail(error, -EINVAL,
                    "epochs cannot be prioritized, as each gives every step once. Drop one.");
    if (options->prioritized && ring_get_facts(ring).mode == PXR_QUEUE)
        return fail(error, -EINVAL,
                    "a queue has no priorities. Drop prioritized, or use mode=\"replay\".");
    return options->among ? check_list(ring, options, error) : 0;
}

bool among_list(pxr_ring *ring, const pxr_read_options *options, ticket_list *list)
{
    if (!array_reserve(list, options->among_count))
        return false;
    list->count = 0;
    for (const int64_t *at = options->among; at < options->among + options->among_count; at++) {
        if (*at >= 0 && ticket_is_held(ring, (uint64_t)*at))
            list->items[list->count++] = (uint64_t)*at;
    }
    return true;
}

int fail_no_start_left(const pxr_ring *ring, const pxr_read_options *options, pxr_error *error)
{
    return fail(error, -ERANGE,
                "no step %s can start a sample: each was %s, or its run is not whole. %s; or ask "
                "for shorter runs.",
                options->among ? "in among" : "of these epochs", how_steps_go(ring),
                how_to_keep_steps(ring));
}
