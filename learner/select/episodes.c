/* Episodes: one whole episode to a batch, however long it is. */
#include "learner/select/consumer.h"

static int find_episode(selector *base, attempt *now, pxr_error *error)
{
    int status = consumer_select((consumer *)base, now, error);
    return status == TOO_FEW_RUNS ? select_later(now, WAKE_ALL, "an episode to end") : status;
}

const selector_ops select_episodes = {sizeof(consumer), consumer_init, find_episode,
                                      .commit = consumer_commit, .cleanup = consumer_cleanup};
