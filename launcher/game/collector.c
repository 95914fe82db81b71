#include "launcher/game/collector.h"

#include "launcher/base/text.h"
#include "launcher/game/game.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sysexits.h>

int game_ring_create(const pxr_ring_options *wanted, pxr_ring **ring, pxr_error *error)
{
    const pxr_field fields[] = {
        {.size = sizeof(pxr_field),
         .role = PXR_OBSERVATION,
         .name = "obs",
         .dtype = PXR_UINT8,
         .rank = 3,
         .shape = {GAME_STACK, GAME_SIDE, GAME_SIDE},
         .frame_stack = GAME_STACK},
        {.size = sizeof(pxr_field), .role = PXR_ACTION, .name = "action", .dtype = PXR_INT64},
    };
    pxr_schema *schema = NULL;
    int code = pxr_schema_create(&schema, error);
    if (code)
        return code;
    for (size_t i = 0; i < COUNT_OF(fields) && !code; i++)
        code = pxr_schema_add(schema, &fields[i], error);
    if (!code)
        code = pxr_ring_create(schema, wanted, ring, error);
    pxr_schema_free(schema);
    return code;
}

/* Returns only on an error, of which the ring's shutdown is one. */
static int play(pxr_writer *writer, pxr_error *error)
{
    static game state;
    int64_t action = GAME_WAIT;
    const void *values[] = {state.frames, &action};
    pxr_step step = PXR_STEP_INIT;
    step.values = values;
    step.terminated = true;
    game_seed(&state, (uint64_t)pxr_writer_stream(writer));
    for (;;) {
        if (step.terminated || step.truncated) {
            game_reset(&state);
            int code = pxr_writer_reset(writer, values, PXR_FOREVER, error);
            if (code)
                return code;
        }
        /* Holding each action for a while makes the cannon travel rather than shiver. */
        if (game_random(&state, 4) == 0)
            action = game_random(&state, GAME_ACTIONS);
        game_outcome outcome = game_step(&state, (int)action);
        step.reward = outcome.reward;
        step.terminated = outcome.terminated;
        step.truncated = outcome.truncated;
        int code = pxr_writer_step(writer, &step, PXR_FOREVER, NULL, error);
        if (code)
            return code;
    }
}

int game_collector_main(void)
{
    prctl(PR_SET_NAME, "pxr-game");
    const char *name = getenv("PIXRING_NAME");
    pxr_error error;
    pxr_ring *ring = NULL;
    pxr_writer *writer = NULL;
    int code = pxr_ring_open(name ? name : "", &ring, &error);
    if (code == 0) {
        code = pxr_writer_open(ring, &writer, &error);
        pxr_ring_close(ring);
    }
    if (code == 0) {
        code = play(writer, &error);
        pxr_writer_close(writer);
    }
    if (code == -ESHUTDOWN)
        return 0;
    fprintf(stderr, "%s\n", escape(error.message).text);
    return code == -ENOBUFS ? EX_CONFIG : EXIT_FAILURE;
}
