/* The wrapping that TAG_ZSTD stands for. Nothing is allocated after creation. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct compressor compressor;
typedef struct inflater inflater;

/* These return NULL if memory ran out. A compressor is freed with free(). */
compressor *compressor_create(int level, size_t largest_piece);
inflater *inflater_create(void);
void inflater_free(inflater *context);

/* `out` needs `bytes` of room. Returns the length, or 0 if compressing would save nothing. */
size_t compress_piece(compressor *context, void *out, const void *piece, size_t bytes);

/* What untrusted compressed bytes claim to hold, or 0 if that is unknown or above `limit`. */
size_t inflated_bytes(const void *wrapped, size_t length, size_t limit);

/* True if they held exactly `bytes`. */
bool inflate_piece(inflater *context, void *out, size_t bytes, const void *wrapped, size_t length);
