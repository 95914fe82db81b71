/* Making the wrapping that TAG_ZSTD stands for. Nothing is allocated after creation. */
#pragma once

#include "lib/codec/ops.h"

typedef struct compressor compressor;

/* For free(). NULL if memory ran out. */
compressor *compressor_create(int level, size_t largest_piece);

/* `out` needs `bytes` of room. Returns the length, or 0 if compressing would save nothing. */
size_t compress_piece(compressor *context, void *out, const void *piece, size_t bytes);

/* The piece compressed into `out`, or else as it is, if that would not make it shorter. */
encoded zstd_wrap(encoder *tools, encoded piece, uint8_t *out);
