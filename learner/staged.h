/*
 * A verified batch as it lies in staging: the contract between the stages that put it there
 * and the back ends that expand it.
 */
#pragma once

#include <pixring.h>
#include <stdbool.h>

/* One output frame. Offsets count 8-byte words from the start of staging; 0 means none. */
typedef struct frame_descriptor {
    uint32_t key;    /* a padded frame. None: the observation is padding, and its output is zero */
    uint32_t delta;  /* see lib/codec/delta.h. None: the frame is the key */
    uint32_t ranks;  /* delta_ranks() of the delta, if the back end wants them */
    int16_t shift_y; /* the same in all frames of an observation */
    int16_t shift_x;
} frame_descriptor;

/* As `ranks`, for a back end that decodes it: `key` is a packed_record (lib/codec/piece.h). */
#define KEY_IS_PACKED UINT32_MAX

/*
 * How `stack` frames become one output observation.
 *
 * The observation as written is [lead, height, width, channels]. Its element e lies in frame
 * (e / chunk) % stack, at element e / (chunk * stack) * chunk + e % chunk. So `chunk` is
 * `frame_elements` when frames are stacked along the first axis.
 *
 * The output is [lead, crop_height, crop_width, channels]. Its element (l, y, x, c), ordered
 * (l, c, y, x) if `channels_first`, is the written element (l, clamp(y + shift_y),
 * clamp(x + shift_x), c), so the shifts also say where a crop lies.
 *
 * Without `convert` its bytes are copied. With it,
 * the value becomes float32, is divided by 255 if it was uint8, becomes (v - mean) / std with pair
 * (l * channels + c) % norm_count unless that count is 0, and is rounded to the nearest even
 * `output_dtype`. Each operation is IEEE float32, so that all back ends give the same bits.
 */
typedef struct expand_shape {
    uint32_t stack;
    uint32_t chunk;
    uint32_t frame_elements;
    uint32_t lead;
    uint32_t height;
    uint32_t width;
    uint32_t channels;
    uint32_t norm_count;
    uint8_t source_dtype; /* enum pxr_dtype */
    uint8_t output_dtype; /* with `convert`: float32, float16 or bfloat16 */
    uint8_t convert;
    uint8_t channels_first;
    uint32_t crop_height; /* from 1 to `height` */
    uint32_t crop_width;
} expand_shape;

/* One output of a batch: either `bytes` that are ready to copy, or `count` observations. */
typedef struct staged_output {
    uint64_t offset; /* in bytes, aligned to 16: the ready bytes, or count * stack descriptors */
    uint64_t bytes;  /* of the whole output, once expanded */
    uint64_t count;
    uint64_t norm_offset; /* in bytes: norm_count pairs of float32 mean and std */
    expand_shape shape;   /* stack is 0 for ready bytes */
    bool has_packed;      /* some descriptor may have KEY_IS_PACKED */
} staged_output;

static inline size_t shape_elements(const expand_shape *shape)
{
    return (size_t)shape->stack * shape->frame_elements;
}

static inline size_t shape_output_elements(const expand_shape *shape)
{
    return (size_t)shape->lead * shape->crop_height * shape->crop_width * shape->channels;
}

static inline bool shape_is_cropped(const expand_shape *shape)
{
    return shape->crop_height != shape->height || shape->crop_width != shape->width;
}

static inline size_t shape_output_size(const expand_shape *shape)
{
    return pxr_dtype_size(shape->convert ? shape->output_dtype : shape->source_dtype);
}

/* The same mapping, without the steps that move nothing or that undo each other. */
static inline expand_shape shape_simplified(expand_shape shape)
{
    if (shape.stack == 1)
        shape.chunk = shape.frame_elements;
    /* Frames interleaved as channels, then moved to the front, are frames stacked in front. */
    if (shape.channels_first && shape.lead == 1 && shape.channels == shape.chunk * shape.stack) {
        shape.lead = shape.stack;
        shape.channels = shape.chunk;
        shape.chunk = shape.frame_elements;
    }
    if (shape.channels == 1)
        shape.channels_first = 0;
    if (!shape.convert)
        shape.norm_count = 0;
    return shape;
}
