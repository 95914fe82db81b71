#include <pixring.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [PXR_BOOL] = {"bool", 1},         [PXR_UINT8] = {"uint8", 1},
    [PXR_INT8] = {"int8", 1},         [PXR_UINT16] = {"uint16", 2},
    [PXR_INT16] = {"int16", 2},       [PXR_UINT32] = {"uint32", 4},
    [PXR_INT32] = {"int32", 4},       [PXR_UINT64] = {"uint64", 8},
    [PXR_INT64] = {"int64", 8},       [PXR_FLOAT16] = {"float16", 2},
    [PXR_FLOAT32] = {"float32", 4},   [PXR_FLOAT64] = {"float64", 8},
    [PXR_BFLOAT16] = {"bfloat16", 2}, [PXR_TEXT] = {"text", 1},
};

size_t pxr_dtype_size(uint32_t dtype)
{
    return dtype <= PXR_TEXT ? dtypes[dtype].size : 0;
}

const char *pxr_dtype_name(uint32_t dtype)
{
    return dtype <= PXR_TEXT ? dtypes[dtype].name : NULL;
}
