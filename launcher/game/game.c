#include "launcher/game/game.h"

#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 3,
    COLUMNS = 5,
    PITCH_X = 11,
    PITCH_Y = 9,
    SPRITE_WIDTH = 7,
    SPRITE_HEIGHT = 5,
    SHOT_HEIGHT = 3,
    SKY_TOP = 9,
    GROUND_Y = 80,
    CANNON_Y = GROUND_Y - SPRITE_HEIGHT,
    RIGHTMOST_X = GAME_SIDE - SPRITE_WIDTH,
};

enum { SKY = 16, GROUND = 80, BOMB = 150, PANEL = 190, CANNON = 230, BULLET = 255 };

/* One byte a row, with the leftmost pixel in the highest bit used. */
static const uint8_t invader_sprites[2][SPRITE_HEIGHT] = {{0x1c, 0x3e, 0x6b, 0x3e, 0x55},
                                                          {0x1c, 0x3e, 0x6b, 0x3e, 0x2a}};
static const uint8_t cannon_sprite[SPRITE_HEIGHT] = {0x08, 0x08, 0x3e, 0x7f, 0x7f};
static const uint8_t life_sprite[SPRITE_HEIGHT] = {0, 2, 7, 7, 0};
static const uint8_t digit_sprites[10][SPRITE_HEIGHT] = {
    {7, 5, 5, 5, 7}, {2, 6, 2, 2, 7}, {7, 1, 7, 4, 7}, {7, 1, 3, 1, 7}, {5, 5, 7, 1, 1},
    {7, 4, 7, 1, 7}, {7, 4, 7, 5, 7}, {7, 1, 1, 2, 2}, {7, 5, 7, 5, 7}, {7, 5, 7, 1, 7}};

typedef uint8_t screen[GAME_SIDE][GAME_SIDE];

void game_seed(game *self, uint64_t seed)
{
    /* Neighbouring seeds must not give neighbouring sequences. */
    uint64_t mixed = (seed + 1) * 0x9e3779b97f4a7c15ULL >> 16;
    for (int i = 0; i < 3; i++)
        self->random[i] = (unsigned short)(mixed >> 16 * i);
}

int game_random(game *self, int bound)
{
    return (int)((int64_t)nrand48(self->random) * bound >> 31);
}

static bool is_alive(const game *self, int invader)
{
    return self->invaders >> invader & 1;
}

static int invader_x(const game *self, int invader)
{
    return self->march_x + invader % COLUMNS * PITCH_X;
}

static int invader_y(const game *self, int invader)
{
    return self->march_y + invader / COLUMNS * PITCH_Y;
}

static void draw_sprite(screen pixels, const uint8_t *sprite, int width, int x, int y, int shade)
{
    for (int row = 0; row < SPRITE_HEIGHT; row++) {
        for (unsigned bits = sprite[row]; bits; bits &= bits - 1)
            pixels[y + row][x + width - 1 - __builtin_ctz(bits)] = (uint8_t)shade;
    }
}

static void draw_shot(screen pixels, const game_shot *shot, int shade)
{
    for (int row = 0; shot->flying && row < SHOT_HEIGHT; row++)
        pixels[shot->y + row][shot->x] = (uint8_t)shade;
}

static void draw(const game *self, screen pixels)
{
    memset(pixels, SKY, (size_t)GROUND_Y * GAME_SIDE);
    memset(pixels + GROUND_Y, GROUND, (size_t)(GAME_SIDE - GROUND_Y) * GAME_SIDE);
    for (int place = 0, rest = self->score; place < 3; place++, rest /= 10)
        draw_sprite(pixels, digit_sprites[rest % 10], 3, 10 - 4 * place, 2, PANEL);
    for (int life = 0; life < self->lives; life++)
        draw_sprite(pixels, life_sprite, 3, GAME_SIDE - 5 - 5 * life, 2, PANEL);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        if (is_alive(self, i))
            draw_sprite(pixels, invader_sprites[self->steps / 8 % 2], SPRITE_WIDTH,
                        invader_x(self, i), invader_y(self, i), 200 - 35 * (i / COLUMNS));
    }
    draw_sprite(pixels, cannon_sprite, SPRITE_WIDTH, self->cannon_x, CANNON_Y, CANNON);
    draw_shot(pixels, &self->bullet, BULLET);
    for (int i = 0; i < GAME_BOMBS; i++)
        draw_shot(pixels, &self->bombs[i], BOMB);
}

static void start_wave(game *self)
{
    self->invaders = (1U << ROWS * COLUMNS) - 1;
    self->march_x = 2 + game_random(self, 28);
    self->march_y = SKY_TOP + 2;
    self->march_direction = game_random(self, 2) ? 1 : -1;
}

void game_reset(game *self)
{
    self->steps = self->score = 0;
    self->lives = 3;
    self->cannon_x = game_random(self, RIGHTMOST_X + 1);
    self->bullet.flying = false;
    memset(self->bombs, 0, sizeof self->bombs);
    start_wave(self);
    for (int i = 0; i < GAME_STACK; i++)
        draw(self, self->frames[i]);
}

static bool touches(const game_shot *shot, int x, int y)
{
    return shot->flying && shot->x >= x && shot->x < x + SPRITE_WIDTH &&
           shot->y + SHOT_HEIGHT > y && shot->y < y + SPRITE_HEIGHT;
}

static void move_cannon(game *self, int action)
{
    int x = self->cannon_x + 2 * (action == GAME_RIGHT || action == GAME_RIGHT_FIRE) -
            2 * (action == GAME_LEFT || action == GAME_LEFT_FIRE);
    if (x >= 0 && x <= RIGHTMOST_X)
        self->cannon_x = x;
    bool fires = action == GAME_FIRE || action == GAME_RIGHT_FIRE || action == GAME_LEFT_FIRE;
    if (fires && !self->bullet.flying)
        self->bullet = (game_shot){true, self->cannon_x + SPRITE_WIDTH / 2, CANNON_Y};
}

/* Returns the points scored. */
static int move_bullet(game *self)
{
    if (!self->bullet.flying)
        return 0;
    self->bullet.y -= 3;
    self->bullet.flying = self->bullet.y >= SKY_TOP;
    for (int i = ROWS * COLUMNS - 1; i >= 0; i--) {
        if (is_alive(self, i) && touches(&self->bullet, invader_x(self, i), invader_y(self, i))) {
            self->invaders &= ~(1U << i);
            self->bullet.flying = false;
            return ROWS - i / COLUMNS;
        }
    }
    return 0;
}

/* Returns whether they have landed. */
static bool march(game *self)
{
    bool at_edge = false;
    int lowest = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int next_x = invader_x(self, i) + self->march_direction;
        if (is_alive(self, i)) {
            at_edge |= next_x < 0 || next_x > RIGHTMOST_X;
            lowest = i;
        }
    }
    if (at_edge) {
        self->march_direction = -self->march_direction;
        self->march_y += 3;
    } else {
        self->march_x += self->march_direction;
    }
    return invader_y(self, lowest) + SPRITE_HEIGHT >= CANNON_Y;
}

static void move_bomb(game *self, game_shot *bomb)
{
    if (!bomb->flying) {
        int thrower = game_random(self, 16 * ROWS * COLUMNS);
        if (thrower < ROWS * COLUMNS && is_alive(self, thrower))
            *bomb = (game_shot){true, invader_x(self, thrower) + SPRITE_WIDTH / 2,
                                invader_y(self, thrower) + SPRITE_HEIGHT};
        return;
    }
    bomb->y += 2;
    bool hits = touches(bomb, self->cannon_x, CANNON_Y);
    self->lives -= hits;
    bomb->flying = !hits && bomb->y + SHOT_HEIGHT <= GROUND_Y;
}

game_outcome game_step(game *self, int action)
{
    self->steps++;
    move_cannon(self, action);
    int points = move_bullet(self);
    self->score += points;
    if (!self->invaders)
        start_wave(self);
    bool landed = self->steps % 2 == 0 && march(self);
    for (int i = 0; i < GAME_BOMBS; i++)
        move_bomb(self, &self->bombs[i]);

    memmove(self->frames, self->frames + 1, (GAME_STACK - 1) * sizeof(screen));
    draw(self, self->frames[GAME_STACK - 1]);
    return (game_outcome){(float)points, landed || self->lives <= 0, self->steps >= GAME_MAX_STEPS};
}
