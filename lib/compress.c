#include "lib/compress.h"

#include <stdint.h>
#include <stdlib.h>

/* For the fixed workspace: zstd's own is resized as inputs change between keys and deltas. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

struct compressor {
    ZSTD_CCtx *zstd;
    int level;
    uint64_t workspace[];
};

compressor *compressor_create(int level)
{
    size_t bytes = ZSTD_estimateCCtxSize(level < 1 ? ZSTD_CLEVEL_DEFAULT : level);
    compressor *context = malloc(sizeof *context + bytes);
    if (!context)
        return NULL;
    context->level = level;
    context->zstd = ZSTD_initStaticCCtx(context->workspace, bytes);
    return context;
}

void compressor_free(compressor *context)
{
    free(context);
}

size_t compress_piece(compressor *context, void *out, const void *piece, size_t bytes)
{
    size_t length = ZSTD_compressCCtx(context->zstd, out, bytes, piece, bytes, context->level);
    return ZSTD_isError(length) || length + 8 > bytes ? 0 : length;
}

inflater *inflater_create(void)
{
    return (inflater *)ZSTD_createDCtx();
}

void inflater_free(inflater *context)
{
    ZSTD_freeDCtx((ZSTD_DCtx *)context);
}

size_t inflated_bytes(const void *packed, size_t length, size_t limit)
{
    unsigned long long bytes = ZSTD_getFrameContentSize(packed, length);
    return bytes <= limit ? (size_t)bytes : 0;
}

bool inflate_piece(inflater *context, void *out, size_t bytes, const void *packed, size_t length)
{
    return ZSTD_decompressDCtx((ZSTD_DCtx *)context, out, bytes, packed, length) == bytes;
}
