#include "launcher/game/collector.h"

#include "launcher/base/system.h"
#include "launcher/game/game.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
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

typedef struct arcade {
    uint32_t count;
    bool asks; /* the learner for its actions */
    game *games;
    uint8_t *frames; /* of all games, in one array */
    int64_t *actions;
    float *rewards;
    uint8_t *terminated, *truncated;
} arcade;

/* It lasts as long as the process. */
static arcade *arcade_create(uint32_t count, bool asks)
{
    static arcade only;
    game *games = allocated(calloc(count, sizeof *games));
    only = (arcade){.count = count,
                    .asks = asks,
                    .games = games,
                    .frames = count == 1 ? &games->frames[0][0][0]
                                         : allocated(calloc(count, sizeof games->frames)),
                    .actions = allocated(calloc(count, sizeof(int64_t))),
                    .rewards = allocated(calloc(count, sizeof(float))),
                    .terminated = allocated(calloc(count, 1)),
                    .truncated = allocated(calloc(count, 1))};
    return &only;
}

/* A game that has ended spends this step on its reset. */
static void advance(arcade *self, uint32_t i)
{
    game *state = &self->games[i];
    game_outcome outcome = {0};
    /* Holding each action for a while makes the cannon travel rather than shiver. */
    if (!self->asks && game_random(state, 4) == 0)
        self->actions[i] = game_random(state, GAME_ACTIONS);
    if (self->terminated[i] || self->truncated[i])
        game_reset(state);
    else
        outcome = game_step(state, (int)self->actions[i]);
    self->rewards[i] = outcome.reward;
    self->terminated[i] = outcome.terminated;
    self->truncated[i] = outcome.truncated;
    if (self->count > 1)
        memcpy(self->frames + i * sizeof state->frames, state->frames, sizeof state->frames);
}

/* Returns only on an error, of which the ring's shutdown is one. */
static int play(arcade *self, pxr_vector_writer *writer, pxr_error *error)
{
    const void *values[] = {self->frames, self->actions};
    pxr_vector_step step = PXR_VECTOR_STEP_INIT;
    step.values = values;
    step.rewards = self->rewards;
    step.terminated = self->terminated;
    step.truncated = self->truncated;
    for (uint32_t i = 0; i < self->count; i++) {
        game_seed(&self->games[i], (uint64_t)pxr_vector_writer_stream(writer, i));
        self->terminated[i] = true;
        advance(self, i);
    }
    int code = pxr_vector_writer_reset(writer, values, NULL, PXR_FOREVER, error);
    while (!code) {
        void *reply[] = {NULL, self->actions};
        if (self->asks && (code = pxr_vector_writer_act(writer, reply, PXR_FOREVER, error)))
            break;
        for (uint32_t i = 0; i < self->count; i++)
            advance(self, i);
        code = pxr_vector_writer_step(writer, &step, PXR_FOREVER, NULL, error);
    }
    return code;
}

int game_collector_main(void)
{
    prctl(PR_SET_NAME, "pxr-game");
    const char *name = getenv("PIXRING_NAME");
    const char *envs = getenv("PIXRING_ENVS");
    pxr_error error;
    pxr_ring *ring = NULL;
    pxr_vector_writer *writer = NULL;
    uint64_t count = 1;
    int code = envs ? pxr_parse_count(envs, &count, &error) : 0;
    if (code == 0)
        code = pxr_ring_open(name ? name : "", &ring, &error);
    if (code == 0) {
        code =
            pxr_vector_writer_open(ring, (uint32_t)count, PXR_AUTORESET_NEXT_STEP, &writer, &error);
        pxr_ring_close(ring);
    }
    if (code == 0) {
        code = play(arcade_create((uint32_t)count, getenv("PIXRING_POLICY")), writer, &error);
        pxr_vector_writer_close(writer);
    }
    if (code == -ESHUTDOWN)
        return 0;
    fprintf(stderr, "%s\n", escape(error.message).text);
    return code == -ENOBUFS ? EX_CONFIG : EXIT_FAILURE;
}
