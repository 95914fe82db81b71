/* All is in integers, so that every CPU stores a frame alike. */
#include "lib/codec/sheaves.h"

/*
 * In 64ths of a step. Rounding leans towards 0, or the key, as that saves more bits than the error
 * is worth. A lone 1 costs a byte of the run's mask, so it must be nearer to a whole step.
 */
#define BIAS 26
#define LEAST 57
#define LEVEL_BIAS 30

#define BAND_BYTES (BAND_PLANES * MOST_LINE_BYTES)

typedef struct encoding {
    uint64_t saved;
    rounding rules[3][POSITIONS];
    sheaf alone;
    sheaf near;
    sheaf key;
    spare_strips spare;
    sheaf_reader key_reader;
    sheaf_reader settled_reader;
    _Alignas(64) uint8_t high[POSITIONS * SHEAF_TILES];
    uint8_t lines[BAND_BYTES + PACKING_SLACK];
    _Alignas(64) uint8_t for_runs[]; /* run_room(BAND_BYTES) */
} encoding;

size_t lossy_encoding_bytes(void)
{
    return sizeof(encoding) + run_room(BAND_BYTES);
}

size_t lossy_room(const frame_planes *shape)
{
    tiling grid = tiling_of(shape);
    return band_table_end(grid.table) + grid.planes * shape->pixels + run_room(BAND_BYTES);
}

static void fill_rules(encoding *self, uint16_t step, size_t planes)
{
    multipliers scale;
    multipliers_fill(&scale, step, planes);
    for (size_t c = 0; c < planes; c++) {
        for (size_t at = 0; at < POSITIONS; at++) {
            uint32_t unit = 4 * (scale.of[c][at] & UINT16_MAX);
            uint32_t shift = 31 - (uint32_t)__builtin_clz(unit - 1);
            self->rules[c][at] =
                (rounding){.unit = (uint16_t)unit,
                           .reciprocal = (uint16_t)(((1U << (16 + shift)) + unit - 1) / unit),
                           .shift = (uint16_t)shift,
                           .bias = (uint16_t)((unit * (at ? BIAS : LEVEL_BIAS) + 32) / 64),
                           .least = (uint16_t)(at ? (unit * LEAST + 32) / 64 : 0)};
        }
    }
}

static sheaf_choices find_choices(const simd_ops *simd, const tiling *grid,
                                  const lossy_source *from, size_t number, encoding *self)
{
    sheaf_choices choices = {&self->alone, &self->alone, &self->alone, grid->planes};
    if (from->key.data) {
        sheaf_read(simd, grid, &(lossy_frame){.own = from->key}, number, &self->key_reader,
                   &self->key, true);
        choices.key = &self->key;
    }
    if (from->settled.own.data) {
        sheaf_read(simd, grid, &from->settled, number, &self->settled_reader, &self->alone, true);
        return choices;
    }
    /* It is only read. */
    canvas pixels = sheaf_canvas(grid, number, (uint8_t *)from->frame, &self->spare);
    if (pixels.has_spare)
        spare_strips_fill(grid, number, from->frame, &pixels);
    simd->lossy->analyse(&self->alone, &pixels);
    for (size_t c = 0; c < grid->planes; c++) {
        sheaf_plane *spectrum = &self->alone.planes[c];
        if (from->key.data)
            simd->lossy->round(&self->near.planes[c], spectrum, &self->key.planes[c],
                               self->rules[c]);
        simd->lossy->round(spectrum, spectrum, NULL, self->rules[c]);
    }
    choices.near = from->key.data ? &self->near : &self->alone;
    return choices;
}

/* Each tile that is not keyed is predicted from the last such tile. */
static void difference_levels(tile_values *levels, const tile_values *keyed)
{
    uint16_t before = 0;
    for (size_t i = 0; i < SHEAF_TILES; i++) {
        uint16_t level = levels->of[i];
        levels->of[i] -= before & ~keyed->of[i];
        before = keyed->of[i] ? before : level;
    }
}

/* How many there are without the zeros at the end. */
static size_t lines_used(const uint8_t *lines)
{
    size_t count = POSITIONS;
    for (; count; count--) {
        uint64_t words[SHEAF_TILES / 8];
        memcpy(words, lines + (count - 1) * SHEAF_TILES, sizeof words);
        if (words[0] | words[1] | words[2] | words[3])
            break;
    }
    return count;
}

/* Returns the end of its lines. */
static uint8_t *write_sheaf(const simd_ops *simd, const sheaf_choices *choices, bool is_delta,
                            uint8_t *head, uint8_t *lines, encoding *self)
{
    tile_values keyed = {{0}};
    if (is_delta) {
        simd->lossy->weigh(&keyed, choices);
        uint32_t bits = 0;
        for (size_t i = 0; i < SHEAF_TILES; i++) {
            self->saved += keyed.of[i];
            keyed.of[i] = keyed.of[i] ? UINT16_MAX : 0;
            bits |= (keyed.of[i] & 1U) << i;
        }
        memcpy(head, &bits, sizeof bits);
        head += sizeof bits;
    }
    size_t count = 0;
    for (size_t c = 0; c < choices->planes; c++) {
        uint8_t *low = lines + count * SHEAF_TILES;
        difference_levels(self->alone.planes[c].at, &keyed);
        simd->lossy->write_lines(low, self->high, choices, c, &keyed);
        size_t wide = lines_used(self->high);
        size_t live = max_u64(max_u64(lines_used(low), wide), 1);
        memcpy(low + live * SHEAF_TILES, self->high, wide * SHEAF_TILES);
        *head++ = (uint8_t)live;
        *head++ = (uint8_t)wide;
        count += live + wide;
    }
    if (count % 2)
        memset(lines + count++ * SHEAF_TILES, 0, SHEAF_TILES);
    return lines + count * SHEAF_TILES;
}

static uint8_t *write_band(const simd_ops *simd, const tiling *grid, const lossy_source *from,
                           size_t band, uint8_t *out, encoding *self)
{
    size_t end = min_u64((band + 1) * grid->band_sheaves, grid->sheaves);
    uint8_t *lines = self->lines;
    for (size_t number = band * grid->band_sheaves; number < end; number++) {
        sheaf_choices choices = find_choices(simd, grid, from, number, self);
        lines = write_sheaf(simd, &choices, from->key.data, out, lines, self);
        out += sheaf_head_bytes(grid, from->key.data);
    }
    return run_write(simd, out, self->lines, (size_t)(lines - self->lines), self->for_runs);
}

size_t lossy_encode(const simd_ops *simd, const frame_planes *shape, lossy_source *from,
                    uint8_t *out, uint8_t *work)
{
    encoding *self = (encoding *)work;
    tiling grid = tiling_of(shape);
    lossy_header header = {.step = from->step};
    if (from->settled.own.data)
        memcpy(&header, from->settled.own.data, sizeof header);
    else
        fill_rules(self, header.step, grid.planes);
    memcpy(out, &header, sizeof header);
    self->saved = 0;
    uint8_t *end = out + band_table_end(grid.table);
    for (size_t band = 0; band < grid.table.bands; band++) {
        band_begin(out, grid.table, band, end);
        end = write_band(simd, &grid, from, band, end, self);
        if (round_up((size_t)(end - out), 8) >= grid.planes * shape->pixels)
            return 0;
    }
    from->saved = self->saved;
    memset(end, 0, 8);
    return (size_t)(end - out);
}
