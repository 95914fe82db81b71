/*
 * A collector in C. It plays Catch at random: a ball falls, and a paddle must be under it.
 *
 *     cc collector.c -o collector $(pkg-config --cflags --libs pixring)
 *     pixring run -n 2 --learner ./learner -- ./collector
 */
#include <pixring.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 8, CELL = 4, SIDE = CELLS * CELL, STACK = 2, ACTIONS = 3 };
enum { BALL = 255, PADDLE = 128 };

typedef struct game {
    int ball_x, ball_y, paddle_x;
    uint8_t frames[STACK][SIDE][SIDE]; /* oldest first */
} game;

static void draw_cell(uint8_t frame[SIDE][SIDE], int x, int y, int shade)
{
    for (int row = 0; row < CELL; row++)
        memset(&frame[y * CELL + row][x * CELL], shade, CELL);
}

static void push_frame(game *state)
{
    memcpy(state->frames[0], state->frames[1], sizeof state->frames[0]);
    memset(state->frames[1], 0, sizeof state->frames[1]);
    draw_cell(state->frames[1], state->ball_x, state->ball_y, BALL);
    draw_cell(state->frames[1], state->paddle_x, CELLS - 1, PADDLE);
}

/* Every collector describes the same fields. The first to connect creates the ring. */
static int connect_to_ring(pxr_ring **ring, pxr_error *error)
{
    pxr_field obs = PXR_FIELD_INIT;
    obs.name = "obs";
    obs.role = PXR_OBSERVATION;
    obs.dtype = PXR_UINT8;
    obs.rank = 3;
    obs.shape[0] = obs.frame_stack = STACK; /* each frame is then stored once */
    obs.shape[1] = obs.shape[2] = SIDE;

    pxr_field action = PXR_FIELD_INIT;
    action.name = "action";
    action.role = PXR_ACTION;
    action.dtype = PXR_INT64;

    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.memory = 32 << 20; /* unless `pixring run --memory` says otherwise */

    pxr_schema *schema = NULL;
    if (pxr_schema_create(&schema, error))
        return error->code;
    int failed = pxr_schema_add(schema, &obs, error) || pxr_schema_add(schema, &action, error) ||
                 pxr_ring_connect(schema, &options, ring, error);
    pxr_schema_free(schema);
    return failed ? error->code : 0;
}

static int play_episode(pxr_writer *writer, pxr_error *error)
{
    game state = {.ball_x = rand() % CELLS, .paddle_x = CELLS / 2};
    int64_t action = 0;
    const void *values[] = {state.frames, &action}; /* in the schema's order */

    for (int i = 0; i < STACK; i++)
        push_frame(&state);
    int code = pxr_writer_reset(writer, values, PXR_FOREVER, error);

    pxr_step step = PXR_STEP_INIT;
    step.values = values;
    while (code == 0 && !step.terminated) {
        action = rand() % ACTIONS;
        int paddle_x = state.paddle_x + (int)action - 1;
        if (paddle_x >= 0 && paddle_x < CELLS)
            state.paddle_x = paddle_x;
        state.ball_y++;
        push_frame(&state);

        step.terminated = state.ball_y == CELLS - 2;
        step.reward = step.terminated && state.ball_x == state.paddle_x;
        code = pxr_writer_step(writer, &step, PXR_FOREVER, NULL, error);
    }
    return code;
}

int main(void)
{
    pxr_error error;
    pxr_ring *ring = NULL;
    pxr_writer *writer = NULL;
    if (connect_to_ring(&ring, &error) || pxr_writer_open(ring, &writer, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    int stream = (int)pxr_writer_stream(writer);
    srand((unsigned)stream + 1);
    long episodes = 0;
    while (play_episode(writer, &error) == 0)
        episodes++;
    pxr_writer_close(writer);
    pxr_ring_close(ring);

    /* The launcher shuts the ring down when the learner exits. */
    if (error.code != -ESHUTDOWN) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    printf("stream %d played %ld episodes\n", stream, episodes);
    return EXIT_SUCCESS;
}
