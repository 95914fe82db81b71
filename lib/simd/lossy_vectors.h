/* The loops of lossy frames, for vectors of any width. A lane is a tile, so none is ever moved. */
#pragma once

#include "lib/simd/lanes.h"

/* Call `function` with a copy of the canvas whose layout the compiler knows. */
#define WITH_LAYOUT(function, on, ...)                                                             \
    do {                                                                                           \
        if ((on)->is_interleaved)                                                                  \
            function(with_layout(on, 3, true), __VA_ARGS__);                                       \
        else if ((on)->planes == 3)                                                                \
            function(with_layout(on, 3, false), __VA_ARGS__);                                      \
        else                                                                                       \
            function(with_layout(on, 1, false), __VA_ARGS__);                                      \
    } while (0)

SPECIALISED canvas with_layout(const canvas *on, size_t planes, bool is_interleaved)
{
    canvas copy = *on;
    copy.planes = planes;
    copy.is_interleaved = is_interleaved;
    return copy;
}

TARGET SPECIALISED lanes line_at(const uint8_t *lines, size_t number, size_t first)
{
    return signed_bytes_at(lines + number * SHEAF_TILES + first);
}

TARGET SPECIALISED void put_line(uint8_t *lines, size_t number, size_t first, lanes values)
{
    put_narrowed(lines + number * SHEAF_TILES + first,
                 ((values + values) ^ shifted_right(values, 15)) & 255);
}

TARGET static void restore_plane(sheaf_plane *plane, plane_lines lines, const tile_values *keyed,
                                 size_t held, size_t wanted)
{
    const uint8_t *high = lines.bytes + (size_t)lines.live * SHEAF_TILES;
    lanes carry = {0};
    for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
        lanes kept = lanes_of(keyed, first);
        lanes level = line_at(lines.bytes, 0, first);
        if (lines.wide)
            level += line_at(high, 0, first) << 8;
        lanes from_key = held ? level + lanes_of(plane->at, first) : level;
        put_lanes(plane->at, first, either(kept, from_key, sums_so_far(level & ~kept, &carry)));

        size_t f = 1;
        for (; f < lines.live && f < held; f++) {
            tile_values *to = &plane->at[frequency_at[f]];
            put_lanes(to, first, (lanes_of(to, first) & kept) + line_at(lines.bytes, f, first));
        }
        for (; f < lines.live; f++)
            put_lanes(&plane->at[frequency_at[f]], first, line_at(lines.bytes, f, first));
        for (; f < held; f++) {
            tile_values *to = &plane->at[frequency_at[f]];
            put_lanes(to, first, lanes_of(to, first) & kept);
        }
        for (; f < wanted; f++)
            put_lanes(&plane->at[frequency_at[f]], first, (lanes){0});
        for (f = 1; f < lines.wide; f++) {
            tile_values *to = &plane->at[frequency_at[f]];
            put_lanes(to, first, lanes_of(to, first) + (line_at(high, f, first) << 8));
        }
    }
}

TARGET SPECIALISED lanes times_root_2(lanes values)
{
    return values + high_signed(values, ROOT_2_PART);
}

TARGET SPECIALISED void inverse_transform(lanes *a)
{
    lanes t = a[2] + a[6];
    lanes e = times_root_2(a[2] - a[6]) - t;
    lanes even[] = {a[0] + a[4] + t, a[0] - a[4] + e, a[0] - a[4] - e, a[0] + a[4] - t};
    lanes p = a[1] + a[7];
    lanes q = a[1] - a[7];
    lanes r = a[5] + a[3];
    lanes s = a[5] - a[3];
    lanes c = q - s - high_signed(q - s, SINE_PART);
    lanes odd[4] = {p + r};
    odd[1] = c + q + high_signed(q, SECANT_PART) - odd[0];
    odd[2] = times_root_2(p - r) - odd[1];
    odd[3] = c + s * 3 - high_signed(s, COSECANT_PART) - odd[2];
    EACH (i, 4) {
        a[i] = even[i] + odd[i];
        a[7 - i] = even[i] - odd[i];
    }
}

/* Only the first `rows` of the column can be other than 0. */
TARGET SPECIALISED void invert_column(sheaf_plane *plane, size_t first, size_t u, size_t rows,
                                      const uint32_t *scale, uint16_t offset)
{
    lanes a[TILE_SIDE] = {{0}};
    EACH (v, rows) {
        size_t at = v * TILE_SIDE + u;
        a[v] = lanes_of(&plane->at[at], first) * (lanes)((lane_pairs){0} + scale[at]);
    }
    a[0] += offset;
    inverse_transform(a);
    EACH (y, TILE_SIDE)
        put_lanes(&plane->at[y * TILE_SIDE + u], first, a[y]);
}

TARGET SPECIALISED void invert_row(lanes *a, const sheaf_plane *plane, size_t first, size_t y,
                                   size_t columns)
{
    EACH (u, TILE_SIDE)
        a[u] = u < columns ? lanes_of(&plane->at[y * TILE_SIDE + u], first) : (lanes){0};
    inverse_transform(a);
}

TARGET static void invert_columns(sheaf *from, size_t number, size_t first, const uint32_t *scale)
{
    size_t live = from->live[number];
    for (size_t u = 0; u * u < live; u++) {
        uint16_t offset = number || u ? 0 : MID_GREY;
        if (live <= SMOOTH_POSITIONS)
            invert_column(&from->planes[number], first, u, TILE_SIDE / 2, scale, offset);
        else
            invert_column(&from->planes[number], first, u, TILE_SIDE, scale, offset);
    }
}

TARGET SPECIALISED void paint_rows(canvas to, const sheaf *from, size_t first)
{
    for (size_t y = 0; y < TILE_SIDE; y++) {
        pixel_row row;
        EACH (c, to.planes) {
            if (from->live[c] <= SMOOTH_POSITIONS)
                invert_row(row.of[c], &from->planes[c], first, y, TILE_SIDE / 2);
            else
                invert_row(row.of[c], &from->planes[c], first, y, TILE_SIDE);
        }
        EACH (x, TILE_SIDE) {
            if (to.planes == 3) {
                lanes luma = row.of[0][x];
                lanes red = row.of[1][x];
                lanes green = row.of[2][x];
                row.of[0][x] = luma - green + red;
                row.of[1][x] = luma + green + green;
                row.of[2][x] = luma - green - red;
            }
            EACH (c, to.planes)
                row.of[c][x] = shifted_right(row.of[c][x], FRACTION_BITS);
        }
        put_row(to, first, y, &row);
    }
}

/* A column that is not live has only zeros, which `restore` wrote to too few rows if it is smooth.
 */
TARGET static void clear_dead_columns(sheaf_plane *plane, size_t live, size_t first)
{
    for (size_t u = TILE_SIDE / 2 - 1; u * u >= live; u--) {
        EACH (y, TILE_SIDE / 2)
            put_lanes(&plane->at[(TILE_SIDE / 2 + y) * TILE_SIDE + u], first, (lanes){0});
    }
}

TARGET static void paint(const canvas *to, sheaf *from, const multipliers *scale)
{
    for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
        for (size_t c = 0; c < to->planes; c++) {
            invert_columns(from, c, first, scale->of[c]);
            clear_dead_columns(&from->planes[c], from->live[c], first);
        }
        WITH_LAYOUT(paint_rows, to, from, first);
    }
}

/* The factors are 65,536 times 1 - cos(pi/4), sin(pi/8), and what two others lack of 1. */
TARGET SPECIALISED void forward_transform(lanes *x)
{
    lanes sums[4];
    lanes gaps[4];
    EACH (i, 4) {
        sums[i] = x[i] + x[7 - i];
        gaps[i] = x[i] - x[7 - i];
    }
    lanes outer = sums[0] - sums[3];
    lanes both = outer + sums[1] - sums[2];
    both -= high_signed(both, 19195);
    x[0] = sums[0] + sums[3] + sums[1] + sums[2];
    x[4] = sums[0] + sums[3] - sums[1] - sums[2];
    x[2] = outer + both;
    x[6] = outer - both;

    lanes near = gaps[0] + gaps[1];
    lanes middle = gaps[1] + gaps[2];
    lanes far = gaps[2] + gaps[3];
    lanes turn = high_signed(far - near, 25080);
    middle -= high_signed(middle, 19195);
    far += turn - high_signed(far, 30068);
    near += turn + high_signed(near, 20091);
    x[1] = gaps[0] + middle + near;
    x[7] = gaps[0] + middle - near;
    x[5] = gaps[0] - middle + far;
    x[3] = gaps[0] - middle - far;
}

/* Rows are transformed at 16 times their values, and columns at twice, which is all that fits. */
TARGET SPECIALISED void analyse_rows(canvas from, sheaf *to, size_t first)
{
    for (size_t y = 0; y < TILE_SIDE; y++) {
        pixel_row row;
        get_row(from, first, y, &row);
        EACH (x, TILE_SIDE) {
            if (from.planes == 1) {
                row.of[0][x] = (row.of[0][x] - 128) << 4;
                continue;
            }
            lanes red = row.of[0][x];
            lanes green = row.of[1][x];
            lanes blue = row.of[2][x];
            lanes rest = high_signed((green + green - red - blue) << 4, 10923);
            row.of[0][x] = ((green - 128) << 4) - rest - rest;
            row.of[1][x] = (red - blue) << 3;
            row.of[2][x] = rest;
        }
        EACH (c, from.planes) {
            forward_transform(row.of[c]);
            EACH (u, TILE_SIDE)
                put_lanes(&to->planes[c].at[y * TILE_SIDE + u], first,
                          shifted_right(row.of[c][u] + 4, 3));
        }
    }
}

TARGET static void analyse(sheaf *to, const canvas *from)
{
    for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
        WITH_LAYOUT(analyse_rows, from, to, first);
        for (size_t column = 0; column < from->planes * TILE_SIDE; column++) {
            tile_values *top = &to->planes[column / TILE_SIDE].at[column % TILE_SIDE];
            lanes x[TILE_SIDE];
            EACH (y, TILE_SIDE)
                x[y] = lanes_of(top + y * TILE_SIDE, first);
            forward_transform(x);
            EACH (v, TILE_SIDE)
                put_lanes(top + v * TILE_SIDE, first, x[v]);
        }
    }
}

/* The distance is unsigned, as it may need all 16 bits. */
TARGET SPECIALISED lanes rounded(lanes values, lanes towards, const rounding *rule)
{
    lanes base = towards * rule->unit;
    lanes distance = greater(values, base) - lesser(values, base);
    lanes steps = high_unsigned(distance + rule->bias, rule->reciprocal) >> rule->shift;
    steps &= any_of_eight((lanes)(distance >= rule->least));
    lanes is_below = (lanes)((signed_lanes)values < (signed_lanes)base);
    return towards + ((steps ^ is_below) - is_below);
}

TARGET static void round_plane(sheaf_plane *to, const sheaf_plane *spectrum, const sheaf_plane *key,
                               const rounding *rules)
{
    for (size_t at = 0; at < POSITIONS; at++) {
        rounding rule = rules[at];
        for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
            lanes values = lanes_of(&spectrum->at[at], first);
            put_lanes(&to->at[at], first,
                      key ? rounded(values, lanes_of(&key->at[at], first), &rule)
                          : rounded(values, (lanes){0}, &rule));
        }
    }
}

/* Roughly, in bits. */
TARGET SPECIALISED lanes cost_of(lanes values)
{
    lanes size = greater(values, -values);
    return lesser(lesser(size + size, size + 1), in_every_lane(8));
}

TARGET static void weigh_tiles(tile_values *savings, const sheaf_choices *choices)
{
    for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
        lanes saved = {0};
        for (size_t c = 0; c < choices->planes; c++) {
            const tile_values *alone = choices->alone->planes[c].at;
            const tile_values *near = choices->near->planes[c].at;
            const tile_values *key = choices->key->planes[c].at;
            /* A tile's level is unlike that of its neighbour by a few steps. */
            saved += in_every_lane(c ? 2 : 5);
            saved -= cost_of(lanes_of(near, first) - lanes_of(key, first));
            for (size_t at = 1; at < POSITIONS; at++)
                saved += cost_of(lanes_of(alone + at, first)) -
                         cost_of(lanes_of(near + at, first) - lanes_of(key + at, first));
        }
        put_lanes(savings, first, greater(saved, (lanes){0}));
    }
}

TARGET static void write_lines(uint8_t *low, uint8_t *high, const sheaf_choices *choices,
                               size_t plane, const tile_values *keyed)
{
    const tile_values *alone = choices->alone->planes[plane].at;
    const tile_values *near = choices->near->planes[plane].at;
    const tile_values *key = choices->key->planes[plane].at;
    for (size_t first = 0; first < SHEAF_TILES; first += LANES) {
        lanes kept = lanes_of(keyed, first);
        for (size_t f = 0; f < POSITIONS; f++) {
            size_t at = frequency_at[f];
            lanes residual = either(kept, lanes_of(near + at, first) - lanes_of(key + at, first),
                                    lanes_of(alone + at, first));
            put_line(low, f, first, shifted_right(residual << 8, 8));
            put_line(high, f, first, shifted_right(residual + 128, 8));
        }
    }
}

#define LOSSY_VECTORS                                                                              \
    {                                                                                              \
        .restore = restore_plane, .paint = paint, .analyse = analyse, .round = round_plane,        \
        .weigh = weigh_tiles, .write_lines = write_lines                                           \
    }
