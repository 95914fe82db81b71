/* The public functions about devices. */
#include "learner/cuda/device.h"

#include "lib/error.h"

#include <stdlib.h>
#include <string.h>

#define HOST_ALIGNMENT 64

static cuda_result describe(const gpu *device, pxr_device_info *info)
{
    int version = 0;
    int major = 0;
    int minor = 0;
    size_t memory = 0;
    cuda_result result = driver.version(&version);
    if (!result)
        result = driver.device_attribute(&major, DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                         device->handle);
    if (!result)
        result = driver.device_attribute(&minor, DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                         device->handle);
    if (!result)
        result = driver.device_memory(&memory, device->handle);
    if (!result)
        result = driver.device_name(info->name, sizeof info->name - 1, device->handle);
    info->driver_version = (uint32_t)version;
    info->compute_capability = (uint32_t)(10 * major + minor);
    info->memory = memory;
    _Static_assert(sizeof info->fallback == sizeof device->fallback, "copied whole");
    memcpy(info->fallback, device->fallback, sizeof info->fallback);
    return result;
}

int pxr_probe_device(int32_t device, pxr_device_info *info, pxr_error *error)
{
    const gpu *found = NULL;
    pxr_device_info full = {.size = sizeof full};
    int status = gpu_get(device, true, &found, error);
    if (!status)
        status = driver_check(describe(found, &full), "describe the GPU", error);
    if (!status && info)
        *info = full;
    if (status && error)
        error->code = -ENODEV;
    return status ? -ENODEV : 0;
}

/* Make the device's context current, until driver_leave(). */
static int enter(int32_t device, const gpu **found, pxr_error *error)
{
    int status = gpu_get(device, false, found, error);
    return status ? status : driver_enter((*found)->context, error);
}

int pxr_device_alloc(int32_t device, size_t bytes, void **buffer, pxr_error *error)
{
    if (!buffer)
        return fail(error, -EINVAL, "buffer is NULL. Pass the address of a pointer.");
    if (bytes > PXR_MAX_MEMORY)
        return fail(error, -ENOMEM, "cannot allocate a buffer of %s. Ask for less.",
                    SIZE_TEXT(bytes));
    if (device == PXR_HOST) {
        if (posix_memalign(buffer, HOST_ALIGNMENT, bytes ? bytes : 1))
            return fail_no_memory(error, "an output buffer");
        return 0;
    }
    const gpu *found = NULL;
    int status = enter(device, &found, error);
    if (status)
        return status;
    cuda_address address = 0;
    /* The driver refuses an empty allocation. */
    status =
        driver_check(driver.allocate(&address, bytes ? bytes : 1), "allocate GPU memory", error);
    driver_leave();
    if (!status)
        *buffer = (void *)(uintptr_t)address;
    return status;
}

void pxr_device_free(int32_t device, void *buffer)
{
    const gpu *found = NULL;
    if (device == PXR_HOST) {
        free(buffer);
    } else if (buffer && enter(device, &found, NULL) == 0) {
        /* Freeing is not promised to wait for work that still writes there. */
        gpu_await_expansions(found);
        driver.deallocate((uintptr_t)buffer);
        driver_leave();
    }
}

int pxr_device_read(int32_t device, void *host, const void *buffer, size_t bytes, void *stream,
                    pxr_error *error)
{
    if (bytes && (!host || !buffer))
        return fail(error, -EINVAL, "host or buffer is NULL. Pass both, or read 0 bytes.");
    if (device == PXR_HOST) {
        if (bytes)
            memcpy(host, buffer, bytes);
        return 0;
    }
    const gpu *found = NULL;
    int status = enter(device, &found, error);
    if (status)
        return status;
    status = driver_refuse_capture(stream, error);
    if (!status)
        status = driver_read(host, (uintptr_t)buffer, bytes, stream, error);
    driver_leave();
    return status;
}
