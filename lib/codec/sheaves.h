/* A lossy frame a sheaf at a time: where its pixels lie, and reading its coefficients. */
#pragma once

#include "lib/codec/bands.h"
#include "lib/codec/lossy.h"
#include "lib/simd/lossy.h"

#define MOST_LINE_BYTES ((size_t)2 * POSITIONS * SHEAF_TILES) /* of one plane of a sheaf */

typedef struct tiling {
    size_t planes;
    size_t width;
    size_t height;
    bool is_interleaved;
    size_t across; /* tiles */
    size_t sheaves;
    size_t band_sheaves;
    band_table table;
} tiling;

tiling tiling_of(const frame_planes *shape);

/* The bytes that a band starts with for each sheaf. */
static inline size_t sheaf_head_bytes(const tiling *grid, bool is_delta)
{
    return (is_delta ? sizeof(uint32_t) : 0) + 2 * grid->planes;
}

/* For the strips that are not whole in the picture. */
typedef struct spare_strips {
    _Alignas(64) uint8_t pixels[SHEAF_STRIPS][TILE_SIDE * STRIP_WIDTH * 3];
} spare_strips;

/* Where the sheaf's strips are: in the frame, or else among the spare ones. */
canvas sheaf_canvas(const tiling *grid, size_t number, uint8_t *frame, spare_strips *spare);

/* Copy what the spare strips hold of the frame to it, or fill them from it. */
void spare_strips_put(const tiling *grid, size_t number, uint8_t *frame, const canvas *from);
void spare_strips_fill(const tiling *grid, size_t number, const uint8_t *frame, const canvas *to);

/* One piece's current band. */
typedef struct band_reader {
    const uint8_t *heads;
    run_reader run;
    bool needs_key;
    _Alignas(64) uint8_t tables[BAND_PLANES * MOST_LINE_BYTES / 4 + PACKING_SLACK];
} band_reader;

typedef struct sheaf_reader {
    band_reader own;
    band_reader key;
    _Alignas(64) uint8_t lines[2][3 * MOST_LINE_BYTES + RUN_UNIT + PACKING_SLACK];
} sheaf_reader;

/*
 * The coefficients of a sheaf, or false if its band is damaged. Take the sheaves in order. With
 * `whole`, every position is written, and otherwise those that `paint` needs.
 */
bool sheaf_read(const simd_ops *simd, const tiling *grid, const lossy_frame *from, size_t number,
                sheaf_reader *reader, sheaf *out, bool whole);

bool lossy_header_is_valid(const frame_planes *shape, piece_bytes piece);

void multipliers_fill(multipliers *scale, uint16_t step, size_t planes);
