#include "learner/cuda/invented.h"

#include "lib/codec/packed.h"
#include "lib/codec/sheaves.h"
#include "lib/random.h"

#include <stdlib.h>

typedef struct inventor {
    uint64_t seed;
    uint64_t draws;
    uint64_t runs;
    uint8_t *piece;
    uint8_t *end;
    uint8_t *run;
    uint8_t *work;
} inventor;

/* For so many runs, each with `count` bytes at most, and a few before it. */
static bool begin(inventor *self, uint64_t seed, size_t runs, size_t count)
{
    size_t room = run_room(count) + 128;
    uint8_t *piece = calloc(runs + 2, room);
    *self = (inventor){.seed = seed, .runs = seed, .piece = piece, .end = piece};
    self->run = piece ? piece + runs * room : NULL;
    self->work = piece ? self->run + room : NULL;
    return piece;
}

static uint32_t below(inventor *self, size_t limit)
{
    return (uint32_t)random_below(random_at(self->seed, self->draws++), limit);
}

static void put(inventor *self, const void *bytes, size_t count)
{
    self->end = (uint8_t *)memcpy(self->end, bytes, count) + count;
}

/* These densities give each number of masks, and a run that stores nothing. */
static void put_run(inventor *self, size_t count, uint32_t most_width)
{
    uint32_t percent = (uint32_t[]){100, 30, 2, 60, 0}[self->runs++ % 5];
    uint32_t least = below(self, most_width) + 1;
    for (size_t i = 0, width = 0; i < count; i++) {
        width = i % 8 ? width : least + below(self, most_width + 1 - least);
        self->run[i] = below(self, 100) < percent ? (uint8_t)below(self, 1U << width) : 0;
    }
    self->end = run_write(&simd_portable, self->end, self->run, count, self->work);
}

static piece_bytes finish(const inventor *self)
{
    return (piece_bytes){self->piece, (size_t)(self->end - self->piece)};
}

piece_bytes invent_packed(const frame_planes *shape, uint64_t seed)
{
    band_table table = packed_bands(shape, shape->band_rows);
    size_t pixels = packed_band_pixels(shape, shape->band_rows);
    inventor self;
    if (!begin(&self, seed, table.bands * packed_planes(shape) * shape->size,
               round_up(pixels, RUN_UNIT)))
        return (piece_bytes){0};
    packed_header header = {.shift = below(&self, packed_values(shape)),
                            .band_rows = (uint16_t)shape->band_rows};
    header.max_error = seed % 2 ? (uint16_t)below(&self, 1U << 8 * shape->size) : 0;
    put(&self, &header, sizeof header);
    self.end = self.piece + band_table_end(table);
    for (size_t band = 0, mode = seed; band < table.bands; band++) {
        band_begin(self.piece, table, band, self.end);
        for (size_t plane = 0; plane < packed_planes(shape); plane++, mode++) {
            *self.end++ = (uint8_t)(mode % (plane ? PACKED_MODES : MODE_PLANE));
            for (size_t byte = 0; byte < shape->size; byte++)
                put_run(&self, round_up(min_u64(pixels, shape->pixels - band * pixels), RUN_UNIT),
                        8);
        }
    }
    return finish(&self);
}

/* Most are mild, as pixels that are clamped would hide a decoder's mistakes. */
piece_bytes invent_lossy(const frame_planes *shape, bool is_delta, uint64_t seed)
{
    tiling grid = tiling_of(shape);
    bool is_wild = seed % 4 == 3;
    inventor self;
    if (!begin(&self, seed, grid.table.bands, BAND_PLANES * MOST_LINE_BYTES))
        return (piece_bytes){0};
    lossy_header header = {.step = (uint16_t)(1 + below(&self, is_wild ? UINT16_MAX : 128))};
    put(&self, &header, sizeof header);
    self.end = self.piece + band_table_end(grid.table);
    for (size_t band = 0, number = 0; band < grid.table.bands; band++) {
        band_begin(self.piece, grid.table, band, self.end);
        size_t lines = 0;
        for (; number < min_u64((band + 1) * grid.band_sheaves, grid.sheaves); number++) {
            uint32_t keyed = (seed + number) % 3 ? below(&self, UINT32_MAX) : 0;
            put(&self, &keyed, is_delta ? sizeof keyed : 0);
            for (size_t plane = 0; plane < grid.planes; plane++) {
                uint32_t live = below(&self, 4) ? 1 + below(&self, POSITIONS) : POSITIONS;
                uint32_t wide = is_wild ? below(&self, live + 1) : 0;
                if (seed % 16 == 15)
                    live = wide = POSITIONS;
                put(&self, (uint8_t[]){(uint8_t)live, (uint8_t)wide}, 2);
                lines += live + wide;
            }
            lines += lines % 2;
        }
        put_run(&self, lines * SHEAF_TILES, is_wild ? 8 : 4);
    }
    return finish(&self);
}
