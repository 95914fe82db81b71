/*
 * What a process knows about each GPU. Its primary context, the one that PyTorch and the CUDA
 * runtime use, is retained at first use and its kernels are loaded once. Both stay until exit.
 */
#ifndef PXR_LEARNER_CUDA_DEVICE_H
#define PXR_LEARNER_CUDA_DEVICE_H

#include "learner/backend.h"
#include "learner/cuda/launch.h"
#include "learner/cuda/pinned.h"

typedef struct gpu {
    cuda_context context;
    int handle;
    bool checked;
    pinning pins;
    kernels code;       /* NULL if batches are expanded on the host */
    char fallback[512]; /* each fallback taken and why, or "" */
} gpu;

/* Only `handle` and `context` may be read unless `with_kernels`, which runs the self-check. */
int gpu_get(int32_t device, bool with_kernels, const gpu **out, pxr_error *error);

/* A back end that borrows `device`. */
int gpu_backend_open(const gpu *device, workers *pool, backend **out, pxr_error *error);

/*
 * Wait for all that back ends have expanded on `device`, whose context must be current. Waiting for
 * the whole context would ruin any graph that is being captured in it, whatever the capture mode.
 */
void gpu_await_expansions(const gpu *device);

/* As pxr_device_alloc(), pxr_device_free() and pxr_device_read(). */
int gpu_allocate(const gpu *device, size_t bytes, void **buffer, pxr_error *error);
void gpu_free(const gpu *device, void *buffer);
int gpu_read(const gpu *device, void *host, const void *buffer, size_t bytes, cuda_stream stream,
             pxr_error *error);

/* Expand a small known batch there and on the CPU. `*fault` is NULL if the two agree. */
int gpu_self_check(const gpu *device, const char **fault, pxr_error *error);

#endif
