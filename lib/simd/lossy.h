/* The loops of lossy frames, whose terms are those of docs/internals/formats.md. None has any
 * slack. */
#pragma once

#include "lib/simd/lossy_format.h"
#include "lib/simd/simd.h"

/* A plane with no more positions than this has only the lower half of the frequencies. */
#define SMOOTH_POSITIONS 16

/* The tiles of a sheaf lie in the picture in strips of this many, side by side. */
#define STRIP_TILES 8
#define STRIP_WIDTH ((size_t)STRIP_TILES * TILE_SIDE)
#define SHEAF_STRIPS (SHEAF_TILES / STRIP_TILES)

/* A value for each tile of a sheaf, so that a vector never mixes the values of one tile. */
typedef struct tile_values {
    _Alignas(64) uint16_t of[SHEAF_TILES];
} tile_values;

typedef struct sheaf_plane {
    tile_values at[POSITIONS]; /* by v * 8 + u */
} sheaf_plane;

typedef struct sheaf {
    sheaf_plane planes[3];
    uint32_t live[3]; /* the positions from here on are 0, whatever they hold */
} sheaf;

typedef struct strip {
    uint8_t *pixels;
    size_t row_bytes;
    size_t plane_bytes; /* if the channels come first */
} strip;

/* Where the pixels of a sheaf are. */
typedef struct canvas {
    strip strips[SHEAF_STRIPS];
    size_t planes;
    size_t ahead; /* from these pixels to about those of the next sheaf, which `analyse` fetches */
    bool has_spare;      /* strips that are not in the picture itself */
    bool is_interleaved; /* three channels, which come last */
    bool bypass_cache;   /* output may, as all rows are aligned to 64. The fence must follow */
} canvas;

/* One plane's lines of a run. */
typedef struct plane_lines {
    const uint8_t *bytes;
    uint32_t live;
    uint32_t wide;
} plane_lines;

/* By plane, and v * 8 + u. Each is in both halves of its word, which is quicker to broadcast. */
typedef struct multipliers {
    uint32_t of[3][POSITIONS];
} multipliers;

/* How to round one frequency of what `analyse` gives. */
typedef struct rounding {
    uint16_t unit;       /* what a coefficient of 1 stands for */
    uint16_t reciprocal; /* of that, times 2^(16 + shift) */
    uint16_t shift;
    uint16_t bias;  /* added to a magnitude before it is rounded down */
    uint16_t least; /* 8 tiles in a row become 0 unless one has this magnitude */
} rounding;

/* Two ways to store a sheaf, and the key that the second is near to. */
typedef struct sheaf_choices {
    const sheaf *alone;
    const sheaf *near;
    const sheaf *key;
    size_t planes;
} sheaf_choices;

typedef struct lossy_ops {
    /*
     * Make a plane's coefficients from its lines. `keyed` is all ones or 0 for each tile. The first
     * `held` positions of `plane` are the key's on entry. At least the first `wanted` get written.
     */
    void (*restore)(sheaf_plane *plane, plane_lines lines, const tile_values *keyed, size_t held,
                    size_t wanted);
    /* Positions up to SMOOTH_POSITIONS, or all if more are live, must be written. It spoils them.
     */
    void (*paint)(const canvas *to, sheaf *from, const multipliers *scale);

    /* The cosine transform. A coefficient of 1 is 4 times its multiplier. */
    void (*analyse)(sheaf *to, const canvas *from);
    /* To coefficients, with a rule for each frequency. Unless `key` is NULL, round towards it. */
    void (*round)(sheaf_plane *to, const sheaf_plane *spectrum, const sheaf_plane *key,
                  const rounding *rules);
    /* About how many bits each tile saves as a difference from the key, or 0. */
    void (*weigh)(tile_values *savings, const sheaf_choices *choices);
    /* All the low and high lines of a plane. Position 0 of `alone` holds residuals already. */
    void (*write_lines)(uint8_t *low, uint8_t *high, const sheaf_choices *choices, size_t plane,
                        const tile_values *keyed);
} lossy_ops;

extern const lossy_ops lossy_portable;

/* v * 8 + u, by position. */
extern const uint8_t frequency_at[POSITIONS];
