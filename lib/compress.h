/* zstd for single key frames and deltas, with no allocation after the first call. */
#ifndef PXR_LIB_COMPRESS_H
#define PXR_LIB_COMPRESS_H

#include <stdbool.h>
#include <stddef.h>

#define COMPRESS_MIN_LEVEL (-100)
#define COMPRESS_MAX_LEVEL 22

typedef struct compressor compressor;
typedef struct inflater inflater;

/* These return NULL if memory ran out. */
compressor *compressor_create(int level, size_t largest_piece);
inflater *inflater_create(void);
void compressor_free(compressor *context);
void inflater_free(inflater *context);

/* `out` needs `bytes` of room. Returns the length, or 0 if compressing would save nothing. */
size_t compress_piece(compressor *context, void *out, const void *piece, size_t bytes);

/* What untrusted compressed bytes claim to hold, or 0 if that is unknown or above `limit`. */
size_t inflated_bytes(const void *packed, size_t length, size_t limit);

/* True if they held exactly `bytes`. */
bool inflate_piece(inflater *context, void *out, size_t bytes, const void *packed, size_t length);

#endif
