/* The loops of the packed codec, whose terms are those of docs/internals/formats.md. */
#pragma once

#include "lib/simd/simd.h"

/* Each loop may read and write this many bytes past the end of its arrays, unless it says so. */
#define PACKING_SLACK 64

/* The encoder judges a frame by runs of this many bytes. */
#define SAMPLE_RUN 64

/* A value that is further off than this is just wrong. */
#define FAR_OFF 16

/* The fewest pixels that the loops for three channels take. */
#define RGB_LEAST 64

#define EACH_BYTE 0x0101010101010101ULL

/* What a plane's values are predicted from. */
enum packed_mode { MODE_LEFT = 1, MODE_UP = 2, MODE_PLANE = 4, PACKED_MODES = 8 };

typedef struct plane_view {
    uint8_t *values;         /* `count` of them, of `size` bytes */
    const uint8_t *previous; /* the plane before, for MODE_PLANE */
    size_t count;
    size_t width;
    size_t size;
    unsigned mode;
} plane_view;

/* Residuals are zigzagged, and split into their low bytes and, with a size of 2, high bytes. */
typedef struct residuals {
    uint8_t *bytes[2];
} residuals;

typedef struct byte_tally {
    size_t sum;
    size_t above; /* the limit */
} byte_tally;

/* Between a frame's values and its planes'. */
typedef struct key_rule {
    const uint8_t *key; /* or NULL */
    uint16_t factor;
    bool bypass_cache; /* the output may. Then the level's fence must follow */
} key_rule;

typedef struct packing_ops {
    /*
     * The residuals of values [begin, end), all of whose neighbours in the mode must exist. It has
     * no slack.
     */
    void (*predict)(residuals out, const plane_view *plane, size_t begin, size_t end);
    /* Its inverse, with no slack, for a multiple of 64 values. `begin` is past the width. */
    void (*restore)(const plane_view *plane, residuals in, size_t begin, size_t end);
    /* For a multiple of 64 bytes: the sum of their bit lengths, and 1 for each that is not 0. */
    size_t (*weigh)(const uint8_t *bytes, size_t count);
    byte_tally (*tally)(const uint8_t *bytes, size_t count, uint8_t limit);
    /* The sum of how far the bytes of each SAMPLE_RUN are apart, up to FAR_OFF. It has no slack. */
    size_t (*distance)(const uint8_t *const *a, const uint8_t *const *b, size_t runs);

    /* Count and mark the bytes that are not 0, and copy them less `bias`. `mask` has no slack. */
    size_t (*squeeze)(uint8_t *out, uint8_t *mask, const uint8_t *in, size_t mask_bytes,
                      uint8_t bias);
    /* Its inverse, with no bias. */
    void (*spread)(uint8_t *out, const uint8_t *mask, const uint8_t *in, size_t mask_bytes);

    /* The bit length of the largest of each 8 bytes. */
    void (*measure)(uint8_t *widths, const uint8_t *in, size_t groups);
    /* Each group of 8 bytes becomes as many bytes as its width. Returns their end. */
    uint8_t *(*pack)(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups);
    /* Its inverse, plus `bias`, for a multiple of 8 groups. Returns the end of those in `in`. */
    const uint8_t *(*unpack)(uint8_t *out, const uint8_t *in, const uint8_t *widths, size_t groups,
                             uint8_t bias);

    /* (in - key) * factor, and in * factor + key. Neither has any slack, or works in place. */
    void (*subtract)(uint8_t *out, const uint8_t *in, size_t bytes, size_t size,
                     const key_rule *rule);
    void (*add)(uint8_t *out, const uint8_t *in, size_t bytes, size_t size, const key_rule *rule);

    /* The same, to and from three planes that are `stride` apart. NULL if that saves no time. */
    void (*subtract_rgb)(uint8_t *planes, size_t stride, const uint8_t *in, size_t pixels,
                         const key_rule *rule);
    void (*add_rgb)(uint8_t *out, const uint8_t *planes, size_t stride, size_t pixels,
                    const key_rule *rule);
} packing_ops;

extern const packing_ops packing_portable;

void predict_near_start(const packing_ops *ops, residuals out, const plane_view *plane,
                        size_t begin, size_t end);

/* As `predict`, anywhere in the plane. Neighbours from before it count as 0. */
static inline void predict_plane(const packing_ops *ops, residuals out, const plane_view *plane,
                                 size_t begin, size_t end)
{
    if (begin > plane->width)
        ops->predict(out, plane, begin, end);
    else
        predict_near_start(ops, out, plane, begin, end);
}

/* Of the eight in this word, each at most 8. */
static inline size_t sum_of_widths(uint64_t widths)
{
    return widths * EACH_BYTE >> 56;
}
