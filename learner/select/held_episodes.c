/* A replay ring's whole episodes, one to a batch, in the order in which they began. */
#include "learner/select/pass.h"

/* The steps of the episode that starts at this ticket. 0 if none does, or if it is not whole. */
static uint64_t measure_episode(const pass *self, uint64_t ticket, cursor *first)
{
    pxr_ring *ring = self->base.ring;
    uint64_t newest = self->listed.items[self->listed.count - 1];
    if (!cursor_find(ring, ticket, first) || !(first->header.flags & ROW_FIRST))
        return 0;
    cursor at = *first;
    uint64_t count = 1;
    for (; !(at.header.flags & (ROW_TERMINATED | ROW_TRUNCATED)); count++) {
        walk moved = cursor_next(ring, &at);
        if (moved.new_episode)
            break;
        if (moved.outcome != WALK_STEP || at.header.ticket > newest)
            return 0;
    }
    return count;
}

static int find_episode(selector *base, attempt *now, pxr_error *error)
{
    pass *self = (pass *)base;
    selection *out = &base->chosen;
    int status = pass_begin(self, now, error);
    while (!status && self->chosen.offset < self->listed.count) {
        uint64_t ticket = self->listed.items[self->chosen.offset++];
        cursor first;
        uint64_t count = measure_episode(self, ticket, &first);
        if (count == 0)
            continue;
        status = selection_resize(out, 1, count, error);
        if (status)
            break;
        run_steps(out, 0)->at = first;
        /* The window comes last: a walk passes over the blocks that are evicted meanwhile. */
        if (run_walk(base->ring, run_steps(out, 0), (uint32_t)count, false, false,
                     &out->runs.items->count) == RUN_FULL &&
            ticket >= ring_window(base->ring).low)
            return 0;
    }
    return status ? status : -ENODATA;
}

/* With nothing written it has nothing to wait for, unless it is asked to. */
static bool held_episodes_init(selector *base)
{
    return pass_init((pass *)base, base->options->min_steps > 1 ? base->options->min_steps : 0);
}

const selector_ops select_held_episodes = {
    sizeof(pass), held_episodes_init, find_episode, .commit = pass_commit,
    pass_cleanup, pass_rewind,        pass_save,    pass_load};
