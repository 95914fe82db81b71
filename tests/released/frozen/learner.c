/*
 * A learner in C, for collector.c. From pixels alone it learns which way to move the paddle:
 * it finds the ball and the paddle in each frame, and runs tabular Q-learning on their places.
 *
 *     cc learner.c -o learner $(pkg-config --cflags --libs pixring)
 *     pixring run -n 2 --learner ./learner -- ./collector
 */
#include <pixring.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CELLS = 8, CELL = 4, SIDE = CELLS * CELL, STACK = 2, ACTIONS = 3 };
enum { BATCH = 256, BATCHES = 200, OBS_FIELD = 0, ACTION_FIELD = 1 };

typedef uint8_t observation[STACK][SIDE][SIDE];

/* The loader decodes each batch straight into this memory. */
static struct {
    observation obs[BATCH], next_obs[BATCH];
    int64_t action[BATCH];
    float reward[BATCH], discount[BATCH];
} batch;

static float q[CELLS][CELLS][CELLS][ACTIONS]; /* by ball y, ball x and paddle x */

static float *action_values(observation obs)
{
    int ball_x = 0;
    int ball_y = 0;
    int paddle_x = 0;
    for (int y = 0; y < CELLS; y++) {
        for (int x = 0; x < CELLS; x++) {
            if (!obs[STACK - 1][y * CELL][x * CELL])
                continue;
            if (y == CELLS - 1) {
                paddle_x = x;
            } else {
                ball_x = x;
                ball_y = y;
            }
        }
    }
    return q[ball_y][ball_x][paddle_x];
}

static int best_action(const float *values)
{
    int best = 0;
    for (int action = 1; action < ACTIONS; action++)
        best = values[action] > values[best] ? action : best;
    return best;
}

/* The game is deterministic, so each target can replace the old value outright. */
static void learn_from_batch(void)
{
    for (int i = 0; i < BATCH; i++) {
        const float *next = action_values(batch.next_obs[i]);
        action_values(batch.obs[i])[batch.action[i]] =
            batch.reward[i] + batch.discount[i] * next[best_action(next)];
    }
}

static int count_catches(void)
{
    int catches = 0;
    for (int ball_x = 0; ball_x < CELLS; ball_x++) {
        int paddle_x = CELLS / 2;
        for (int ball_y = 0; ball_y < CELLS - 2; ball_y++) {
            int moved = paddle_x + best_action(q[ball_y][ball_x][paddle_x]) - 1;
            paddle_x = moved >= 0 && moved < CELLS ? moved : paddle_x;
        }
        catches += paddle_x == ball_x;
    }
    return catches;
}

/* Rather than repeat the schema with pxr_ring_connect(), wait for a collector to make the ring. */
static int open_ring(const char *name, pxr_ring **ring, pxr_error *error)
{
    for (int tries = 0; tries < 3000; tries++) {
        if (pxr_ring_open(name, ring, NULL) == 0)
            return 0;
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    return pxr_ring_open(name, ring, error);
}

static int train(pxr_loader *loader, pxr_error *error)
{
    void *outputs[5];
    outputs[pxr_loader_find_output(loader, PXR_PART_OBS, OBS_FIELD)] = batch.obs;
    outputs[pxr_loader_find_output(loader, PXR_PART_NEXT_OBS, OBS_FIELD)] = batch.next_obs;
    outputs[pxr_loader_find_output(loader, PXR_PART_ACTION, ACTION_FIELD)] = batch.action;
    outputs[pxr_loader_find_output(loader, PXR_PART_REWARD, -1)] = batch.reward;
    outputs[pxr_loader_find_output(loader, PXR_PART_DISCOUNT, -1)] = batch.discount;

    for (int i = 0; i < BATCHES; i++) {
        pxr_batch staged = PXR_BATCH_INIT;
        if (pxr_loader_next(loader, PXR_FOREVER, &staged, error) ||
            pxr_loader_expand(loader, outputs, NULL, error))
            return error->code;
        learn_from_batch();
    }
    return 0;
}

/* The batch's memory above fits only collector.c's fields. */
static int is_catch(const pxr_schema *schema)
{
    pxr_field obs = PXR_FIELD_INIT;
    pxr_field action = PXR_FIELD_INIT;
    pxr_schema_field(schema, OBS_FIELD, &obs, NULL);
    pxr_schema_field(schema, ACTION_FIELD, &action, NULL);
    return pxr_schema_count(schema) == 2 && obs.bytes == sizeof(observation) &&
           action.role == PXR_ACTION && action.bytes == sizeof(int64_t);
}

int main(void)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.batch_size = BATCH;
    options.gamma = 0.9;
    options.min_steps = 20000;
    options.feed = PXR_FEED_URING;
    options.parts =
        PXR_PART_OBS | PXR_PART_NEXT_OBS | PXR_PART_ACTION | PXR_PART_REWARD | PXR_PART_DISCOUNT;

    const char *name = getenv("PIXRING_NAME");
    pxr_error error = {.message = "Run this as: pixring run --learner ./learner -- ./collector"};
    pxr_ring *ring = NULL;
    pxr_loader *loader = NULL;
    if (!name || open_ring(name, &ring, &error) || !is_catch(pxr_ring_schema(ring)) ||
        pxr_loader_open(ring, &options, &loader, &error) || train(loader, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(loader, &stats);
    if (stats.fallback[0])
        fprintf(stderr, "%s\n", stats.fallback);
    printf("after %d batches the policy catches %d of %d balls\n", (int)stats.batches,
           count_catches(), CELLS);
    pxr_loader_close(loader);
    pxr_ring_close(ring);
    return EXIT_SUCCESS;
}
