/* The table of codecs, and writing frames with them. Each field has its own codec. */
#pragma once

#include "lib/codec/ops.h"

#define CODEC_CHOICES "delta, raw, zstd, packed or auto"
/* As in PXR_RING_OPTIONS_INIT. */
#define CODEC_DEFAULT PXR_CODEC_AUTO
#define CODEC_DEFAULT_LEVEL 1

#define CODEC_MIN_LEVEL (-100)
#define CODEC_MAX_LEVEL 22

/* By enum pxr_codec, and by a tag that is not plain. NULL if there is none. */
const codec_ops *codec_numbered(uint32_t number);
const codec_ops *codec_tagged(uint32_t tag);

/* Fails unless each field can have its codec and its loss, whether its own or the ring's. */
int codecs_check(const pxr_schema *schema, const pxr_storage *ring, pxr_error *error);

/* From a ring's options or its configuration. */
#define STORAGE_OF(ring)                                                                           \
    (&(pxr_storage){sizeof(pxr_storage), (ring)->codec, (ring)->max_error, (ring)->quality})

/* The codec that the field gets in a new ring. What packed cannot take is left to delta. */
uint32_t codec_settled(const field *of, uint32_t ring_codec);

/* Whether a new ring might come to hold packed frames. */
bool codecs_may_pack(const pxr_schema *schema, uint32_t ring_codec);

/* And whether it would have packed frames of several bands, or lossy ones. */
bool codecs_use_bands(const pxr_schema *schema, uint32_t ring_codec, uint32_t ring_quality);

/* Whether a field of a ring's own schema may hold packed or lossy frames. */
bool field_packs(const field *of);

/* How a frame is stored: as the codec that does no more than that, or lossy. */
enum { ENCODING_RAW = PXR_CODEC_RAW, ENCODING_LOSSY = PXR_CODEC_PACKED + 1, ENCODINGS };
uint32_t frame_encoding(uint32_t key_length, uint32_t delta_length);
const char *encoding_name(uint32_t encoding);

/* For a ring's own schema. False if memory ran out; free it even so. */
bool encoder_init(encoder *self, const pxr_schema *schema, int level);
void encoder_free(encoder *self);

/* Aligned scratch memory that takes no pages until it is used, for free(). NULL if it ran out. */
uint8_t *allocate_work(size_t bytes);

/* Zeroed, aligned and with PIECE_SLACK, for free(). NULL if memory ran out. */
uint8_t *allocate_frames(size_t bytes);
