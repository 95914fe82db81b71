/* The inference server: a reply answers the latest request of the client that gets it. */
#include "tests/core/chaos/chaos.h"

#include "lib/random.h"

#include <errno.h>

#define MOST_ROWS 3 /* fewer than the clients, so that some are left over */

/* The server's policy. No two requests have the same observation. */
static int64_t action_for(const uint8_t *obs)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < SCRIPT_OBS_BYTES; i++)
        digest = digest * 1000003 + obs[i];
    return (int64_t)digest;
}

static void ask(arena *self, player *me, const uint8_t *obs)
{
    pxr_error error;
    int64_t reply = 0;
    void *values[SCRIPT_FIELDS] = {[SCRIPT_ACTION] = &reply};
    /* An impatient client moves on, and its next request must not get the late reply. */
    uint64_t draw = random_at(chaos_seed, (uint64_t)player_action(me));
    int status = pxr_writer_act(me->writer, values, (double)(draw % 50) * 1e-6, &error);
    if (status == -ETIMEDOUT && draw >> 62 == 0)
        return;
    if (status == -ETIMEDOUT)
        status = pxr_writer_act(me->writer, values, PATIENCE, &error);
    while (must_repeat(self, status, &error))
        status = pxr_writer_act(me->writer, values, PATIENCE, &error);
    require(reply == action_for(obs), "a client got the reply to another request");
    self->board->checked++;
}

static void collect(arena *self)
{
    pxr_error error;
    uint8_t obs[SCRIPT_OBS_BYTES];
    for (player me = player_open(self->ring);; player_run(&me, 1)) {
        script_observation(player_action(&me), obs);
        if (!me.in_episode)
            must(pxr_writer_reset(me.writer, (const void *[SCRIPT_FIELDS]){obs}, 60, &error),
                 &error);
        me.in_episode = true;
        ask(self, &me, obs);
    }
}

static void serve(arena *self, uint64_t style)
{
    static uint8_t obs[MOST_ROWS][SCRIPT_OBS_BYTES];
    pxr_error error;
    pxr_loader *loader;
    pxr_read_options options = read_options(PXR_READ_REQUESTS, style & 1 ? MOST_ROWS : 1, 1);
    options.feed = style & 2 ? PXR_FEED_URING : PXR_FEED_MAP;
    options.max_wait = style & 4 ? 0.0002 : 0;
    options.prefetch = style & 8 ? 1 : 0;
    must(pxr_loader_open(self->ring, &options, &loader, &error), &error);
    void *outputs[SCRIPT_MAX_OUTPUTS] = {0};
    outputs[pxr_loader_find_output(loader, PXR_PART_OBS, SCRIPT_OBS)] = obs;
    for (;;) {
        pxr_batch batch = PXR_BATCH_INIT;
        int64_t actions[MOST_ROWS];
        const void *values[SCRIPT_FIELDS] = {[SCRIPT_ACTION] = actions};
        if (must_repeat(self, pxr_loader_next(loader, PATIENCE, &batch, &error), &error))
            continue;
        must(pxr_loader_expand(loader, outputs, NULL, &error), &error);
        for (uint32_t row = 0; row < batch.rows; row++)
            actions[row] = action_for(obs[row]);
        must(pxr_loader_reply(loader, batch.tokens, batch.rows, values, &error), &error);
    }
}

const workload server_workload = {
    .name = "server", .learners = 1, .collect = collect, .learn = serve};
