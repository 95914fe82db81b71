/*
 * The kernel for lossy pieces. A block decodes one band, a plane of a sheaf at a time. Each lane
 * has a tile, and each warp first a column of every tile, and then a row.
 */
#pragma once

#include "learner/cuda/runs.h"
#include "lib/simd/lossy_format.h"

static_assert(SHEAF_TILES == LANES && TILE_SIDE == WARPS, "a thread has one column of one tile");

#define MOST_LINES (BAND_PLANES * 2 * POSITIONS)

/* One plane of one sheaf, in a run. */
typedef struct alignas(8) plane_lines {
    uint32_t keyed;
    uint16_t first;
    uint8_t live;
    uint8_t wide;
} plane_lines;

typedef struct lossy_band {
    run_tables<MOST_LINES * SHEAF_TILES> tables;
    plane_lines planes[BAND_PLANES];
    run opened;
} lossy_band;

enum { OF_KEY, OWN, PIECES };

/* The stored numbers of one piece's lines, in whole groups. After both pieces' comes a 0. */
#define NUMBERS (POSITIONS * SHEAF_TILES + 8)
#define ZERO_NUMBER (PIECES * NUMBERS)

typedef struct alignas(8) line {
    uint32_t mask;
    uint32_t first; /* of its numbers */
} line;

typedef struct lossy_memory {
    lossy_band bands[PIECES];
    line lines[PIECES][TILE_SIDE][TILE_SIDE]; /* by u and v */
    union {
        uint32_t numbers[ZERO_NUMBER / 4 + 1];               /* signed bytes */
        uint16_t columns[TILE_SIDE][TILE_SIDE][SHEAF_TILES]; /* once transformed */
    };
    uint16_t multipliers[3][TILE_SIDE][TILE_SIDE];
    warp_sums sums;
} lossy_memory;

/* ---- Coefficients. Their sums wrap at 16 bits, so what the higher bits hold does not matter ----
 */

/* A lane reads each sheaf's head. Every warp does, and so learns how many lines there are. */
SHARED_INLINE uint32_t read_heads(cursor *from, bool is_delta, uint32_t sheaves, uint32_t planes,
                                  lossy_band *band)
{
    uint32_t sheaf = THREAD % LANES;
    uint32_t keyed_bytes = is_delta ? 4 : 0;
    uint32_t each = keyed_bytes + 2 * planes;
    uint32_t keyed = (uint32_t)peek(*from, sheaf * each) & (is_delta ? ~0U : 0);
    uint64_t stored = peek(*from, sheaf * each + keyed_bytes);
    uint32_t counts[2 * 3];
    uint32_t lines = 0;
#pragma unroll
    for (uint32_t i = 0; i < 2 * 3; i++) {
        counts[i] = i / 2 < planes ? smaller((uint8_t)(stored >> 8 * i), POSITIONS) : 0;
        lines += counts[i];
    }
    lines = sheaf < sheaves ? lines + lines % 2 : 0;
    uint32_t end = warp_sum(lines);
#pragma unroll
    for (uint32_t i = 0, first = end - lines; i < 3; i++) {
        if (THREAD < sheaves && i < planes)
            band->planes[sheaf * planes + i] = {keyed, (uint16_t)first, (uint8_t)counts[2 * i],
                                                (uint8_t)counts[2 * i + 1]};
        first += counts[2 * i] + counts[2 * i + 1];
    }
    from->at += sheaves * each;
    return from_lane(end, LANES - 1);
}

/* Unpack a plane's low or high lines. Half of the block takes each piece. */
SHARED_INLINE void unpack_lines(lossy_memory *memory, uint32_t number, bool is_high, bool with_key)
{
    uint32_t piece = THREAD / (BAND_THREADS / PIECES);
    uint32_t helper = THREAD % (BAND_THREADS / PIECES);
    if (piece == OF_KEY && !with_key)
        return;
    const lossy_band *band = &memory->bands[piece];
    plane_lines plane = band->planes[number];
    uint32_t first = plane.first + (is_high ? plane.live : 0);
    uint32_t count = is_high ? plane.wide : plane.live;
    if (!count)
        return;
    const uint32_t *masks = band->tables.masks + first;
    const uint16_t *ranks = band->tables.ranks + first;
    uint32_t begin = ranks[0] / 8;
    uint32_t end = (ranks[count - 1] + count_ones(masks[count - 1]) + 7) / 8;
    uint32_t origin = piece * NUMBERS - 8 * begin;
    /* The last threads, as the first have groups more often. */
    if (helper >= POSITIONS) {
        uint32_t v = THREAD % TILE_SIDE;
        uint32_t u = THREAD / TILE_SIDE % TILE_SIDE;
        uint32_t position = POSITION_OF(v, u);
        memory->lines[piece][u][v] =
            position < count ? line{masks[position], origin + ranks[position]} : line{0, 0};
    }
    NOT_UNROLLED
    for (uint32_t group = begin + helper; group < end; group += BAND_THREADS / PIECES) {
        uint32_t words[2];
        run_group(band->opened, band->tables.starts, group, words);
        uint32_t *numbers = memory->numbers + (origin + 8 * group) / 4;
#pragma unroll
        for (uint32_t i = 0; i < 2; i++)
            numbers[i] = residuals<1>(add_each<1>(words[i], band->opened.bias * ONES<1>));
    }
}

/* This lane's number in a line. */
SHARED_INLINE uint32_t number_in(const lossy_memory *memory, line it)
{
    uint32_t mine = 1U << THREAD % LANES;
    uint32_t at = it.mask & mine ? it.first + count_ones(it.mask & (mine - 1)) : ZERO_NUMBER;
    return (uint32_t)((const int8_t *)memory->numbers)[at];
}

/* Add a piece's `count` lines: those of row 0 times `top_scale` to `*top`, and the rest to
 * `column`. */
SHARED_INLINE void add_lines(const lossy_memory *memory, uint32_t piece, uint32_t count,
                             uint32_t top_scale, uint32_t *top, uint32_t scale,
                             uint32_t column[TILE_SIDE])
{
    uint32_t u = THREAD / LANES;
    const line *lines = memory->lines[piece][u];
    /* Positions grow down a column from u * u, and many planes end early. */
    if (u * u >= count)
        return;
    *top += top_scale * number_in(memory, lines[0]);
#pragma unroll
    for (uint32_t v = 1; v < TILE_SIDE; v++) {
        if (v == TILE_SIDE / 2 && POSITION_OF(v, u) >= count)
            return;
        column[v] += scale * number_in(memory, lines[v]);
    }
}

/* The coefficients in this warp's column of this lane's tile. */
SHARED_INLINE void read_column(lossy_memory *memory, uint32_t number, uint32_t column[TILE_SIDE])
{
    plane_lines own = memory->bands[OWN].planes[number];
    plane_lines key = own.keyed ? memory->bands[OF_KEY].planes[number] : plane_lines{};
    uint32_t is_keyed = own.keyed >> THREAD % LANES & 1;
    uint32_t top_of_key = 0;
#pragma unroll
    for (uint32_t v = 0; v < TILE_SIDE; v++)
        column[v] = 0;
    NOT_UNROLLED
    for (uint32_t scale = 1; scale <= (own.wide || key.wide ? 256 : 1); scale *= 256) {
        bool is_high = scale > 1;
        __syncthreads();
        unpack_lines(memory, number, is_high, own.keyed);
        __syncthreads();
        add_lines(memory, OWN, is_high ? own.wide : own.live, scale, column, scale, column);
        add_lines(memory, OF_KEY, is_high ? key.wide : key.live, scale, &top_of_key,
                  scale * is_keyed, column);
    }
    if (THREAD < LANES) {
        uint32_t sum = warp_sum(is_keyed ? 0 : column[0]);
        column[0] = is_keyed ? column[0] : sum;
        top_of_key = warp_sum(top_of_key);
    }
    column[0] += top_of_key * is_keyed;
}

/* ---- Pixels ---- */

SHARED_INLINE uint32_t part_of(uint32_t value, int32_t part)
{
    return (uint32_t)((int16_t)value * part >> 16);
}

SHARED_INLINE void inverse_transform(uint32_t a[TILE_SIDE])
{
    uint32_t t = a[2] + a[6];
    uint32_t d = a[2] - a[6];
    uint32_t e = d + part_of(d, ROOT_2_PART) - t;
    uint32_t even[] = {a[0] + a[4] + t, a[0] - a[4] + e, a[0] - a[4] - e, a[0] + a[4] - t};
    uint32_t p = a[1] + a[7];
    uint32_t q = a[1] - a[7];
    uint32_t r = a[5] + a[3];
    uint32_t s = a[5] - a[3];
    uint32_t c = q - s - part_of(q - s, SINE_PART);
    uint32_t odd[4];
    odd[0] = p + r;
    odd[1] = c + q + part_of(q, SECANT_PART) - odd[0];
    odd[2] = p - r + part_of(p - r, ROOT_2_PART) - odd[1];
    odd[3] = c + 3 * s - part_of(s, COSECANT_PART) - odd[2];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        a[i] = even[i] + odd[i];
        a[7 - i] = even[i] - odd[i];
    }
}

SHARED_INLINE void fill_multipliers(lossy_memory *memory, uint32_t step)
{
    uint32_t plane = THREAD / POSITIONS;
    uint32_t v = THREAD / TILE_SIDE % TILE_SIDE;
    uint32_t u = THREAD % TILE_SIDE;
    uint64_t exact = step * MULTIPLIER_WEIGHT(plane, v, u);
    uint32_t nearest = (uint32_t)((exact + (1U << (MULTIPLIER_SHIFT - 1))) >> MULTIPLIER_SHIFT);
    if (plane < 3)
        memory->multipliers[plane][u][v] = (uint16_t)(nearest ? nearest : 1);
}

/* From this warp's column of a tile's coefficients, to its row of the plane's values. */
SHARED_INLINE void transform_tile(lossy_memory *memory, uint32_t plane, uint32_t values[TILE_SIDE])
{
    uint32_t warp = THREAD / LANES;
#pragma unroll
    for (uint32_t v = 0; v < TILE_SIDE; v++)
        values[v] *= memory->multipliers[plane][warp][v];
    values[0] += plane || warp ? 0 : MID_GREY;
    inverse_transform(values);
    __syncthreads();
#pragma unroll
    for (uint32_t y = 0; y < TILE_SIDE; y++)
        memory->columns[y][warp][THREAD % LANES] = (uint16_t)values[y];
    __syncthreads();
#pragma unroll
    for (uint32_t u = 0; u < TILE_SIDE; u++)
        values[u] = memory->columns[warp][u][THREAD % LANES];
    inverse_transform(values);
}

SHARED_INLINE uint32_t level_of(uint32_t value)
{
    int32_t level = (int16_t)value >> FRACTION_BITS;
    return level < 0 ? 0 : smaller((uint32_t)level, 255);
}

/* Store the first `count` of 8 bytes, or all. */
SHARED_INLINE void store_levels(uint64_t address, const uint32_t levels[8], int32_t count)
{
    uint64_t word = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i += 4) {
        const uint32_t *four = levels + i;
        word |= (uint64_t)(four[0] + (four[1] << 8) + (four[2] << 16) + (four[3] << 24)) << 8 * i;
    }
    if (count >= 8 && address % 8 == 0) {
        device_store64(address, word);
        return;
    }
    NOT_UNROLLED
    for (int32_t i = 0; i < count && i < 8; i++, word >>= 8)
        device_store8(address + i, (uint8_t)word);
}

/* This thread's row of a tile. In colour, `earlier` has the first two planes, as halves. */
SHARED_INLINE void paint_row(const band_job *job, uint64_t frame, uint32_t tile,
                             const uint32_t earlier[TILE_SIDE], const uint32_t last[TILE_SIDE])
{
    uint32_t x = TILE_SIDE * divide(&tile, job->tiles_across);
    uint32_t pixel = (TILE_SIDE * tile + THREAD / LANES) * job->width + x;
    if (pixel >= job->pixels)
        return;
    int32_t count = (int32_t)(job->width - x);
    uint32_t levels[3][TILE_SIDE];
    if (job->lead * job->channels.divisor == 1) {
#pragma unroll
        for (uint32_t i = 0; i < TILE_SIDE; i++)
            levels[0][i] = level_of(last[i]);
        store_levels(frame + pixel, levels[0], count);
        return;
    }
#pragma unroll
    for (uint32_t i = 0; i < TILE_SIDE; i++) {
        uint32_t y = earlier[i];
        uint32_t u = earlier[i] >> 16;
        levels[0][i] = level_of(y + u - last[i]);
        levels[1][i] = level_of(y + 2 * last[i]);
        levels[2][i] = level_of(y - u - last[i]);
    }
#pragma unroll
    for (int32_t part = 0; part < 3; part++) {
        uint32_t interleaved[8];
#pragma unroll
        for (int32_t i = 0; i < 8; i++)
            interleaved[i] = levels[(8 * part + i) % 3][(8 * part + i) / 3];
        if (job->lead == 1)
            store_levels(frame + 3 * pixel + 8 * part, interleaved, 3 * count - 8 * part);
        else
            store_levels(frame + pixel + part * job->pixels, levels[part], count);
    }
}

SHARED_INLINE void decode_lossy_band(const band_job *job, uint64_t staged, uint32_t number,
                                     lossy_memory *memory)
{
    uint32_t planes = job->lead * job->channels.divisor;
    uint32_t most = planes == 1 ? BAND_PLANES : BAND_PLANES / 3;
    uint32_t sheaves = smaller(most, job->sheaves - number * most);
    fill_multipliers(memory, (uint16_t)device_load32(staged + 8ULL * job->data));
    NOT_UNROLLED
    for (uint32_t piece = job->key ? OF_KEY : OWN; piece < PIECES; piece++) {
        lossy_band *band = &memory->bands[piece];
        cursor from = band_open(staged + 8ULL * (piece == OWN ? job->data : job->key),
                                piece == OWN ? job->bytes : job->key_bytes, 4, job->bands, number);
        uint32_t lines = read_heads(&from, piece == OWN && job->key, sheaves, planes, band);
        run opened;
        if (!run_open(&from, lines / 2, &band->tables, &memory->sums, &opened))
            return;
        if (THREAD == 0)
            band->opened = opened;
    }
    if (THREAD == 0)
        memory->numbers[ZERO_NUMBER / 4] = 0;
    __syncthreads();

    NOT_UNROLLED
    for (uint32_t sheaf = 0; sheaf < sheaves; sheaf++) {
        uint32_t earlier[TILE_SIDE] = {0};
        uint32_t last[TILE_SIDE];
        NOT_UNROLLED
        for (uint32_t plane = 0;; plane++) {
            read_column(memory, sheaf * planes + plane, last);
            transform_tile(memory, plane, last);
            if (plane + 1 == planes)
                break;
#pragma unroll
            for (uint32_t i = 0; i < TILE_SIDE; i++)
                earlier[i] = permute(earlier[i], last[i], 0x5432);
        }
        paint_row(job, staged + 8ULL * job->out,
                  (number * most + sheaf) * SHEAF_TILES + THREAD % LANES, earlier, last);
    }
}
