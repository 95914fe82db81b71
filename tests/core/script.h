/*
 * Self-checking steps. A step's action names its stream and its number, and everything else about
 * it follows from those two, so any process can tell whether a sample is whole.
 */
#pragma once

#include <pixring.h>
#include <stdbool.h>

#define SCRIPT_STACK 3
#define SCRIPT_SIDE 18
#define SCRIPT_OBS_BYTES (SCRIPT_STACK * SCRIPT_SIDE * SCRIPT_SIDE)
#define SCRIPT_MAX_STEPS 512 /* in one batch */
#define SCRIPT_MAX_OUTPUTS 32

enum script_field { SCRIPT_OBS, SCRIPT_ACTION, SCRIPT_FIELDS };

/* These end the process with a message if they fail, as they run in children too. */
void must(int status, const pxr_error *error);
pxr_ring *ring_of_fields(const pxr_field *fields, int count, pxr_ring_options options);
pxr_ring *script_ring(pxr_ring_options options);

typedef struct player {
    pxr_writer *writer;
    uint32_t steps;
    bool in_episode;
} player;

player player_open(pxr_ring *ring);

/* Write the next step, with the reset before it if one is due. */
int player_step(player *self, double timeout, int64_t *index, pxr_error *error);
void player_run(player *self, uint32_t steps);

/* The action of the step that it will write next. */
int64_t player_action(const player *self);

#define TEAM_SIZE 3

/* Players whose steps a vector writer publishes together. */
typedef struct team {
    pxr_vector_writer *writer;
    uint32_t steps; /* of each */
} team;

team team_open(pxr_ring *ring);
int team_step(team *self, double timeout, int64_t index[TEAM_SIZE], pxr_error *error);
int64_t team_action(const team *self, uint32_t member);

/* The observation that the step with this action starts from. */
void script_observation(int64_t action, uint8_t *obs);

typedef struct viewer {
    pxr_loader *loader;
    pxr_read_options options;
    pxr_batch batch;
    bool lends;
    void *outputs[SCRIPT_MAX_OUTPUTS];
    uint8_t *obs;
    uint8_t *next_obs;
    int64_t *action;
    int64_t *index;
    float *reward;
    bool *terminated;
} viewer;

int viewer_open(viewer *self, pxr_ring *ring, pxr_read_options options, pxr_error *error);
void viewer_close(viewer *self);

/* Take a batch and check every step of it. A wrong one gives -EILSEQ. */
int viewer_next(viewer *self, double timeout, pxr_error *error);
int viewer_gather(viewer *self, const int64_t *index, size_t count, pxr_error *error);

static inline uint32_t viewer_items(const viewer *self)
{
    return self->batch.rows * self->batch.length;
}

pxr_read_options read_options(uint32_t read, uint32_t batch_size, uint32_t length);
pxr_ring_stats stats_of(pxr_ring *ring);

/* Zeroed memory that forked children share. */
void *shared_memory(size_t bytes);

/* A fork whose child is killed when this process ends. */
int fork_child(void);
