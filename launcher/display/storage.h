/* How a ring's images are stored, in words and in JSON. */
#pragma once

#include "launcher/base/text.h"

#include <jansson.h>
#include <pixring.h>

/* For a field that is neither an image nor a stack, `stats` is zero, the text is empty and nothing
 * is added. */
long_text storage_text(const pxr_field *field, const pxr_field_stats *stats);
json_t *with_storage(json_t *object, const pxr_field *field, const pxr_field_stats *stats);

/* The ring's codec, any other encodings in use and the largest loss, as in "auto (packed)". */
long_text encodings_text(pxr_ring *ring, const pxr_ring_stats *stats);

typedef struct image_loss {
    uint32_t max_error;
    uint32_t quality;
} image_loss;

/* Among the fields' own. In a ring's schema, every field has its own. */
image_loss largest_loss(const pxr_schema *schema);

/* The text, and then such as ", quality 90". */
long_text with_loss(long_text text, image_loss loss);

/* null for none. */
json_t *report_quality(uint32_t quality);
