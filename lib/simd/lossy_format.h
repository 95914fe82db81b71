/* The numbers of lossy frames, from docs/internals/formats.md. Every decoder includes this, a GPU's
 * too. */
#pragma once

#define TILE_SIDE 8
#define POSITIONS 64
#define SHEAF_TILES 32
#define BAND_PLANES 12 /* a band's sheaves, times their planes */

/* The position of frequency (v, u). */
#define POSITION_OF(v, u) ((v) > (u) ? (v) * (v) + 2 * (u) + 1 : (u) * (u) + 2 * (v))

/* W of a plane, and A of a frequency, which folds the transform's scale into the multiplier. */
#define PLANE_WEIGHT(plane) (0x598 >> 4 * (plane)&15)
#define AXIS_WEIGHT(k)                                                                             \
    (((k) < 4 ? 0x12D014E01630100ULL : 0x47008B00C90100ULL) >> (k) % 4 * 16 & 511)

/* A multiplier is (step * MULTIPLIER_WEIGHT + 2^24) >> 25, in 64 bits, and at least 1. */
#define MULTIPLIER_WEIGHT(plane, v, u)                                                             \
    (PLANE_WEIGHT(plane) * AXIS_WEIGHT(v) * AXIS_WEIGHT(u) * (16 + (v) + (u)))
#define MULTIPLIER_SHIFT 25

/* The inverse transform gives values with this many bits below the point. */
#define FRACTION_BITS 5
#define MID_GREY 4112 /* 128, and a half to round */

/* Times 65,536: sqrt(2) - 1, 1 - 2 sin(pi/8), sec(pi/8) - 1 and 3 - csc(pi/8). */
#define ROOT_2_PART 27146
#define SINE_PART 15377
#define SECANT_PART 5400
#define COSECANT_PART 25354
