/* Where the tiles of a lossy frame lie among its pixels. */
#include "lib/codec/sheaves.h"

static size_t parts(size_t count, size_t each)
{
    return (count + each - 1) / each;
}

tiling tiling_of(const frame_planes *shape)
{
    tiling grid = {.planes = (size_t)shape->lead * shape->channels,
                   .width = shape->width,
                   .height = shape->pixels / shape->width,
                   .is_interleaved = shape->channels > 1,
                   .across = parts(shape->width, TILE_SIDE)};
    grid.sheaves = parts(grid.across * parts(grid.height, TILE_SIDE), SHEAF_TILES);
    grid.band_sheaves = grid.planes == 1 ? BAND_PLANES : BAND_PLANES / 3;
    grid.table = (band_table){sizeof(lossy_header), parts(grid.sheaves, grid.band_sheaves)};
    return grid;
}

static size_t pixel_bytes(const tiling *grid)
{
    return grid->is_interleaved ? 3 : 1;
}

/* A tile's corner. */
typedef struct place {
    size_t x;
    size_t y;
} place;

static place place_of(const tiling *grid, size_t tile)
{
    return (place){(uint32_t)tile % (uint32_t)grid->across * (size_t)TILE_SIDE,
                   (uint32_t)tile / (uint32_t)grid->across * (size_t)TILE_SIDE};
}

static size_t offset_of(const tiling *grid, place at)
{
    return (at.y * grid->width + at.x) * pixel_bytes(grid);
}

static bool strip_is_whole(const tiling *grid, place at)
{
    return at.x + STRIP_WIDTH <= grid->width && at.y + TILE_SIDE <= grid->height;
}

canvas sheaf_canvas(const tiling *grid, size_t number, uint8_t *frame, spare_strips *spare)
{
    canvas on = {.planes = grid->planes,
                 .is_interleaved = grid->is_interleaved,
                 .bypass_cache = ((uintptr_t)frame | grid->width) % 64 == 0};
    place at = place_of(grid, number * SHEAF_TILES);
    on.ahead = offset_of(grid, place_of(grid, (number + 1) * SHEAF_TILES)) - offset_of(grid, at);
    for (size_t i = 0; i < SHEAF_STRIPS; i++, at.x += STRIP_WIDTH) {
        for (; at.x >= grid->across * TILE_SIDE; at.y += TILE_SIDE)
            at.x -= grid->across * TILE_SIDE;
        bool is_whole = strip_is_whole(grid, at);
        on.strips[i] = is_whole
                           ? (strip){frame + offset_of(grid, at), grid->width * pixel_bytes(grid),
                                     grid->width * grid->height}
                           : (strip){spare->pixels[i], STRIP_WIDTH * pixel_bytes(grid),
                                     STRIP_WIDTH * TILE_SIDE};
        on.has_spare |= !is_whole;
    }
    on.bypass_cache &= !on.has_spare;
    return on;
}

/* The tiles of a spare strip that lie side by side in the picture. */
typedef struct stretch {
    size_t offset; /* in the frame */
    uint8_t *spare;
    size_t tiles;
    size_t width; /* both of what lies inside the picture */
    size_t rows;
} stretch;

/* The first from tile `*next` of the sheaf on, which it moves past. False if there is none. */
static bool next_stretch(const tiling *grid, size_t number, const canvas *on, size_t *next,
                         stretch *found)
{
    for (; *next < SHEAF_TILES; *next += STRIP_TILES) {
        place at = place_of(grid, number * SHEAF_TILES + *next);
        size_t within = *next % STRIP_TILES;
        if (!within && strip_is_whole(grid, at))
            continue;
        size_t tiles = min_u64(STRIP_TILES - within, grid->across - at.x / TILE_SIDE);
        *found = (stretch){offset_of(grid, at),
                           on->strips[*next / STRIP_TILES].pixels +
                               within * TILE_SIDE * pixel_bytes(grid),
                           tiles, min_u64(tiles * TILE_SIDE, grid->width - at.x),
                           min_u64(TILE_SIDE, minus_or_zero(grid->height, at.y))};
        *next += tiles;
        return true;
    }
    return false;
}

void spare_strips_put(const tiling *grid, size_t number, uint8_t *frame, const canvas *from)
{
    size_t pixel = pixel_bytes(grid);
    stretch part;
    for (size_t next = 0; next_stretch(grid, number, from, &next, &part) && part.rows;) {
        for (size_t c = 0; c < (grid->is_interleaved ? 1 : grid->planes); c++) {
            for (size_t y = 0; y < part.rows; y++)
                memcpy(frame + part.offset + (c * grid->height + y) * grid->width * pixel,
                       part.spare + (c * TILE_SIDE + y) * STRIP_WIDTH * pixel, part.width * pixel);
        }
    }
}

/* The picture's edge is repeated, which costs few bits. Tiles past its last are grey, and cost
 * none. */
static void fill_row(uint8_t *row, const uint8_t *from, const stretch *part, size_t pixel)
{
    memcpy(row, from, part->width * pixel);
    for (size_t at = part->width * pixel; at < part->tiles * TILE_SIDE * pixel; at++)
        row[at] = row[at - pixel];
}

void spare_strips_fill(const tiling *grid, size_t number, const uint8_t *frame, const canvas *to)
{
    size_t pixel = pixel_bytes(grid);
    stretch part;
    for (size_t next = 0; next_stretch(grid, number, to, &next, &part);) {
        for (size_t c = 0; c < (grid->is_interleaved ? 1 : grid->planes); c++) {
            for (size_t y = 0; y < TILE_SIDE; y++) {
                uint8_t *row = part.spare + (c * TILE_SIDE + y) * STRIP_WIDTH * pixel;
                size_t nearest = c * grid->height + min_u64(y, part.rows - 1);
                if (part.rows)
                    fill_row(row, frame + part.offset + nearest * grid->width * pixel, &part,
                             pixel);
                else
                    memset(row, 128, part.tiles * TILE_SIDE * pixel);
            }
        }
    }
}
