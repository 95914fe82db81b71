/*
 * The built-in game. A cannon shoots at invaders that march, drop bombs and come ever lower.
 * A hit scores 1 to 3, by row. The episode terminates when three lives are lost or the invaders
 * land, and is truncated after GAME_MAX_STEPS.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GAME_SIDE 84
#define GAME_STACK 4
#define GAME_MAX_STEPS 1000
#define GAME_BOMBS 3

enum game_action {
    GAME_WAIT,
    GAME_FIRE,
    GAME_RIGHT,
    GAME_LEFT,
    GAME_RIGHT_FIRE,
    GAME_LEFT_FIRE,
    GAME_ACTIONS,
};

typedef struct game_shot {
    bool flying;
    int x, y;
} game_shot;

typedef struct game {
    uint8_t frames[GAME_STACK][GAME_SIDE][GAME_SIDE]; /* the observation, oldest first */
    unsigned short random[3];
    int steps;
    int score;
    int lives;
    int cannon_x;
    uint32_t invaders; /* one bit for each that is alive */
    int march_x, march_y, march_direction;
    game_shot bullet;
    game_shot bombs[GAME_BOMBS];
} game;

typedef struct game_outcome {
    float reward;
    bool terminated;
    bool truncated;
} game_outcome;

void game_seed(game *self, uint64_t seed);
void game_reset(game *self);
game_outcome game_step(game *self, int action);

/* A number from 0 to `bound` - 1, from the game's own sequence. */
int game_random(game *self, int bound);
