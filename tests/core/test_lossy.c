/* Lossy frames, against the cosine transform in doubles, and on every CPU level. */
#include "lib/codec/codec.h"
#include "lib/codec/packed.h"
#include "lib/codec/sheaves.h"
#include "lib/random.h"
#include "tests/core/testing.h"
#include "tests/fuzz/lossy_check.h"

#include <math.h>

#define MOST_BYTES (128 * KIB)
#define PATTERNS 8

static const double colour_of[3][3] = {{1, 1, -1}, {1, 0, 2}, {1, -1, -1}};
static const double axis_weights[] = {1,  1.3870398, 1.3065630, 1.1758756,
                                      1., 0.7856950, 0.5411961, 0.2758994};

static size_t offset_of(const tiling *grid, size_t x, size_t y, size_t c)
{
    return grid->is_interleaved ? (y * grid->width + x) * 3 + c
                                : (c * grid->height + y) * grid->width + x;
}

static double wave(size_t k, size_t i)
{
    static double table[TILE_SIDE][TILE_SIDE];
    if (table[k][i] == 0)
        table[k][i] = cos((2 * (double)i + 1) * (double)k * M_PI / 16) * (k ? 0.5 : sqrt(0.125));
    return table[k][i];
}

/* Mostly the two ends of the range, arranged to drive some sum as far as it goes. */
static uint8_t hard_value(uint64_t seed, size_t x, size_t y, size_t c)
{
    uint64_t tile = random_at(seed, y / 8 << 16 | x / 8);
    uint64_t noise = random_at(seed + 1, (y << 16 | x) * 3 + c);
    bool flips = tile >> (8 + c) & 1;
    bool follows = wave(tile % 8, y % 8) * wave(tile / 8 % 8, x % 8) > 0;
    bool is_set[PATTERNS] = {false,
                             (x + y) % 2,
                             follows,
                             noise % 2,
                             x % 8 > tile % 8,
                             noise % 64 == 0,
                             follows != (noise % 8 == 0)};
    size_t pattern = (tile >> 16) % PATTERNS;
    return pattern == PATTERNS - 1 ? (uint8_t)noise : is_set[pattern] != flips ? UINT8_MAX : 0;
}

/* The top is hard, and the rest is smooth, so that the frame can be made smaller. */
static void draw(uint8_t *frame, const frame_planes *shape, uint64_t seed, size_t hard_rows)
{
    tiling grid = tiling_of(shape);
    for (size_t i = 0; i < grid.planes * shape->pixels; i++) {
        size_t x = i % grid.width;
        size_t y = i / grid.width % grid.height;
        size_t c = i / shape->pixels;
        frame[offset_of(&grid, x, y, c)] =
            y < hard_rows ? hard_value(seed, x, y, c) : (uint8_t)(x + y / 2 + 40 * c + seed % 3);
    }
}

typedef struct coded {
    uint8_t *out;
    lossy_frame pieces;
    uint8_t pixels[MOST_BYTES];
} coded;

/* On every level, which must agree. False if the frame cannot be made smaller. */
static bool encode(const frame_planes *shape, lossy_source from, coded *into)
{
    uint8_t *work = allocate_work(lossy_encoding_bytes());
    uint8_t *other = malloc(lossy_room(shape));
    into->out = malloc(lossy_room(shape));
    size_t bytes = lossy_encode(&simd_portable, shape, &from, into->out, work);
    assert_true(round_up(bytes, 8) < packed_frame_bytes(shape));
    for (size_t i = 1; i < SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i].find();
        memset(work, 0xFF, lossy_encoding_bytes());
        if (!level)
            continue;
        assert_int_equal(lossy_encode(level, shape, &from, other, work), bytes);
        assert_memory_equal(other, into->out, bytes);
    }
    into->pieces = (lossy_frame){{into->out, bytes}, from.key};
    if (bytes) {
        assert_true(lossy_is_valid(&simd_portable, shape, into->pieces.own, from.key.data));
        lossy_decode(simd_choose(), shape, into->pieces, into->pixels, false, work);
    }
    free(work);
    free(other);
    return bytes;
}

static double plane_value(const tiling *grid, const uint8_t *frame, size_t x, size_t y,
                          size_t plane)
{
    double sum = 0;
    double norm = 0;
    for (size_t c = 0; c < (grid->planes == 1 ? 1 : 3); c++) {
        sum += colour_of[c][plane] * (frame[offset_of(grid, x, y, c)] - 128);
        norm += colour_of[c][plane] * colour_of[c][plane];
    }
    return sum / norm;
}

/* Each coefficient is within a step of the true one, and each pixel is what they add up to. */
static void check_tile(const tiling *grid, const sheaf *stored, const multipliers *scale,
                       size_t tile, const uint8_t *written, const uint8_t *decoded)
{
    double planes[3][POSITIONS] = {{0}};
    for (size_t i = 0; i < grid->planes * POSITIONS; i++) {
        size_t c = i / POSITIONS;
        size_t v = i / 8 % 8;
        size_t u = i % 8;
        double step = (uint16_t)scale->of[c][v * 8 + u] / (4 * axis_weights[v] * axis_weights[u]);
        double has = (int16_t)stored->planes[c].at[v * 8 + u].of[tile] * step;
        double exact = 0;
        for (size_t at = 0; at < POSITIONS; at++) {
            double basis = wave(v, at / 8) * wave(u, at % 8);
            exact += basis * plane_value(grid, written, tile * 8 + at % 8, at / 8, c);
            planes[c][at] += basis * has;
        }
        assert_true(fabs(has - exact) < step + 2);
    }
    for (size_t i = 0; i < grid->planes * POSITIONS; i++) {
        size_t at = i % POSITIONS;
        const double *mix = colour_of[i / POSITIONS];
        double exact = 128 + planes[0][at] + mix[1] * planes[1][at] + mix[2] * planes[2][at];
        uint8_t has = decoded[offset_of(grid, tile * 8 + at % 8, at / 8, i / POSITIONS)];
        assert_true(fabs(has - fmin(fmax(exact, 0), UINT8_MAX)) < 3);
    }
}

static void check_first_sheaf(const frame_planes *shape, const coded *it, const uint8_t *written,
                              uint16_t step)
{
    static sheaf_reader reader;
    static sheaf stored;
    multipliers scale;
    tiling grid = tiling_of(shape);
    multipliers_fill(&scale, step, grid.planes);
    sheaf_read(&simd_portable, &grid, &it->pieces, 0, &reader, &stored, true);
    for (size_t tile = 0; tile < SHEAF_TILES; tile++)
        check_tile(&grid, &stored, &scale, tile, written, it->pixels);
}

TEST(saturated_colours_noise_and_checkerboards_overflow_nothing_at_any_quality)
{
    static uint8_t frames[2][MOST_BYTES];
    static coded key;
    static coded delta;
    for (uint32_t quality = 1; quality <= PXR_MAX_QUALITY; quality++) {
        for (uint32_t channels = 1; channels <= 3; channels += 2) {
            frame_planes shape = {1, 256 * 24, channels, 256, 1, 0};
            uint16_t step = lossy_step(quality, &shape);
            draw(frames[0], &shape, quality, 8);
            /* Half is the key's negative, which is as far from it as can be. */
            for (size_t i = 0; i < packed_frame_bytes(&shape); i++)
                frames[1][i] = frames[0][i] ^ (i / channels % 256 < 128 ? 255 : i % 7 == 0);
            assert_true(encode(&shape, (lossy_source){.frame = frames[0], .step = step}, &key));
            check_first_sheaf(&shape, &key, frames[0], step);
            lossy_source next = {.frame = frames[1], .step = step, .key = key.pieces.own};
            assert_true(encode(&shape, next, &delta));
            check_first_sheaf(&shape, &delta, frames[1], step);
            free(key.out);
            free(delta.out);
        }
    }
}

TEST(a_higher_quality_never_has_a_larger_step)
{
    for (uint32_t channels = 1; channels <= 3; channels += 2) {
        frame_planes shape = {.lead = 1, .channels = channels};
        for (uint32_t quality = 1; quality < PXR_MAX_QUALITY; quality++)
            assert_true(lossy_step(quality + 1, &shape) < lossy_step(quality, &shape));
    }
}

static lossy_prefix random_prefix(uint64_t seed)
{
    uint64_t bits = random_at(seed, 0);
    return (lossy_prefix){seed % 8 ? (uint16_t)bits : 127, (uint16_t)(bits >> 16), (uint16_t)seed,
                          0};
}

TEST(a_frame_of_any_shape_is_stored_again_with_no_change_whatever_its_key)
{
    static uint8_t frames[3][MOST_BYTES];
    static coded made[5];
    size_t stored = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        frame_planes shape = lossy_prefix_shape(random_prefix(seed));
        uint16_t step = lossy_step((uint32_t)(seed * 7 % 100 + 1), &shape);
        for (size_t i = 0; i < 3; i++)
            draw(frames[i], &shape, seed + i / 2, shape.pixels / shape.width / (3 + i));
        memset(made, 0, sizeof made);
        bool fits =
            encode(&shape, (lossy_source){.frame = frames[0], .step = step}, &made[0]) &&
            encode(&shape, (lossy_source){.frame = frames[2], .step = step + 9}, &made[1]) &&
            encode(&shape,
                   (lossy_source){.frame = frames[1], .step = step, .key = made[0].pieces.own},
                   &made[2]) &&
            encode(&shape, (lossy_source){.settled = made[2].pieces}, &made[3]) &&
            encode(&shape, (lossy_source){.settled = made[3].pieces, .key = made[1].pieces.own},
                   &made[4]);
        for (size_t i = 3; fits && i < 5; i++)
            assert_memory_equal(made[i].pixels, made[2].pixels, packed_frame_bytes(&shape));
        stored += fits;
        for (size_t i = 0; i < 5; i++)
            free(made[i].out);
    }
    assert_true(stored > 45);
}

TEST(all_decoders_agree_on_whole_and_damaged_pieces)
{
    static uint8_t frames[2][MOST_BYTES];
    static uint8_t input[2 * MOST_BYTES];
    size_t checked = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        lossy_prefix prefix = random_prefix(seed);
        frame_planes shape = lossy_prefix_shape(prefix);
        for (size_t i = 0; i < 2; i++)
            draw(frames[i], &shape, seed, shape.pixels / shape.width / (4 + i));
        size_t bytes = lossy_check_input(prefix, frames[0], seed % 4 ? frames[1] : NULL,
                                         (uint16_t)(6 << seed % 9), input);
        for (uint64_t round = 0; bytes && round < 8; round++, checked++) {
            uint64_t bits = random_at(seed, round + 1);
            uint8_t *victim =
                input + sizeof prefix + bits % (round % 2 ? 24 : bytes - sizeof prefix);
            *victim ^= round ? (uint8_t)(1 << (bits >> 61)) : 0;
            const char *problem = lossy_check(input, bytes);
            if (problem)
                fail_msg("seed %d: not so that %s", (int)seed, problem);
            *victim ^= round ? (uint8_t)(1 << (bits >> 61)) : 0;
        }
    }
    assert_true(checked > 360);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saturated_colours_noise_and_checkerboards_overflow_nothing_at_any_quality),
        cmocka_unit_test(a_higher_quality_never_has_a_larger_step),
        cmocka_unit_test(a_frame_of_any_shape_is_stored_again_with_no_change_whatever_its_key),
        cmocka_unit_test(all_decoders_agree_on_whole_and_damaged_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
