/* A replay ring's whole episodes, one to a batch, in the order in which they began. */
#include "learner/select/pass.h"
#include "learner/select/whole_episodes.h"

static int find_episode(selector *base, attempt *now, pxr_error *error)
{
    pass *self = (pass *)base;
    selection *out = &base->chosen;
    int status = pass_begin(self, now, error);
    while (!status && self->chosen.offset < self->listed.count) {
        uint64_t ticket = self->listed.items[self->chosen.offset++];
        cursor first;
        pxr_episode found;
        if (!episode_measure(base->ring, ticket, self->listed.items[self->listed.count - 1], &first,
                             &found))
            continue;
        uint64_t count = (uint64_t)found.length;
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
