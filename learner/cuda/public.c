#include "learner/backend.h"
#include "lib/error.h"

#include <stdlib.h>
#include <string.h>

static int no_gpu(pxr_error *error)
{
    return fail(error, -ENODEV, "this build has no CUDA back end. Read on the host instead.");
}

int cuda_backend_open(int32_t device, workers *pool, backend **out, pxr_error *error)
{
    (void)device, (void)pool, (void)out;
    return no_gpu(error);
}

int pxr_probe_device(int32_t device, pxr_device_info *info, pxr_error *error)
{
    (void)device, (void)info;
    return no_gpu(error);
}

int pxr_device_alloc(int32_t device, size_t bytes, void **buffer, pxr_error *error)
{
    if (device != PXR_HOST)
        return no_gpu(error);
    return posix_memalign(buffer, 64, bytes ? bytes : 1) ? fail_no_memory(error, "a buffer") : 0;
}

void pxr_device_free(int32_t device, void *buffer)
{
    if (device == PXR_HOST)
        free(buffer);
}

int pxr_device_read(int32_t device, void *host, const void *buffer, size_t bytes, void *stream,
                    pxr_error *error)
{
    (void)stream;
    if (device != PXR_HOST)
        return no_gpu(error);
    memcpy(host, buffer, bytes);
    return 0;
}
