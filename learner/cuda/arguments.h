/* What the host passes to the kernels. Addresses are the device's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum kernel {
    KERNEL_DECODE,
    KERNEL_TILES,
    KERNEL_EXPAND,
    KERNEL_COPY,
    KERNEL_UNPACK,
    KERNEL_LOSSY,
    KERNEL_COUNT
};
#define KERNEL_NAMES "pxr_decode", "pxr_tiles", "pxr_expand", "pxr_copy", "pxr_unpack", "pxr_lossy"

#define BLOCK_THREADS 128
#define VECTOR_BYTES 16
#define COPY_JOBS 32
#define PART_WORDS 512

/* A tile's shared memory holds decoded rows, and then tables of 4 bytes for each value of a byte.
 */
#define TILE_BYTES 16384
#define TILE_TABLES 4
#define BYTE_VALUES 256
#define VALUES_AT TILE_BYTES
#define TILE_MEMORY (VALUES_AT + TILE_TABLES * 4 * BYTE_VALUES)
#define QUAD 4

/* The layout of a frame_descriptor, which launch.c asserts. */
#define DESCRIPTOR_BYTES 16
#define DESCRIPTOR_RANKS 8
#define DESCRIPTOR_SHIFTS 12

/* Division by multiplication (Granlund and Montgomery), as GPUs have no integer divider. */
typedef struct divider {
    uint32_t divisor;
    uint32_t multiplier;
    uint32_t shift;
} divider;

typedef struct frame_list {
    uint64_t staged;
    uint64_t descriptors;
    uint64_t bitmap_bytes; /* of a delta */
} frame_list;

typedef struct decode_arguments {
    frame_list frames;
    uint64_t out;
    uint32_t words; /* in a frame */
    divider parts;  /* of a frame, each of PART_WORDS */
} decode_arguments;

/*
 * An observation has `lead` images. Either each lies in one frame, or each pixel takes `depth`
 * channels from every frame of the stack. A tile then has a layer for each frame.
 */
typedef struct tile_arguments {
    frame_list frames;
    uint64_t pairs; /* 0 not to normalise */
    uint64_t out;
    uint32_t stack;
    uint32_t height;
    uint32_t width;
    uint32_t channels;
    uint32_t row_bytes; /* in a frame */
    uint32_t layers;
    uint32_t layer_bytes;
    uint32_t rows;   /* of the output */
    uint32_t planes; /* the channels if they come first, else 1 */
    uint32_t band_rows;
    uint32_t output_dtype;
    uint32_t convert;
    divider bands; /* in an image */
    divider lead;
    divider images_per_frame;
    divider depth;
    divider pixel; /* its elements in one plane */
    divider quads; /* in a row of one plane */
    divider row_step;
    divider tables;
    divider norm;
} tile_arguments;

typedef struct expand_arguments {
    frame_list frames;
    uint64_t pairs; /* 0 not to normalise */
    uint64_t aligned_out;
    uint32_t skew;     /* elements between aligned_out and the output */
    uint32_t elements; /* in the output; below 2^31 */
    uint32_t lanes;    /* elements in a vector */
    uint32_t run;      /* each aligned run of this many shares one source word and one pair */
    uint32_t source_dtype;
    uint32_t source_size;
    uint32_t output_dtype;
    uint32_t output_size;
    uint32_t convert;
    uint32_t channels_first;
    uint32_t locates; /* elements move, or their channel matters */
    uint32_t height;
    uint32_t width;
    divider observation;
    divider stack;
    divider chunk;
    divider rows; /* of the output */
    divider columns;
    divider channels;
    divider norm;
} expand_arguments;

typedef struct copy_job {
    uint64_t to;
    uint64_t from;
    uint64_t bytes;
} copy_job;

/* One job for each row of the grid. */
typedef struct copy_arguments {
    copy_job jobs[COPY_JOBS];
} copy_arguments;

/* A block decodes one band of a packed or lossy piece, and may read this far past a piece or key.
 */
#define BAND_THREADS 256
#define BAND_SLACK 16

/* The most bytes in the planes of a packed band, once each is padded to 8 values. */
#define BAND_ROOM (33 * 1024)

/* The bits of a plane's mode, which unpacking.c asserts. */
#define ADDS_LEFT 1
#define ADDS_UP 2
#define ADDS_PLANE 4

/* One frame to decode. */
typedef struct band_job {
    uint32_t data; /* these three count words from `staged` */
    uint32_t key;  /* 0 for none. A padded frame for a packed piece, and a piece for a lossy one */
    uint32_t out;
    uint32_t bytes;
    uint32_t bands;
    uint32_t lead;
    uint32_t pixels;
    uint32_t width;
    divider channels;

    uint32_t size; /* packed only */
    uint32_t band_rows;

    uint32_t key_bytes; /* lossy only */
    uint32_t sheaves;
    divider tiles_across;
} band_job;

/* The grid has `bands` blocks for each job. A job with fewer leaves the rest idle. */
typedef struct band_arguments {
    uint64_t staged;
    uint64_t jobs;
    divider bands;
} band_arguments;

typedef union kernel_arguments {
    decode_arguments decode;
    tile_arguments tiles;
    expand_arguments expand;
    copy_arguments copy;
} kernel_arguments;
