/* The built-in game, and the contact sheet. */
#include "launcher/display/sheet.h"
#include "launcher/game/game.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static game now;
static game before;

static void random_play_moves_scores_and_ends(void **state)
{
    (void)state;
    enum { STEPS = 10000 };
    int episodes = 0;
    int changes = 0;
    float points = 0;
    game_seed(&now, 1);
    game_reset(&now);
    for (int i = 0; i < STEPS; i++) {
        before = now;
        game_outcome outcome = game_step(&now, game_random(&now, GAME_ACTIONS));
        assert_int_equal(memcmp(now.frames, before.frames + 1, 3 * sizeof now.frames[0]), 0);
        changes += memcmp(now.frames[3], now.frames[2], sizeof now.frames[0]) != 0;
        points += outcome.reward;
        if (outcome.terminated || outcome.truncated) {
            episodes++;
            game_reset(&now);
        }
    }
    assert_in_range(episodes, STEPS / GAME_MAX_STEPS, STEPS / 100);
    assert_in_range(changes, STEPS * 9 / 10, STEPS);
    assert_true(points > 5.0F * (float)episodes);
}

static void a_cannon_that_never_fires_loses_with_no_score(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++) {
        game_seed(&now, seed);
        game_reset(&now);
        game_outcome outcome = {0};
        while (!outcome.terminated && !outcome.truncated)
            outcome = game_step(&now, seed % 2 ? GAME_LEFT : GAME_RIGHT);
        assert_true(outcome.terminated);
        assert_int_equal(now.score, 0);
    }
}

enum { SIDE = 64, PIXELS = SIDE * SIDE, BORDER = 2 };

static const uint8_t *first_pixel(const sheet *drawn)
{
    return drawn->pixels + (size_t)(BORDER * drawn->width + BORDER) * (size_t)drawn->channels;
}

static void sheet_shows_the_newest_frame_of_every_layout(void **state)
{
    (void)state;
    /* Each element holds its place among the planes before, or the channels after, its pixel. */
    const struct {
        pxr_field field;
        int channels;
        uint8_t expected[3];
    } cases[] = {
        {{.rank = 2, .shape = {SIDE, SIDE}}, 1, {0}},
        {{.rank = 3, .shape = {4, SIDE, SIDE}, .height_axis = 1, .frame_stack = 4}, 1, {3}},
        {{.rank = 3, .shape = {3, SIDE, SIDE}, .height_axis = 1, .frame_stack = 3}, 1, {2}},
        {{.rank = 3, .shape = {3, SIDE, SIDE}, .height_axis = 1}, 3, {0, 1, 2}},
        {{.rank = 3, .shape = {9, SIDE, SIDE}, .height_axis = 1, .frame_stack = 3}, 3, {6, 7, 8}},
        {{.rank = 3, .shape = {SIDE, SIDE, 3}}, 3, {0, 1, 2}},
        {{.rank = 3, .shape = {SIDE, SIDE, 3}, .frame_stack = 3, .stack_axis = -1}, 1, {2}},
        {{.rank = 3, .shape = {SIDE, SIDE, 9}, .frame_stack = 3, .stack_axis = -1}, 3, {6, 7, 8}},
        {{.rank = 4, .shape = {2, SIDE, SIDE, 3}, .height_axis = 1, .frame_stack = 2},
         3,
         {3, 4, 5}},
        {{.rank = 4, .shape = {SIDE, SIDE, 3, 2}, .frame_stack = 2, .stack_axis = -1},
         3,
         {1, 3, 5}},
    };
    static uint8_t values[9 * PIXELS];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        pxr_field field = cases[i].field;
        field.dtype = PXR_UINT8;
        size_t depth = 1;
        for (uint32_t axis = field.height_axis + 2; axis < field.rank; axis++)
            depth *= field.shape[axis];
        for (size_t at = 0; at < sizeof values; at++)
            values[at] = (uint8_t)(at / (PIXELS * depth) * depth + at % depth);
        sheet drawn;
        assert_int_equal(sheet_draw(&field, values, 1, &drawn, NULL), 0);
        assert_int_equal(drawn.channels, cases[i].channels);
        assert_memory_equal(first_pixel(&drawn), cases[i].expected, (size_t)drawn.channels);
        free(drawn.pixels);
    }
}

static void floats_are_stretched_over_their_finite_range(void **state)
{
    (void)state;
    static const float singles[PIXELS] = {-1, 1, 0.5F, NAN, INFINITY};
    static const uint16_t halves[PIXELS] = {0xbc00, 0x3c00, 0x3800, 0x7e00};
    for (int half = 0; half < 2; half++) {
        pxr_field field = {.rank = 2, .shape = {SIDE, SIDE}};
        field.dtype = half ? PXR_FLOAT16 : PXR_FLOAT32;
        sheet drawn;
        assert_int_equal(sheet_draw(&field, half ? (const void *)halves : singles, 1, &drawn, NULL),
                         0);
        assert_memory_equal(first_pixel(&drawn), ((uint8_t[]){0, 255, 191, 0}), 4);
        free(drawn.pixels);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_play_moves_scores_and_ends),
        cmocka_unit_test(a_cannon_that_never_fires_loses_with_no_score),
        cmocka_unit_test(sheet_shows_the_newest_frame_of_every_layout),
        cmocka_unit_test(floats_are_stretched_over_their_finite_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
