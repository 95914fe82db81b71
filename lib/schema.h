/* The fields of a step, and how observations divide into frames. */
#pragma once

#include "lib/util.h"

#include <pixring.h>

/* A field as it was declared. */
typedef struct field_spec {
    char name[PXR_MAX_FIELD_NAME + 1];
    uint32_t role;
    uint32_t dtype;
    uint32_t rank;
    uint32_t image;
    uint32_t stack;
    uint32_t stack_last;
    uint64_t shape[PXR_MAX_RANK];
    bool has_codec; /* always, for the frames of a ring's own schema */
    uint32_t codec;
    uint32_t max_error;
    uint32_t quality;
    uint16_t rounded;  /* with no max_error: the one that steps had before they were loaded */
    bool never_packed; /* the ring's format is older than that codec */
    bool never_banded; /* or than bands */
    bool is_mutable;   /* stored in a column, not in rows */
} field_spec;

/* A row spends this much on naming a frame, so shorter text is stored in the row itself. */
#define MOST_TEXT_IN_ROW 20

static inline bool spec_has_frames(const field_spec *spec)
{
    return spec->image || spec->stack > 1 ||
           (spec->dtype == PXR_TEXT && !spec->is_mutable && spec->shape[0] > MOST_TEXT_IN_ROW);
}

/* A frame is [lead, pixels, channels], and each channel of each lead is a plane. */
typedef struct frame_planes {
    uint32_t lead;
    uint32_t pixels; /* in rows of `width` */
    uint32_t channels;
    uint32_t width;
    uint32_t size;      /* of a value */
    uint32_t band_rows; /* of packed pieces, or 0 for one band */
} frame_planes;

/* The most in a band of a packed frame, so that a GPU's block can hold it. */
#define PACKED_BAND_BYTES (32 * KIB)

/* For a new ring. 0 if the frame is small enough, or its rows so long that bands would cost dear.
 */
uint32_t band_rows_for(const frame_planes *shape);

typedef struct field {
    field_spec spec;
    uint32_t height_axis;
    size_t bytes;
    /* Images, stacks and text are stored as frames. Fields that are stored in rows have 0 here. */
    size_t frame_bytes;
    size_t chunk_bytes;  /* frames alternate in the observation every this many bytes */
    uint32_t colours;    /* of a pixel of a frame that has `planes` */
    frame_planes planes; /* of a uint8 or uint16 image, and otherwise 0 */
} field;

struct pxr_schema {
    ARRAY(field) fields;
    size_t step_bytes;
    size_t mutable_bytes;
    uint32_t reward_field; /* 1 + the number of a mutable reward's, or 0 */
    char *metadata;
};

int schema_add_spec(pxr_schema *schema, const field_spec *spec, pxr_error *error);
/* Free the copy even if this fails. */
int schema_copy(const pxr_schema *schema, pxr_schema **copy, pxr_error *error);
int schema_set_metadata(pxr_schema *schema, const char *text, size_t bytes, pxr_error *error);

static inline uint32_t field_codec(const field *of, uint32_t ring_codec)
{
    return of->spec.has_codec ? of->spec.codec : ring_codec;
}

static inline uint32_t field_max_error(const field *of, uint32_t ring_max_error)
{
    return of->spec.max_error || !of->spec.image ? of->spec.max_error : ring_max_error;
}

static inline bool field_takes_quality(const field *of)
{
    return of->planes.size == 1 && (of->colours == 1 || of->colours == 3);
}

static inline uint32_t field_quality(const field *of, uint32_t ring_quality)
{
    return of->spec.quality || !field_takes_quality(of) ? of->spec.quality : ring_quality;
}

/* How far a value that a ring holds may be from the one that was first written. */
static inline uint32_t field_loss(const field *of)
{
    return of->spec.quality     ? PXR_UNBOUNDED
           : of->spec.max_error ? of->spec.max_error
                                : of->spec.rounded;
}

int field_check_takes_codec(const field_spec *spec, pxr_error *error);

bool schema_has_observation(const pxr_schema *schema);
bool schema_has_text(const pxr_schema *schema);

/* Fails unless values laid out for `wanted` are right for `actual`. */
int schema_check_same(const pxr_schema *actual, const pxr_schema *wanted, const char *ring_name,
                      pxr_error *error);

/* Copy frame `number` out of an observation, and back in. */
void field_take_frame(const field *of, const uint8_t *observation, uint32_t number, uint8_t *frame);
void field_put_frame(const field *of, uint8_t *observation, uint32_t number, const uint8_t *frame);
