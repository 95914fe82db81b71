/* The back end for batches that stay in host memory. */
#include "learner/backend.h"

#include "learner/host/expand.h"
#include "learner/host/pages.h"
#include "lib/error.h"
#include "lib/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct host_backend {
    backend base;
    expander expander;
    pid_t owner;
} host_backend;

static int host_acquire(backend *base, staging *staged, pxr_error *error)
{
    (void)base, (void)staged, (void)error;
    return 0;
}

static void host_release(backend *base, staging *staged)
{
    if (((host_backend *)base)->owner == getpid())
        pages_unmap(staged->host, staged->capacity);
    base->host_bytes -= pages_bytes(staged->capacity);
    *staged = (staging){0};
}

static int host_reserve(backend *base, staging *staged, size_t capacity, size_t keep,
                        pxr_error *error)
{
    if (staged->host && capacity <= staged->capacity)
        return 0;
    staging grown = {.capacity = capacity};
    int status = pages_map(&grown.capacity, &grown.host, error);
    if (status)
        return status;
    if (staged->host)
        memcpy(grown.host, staged->host, min_u64(keep, staged->capacity));
    host_release(base, staged);
    base->host_bytes += pages_bytes(grown.capacity);
    *staged = grown;
    return 0;
}

static int host_upload(backend *base, staging *staged, size_t bytes, const staged_output *outputs,
                       uint32_t count, pxr_error *error)
{
    (void)base, (void)staged, (void)bytes, (void)outputs, (void)count, (void)error;
    return 0;
}

static int host_expand(backend *base, staging *staged, const staged_output *outputs, uint32_t count,
                       void *const *destinations, void *stream, pxr_error *error)
{
    (void)stream;
    host_backend *self = (host_backend *)base;
    return expander_run(&self->expander, staged->host, outputs, count, destinations, error);
}

static void host_close(backend *base)
{
    expander_destroy(&((host_backend *)base)->expander);
    free(base);
}

static const backend_ops host_ops = {
    .acquire = host_acquire,
    .reserve = host_reserve,
    .upload = host_upload,
    .expand = host_expand,
    .release = host_release,
    .close = host_close,
};

int host_backend_open(workers *pool, backend **out, pxr_error *error)
{
    host_backend *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a loader");
    expander_init(&self->expander, pool, &self->base.host_bytes);
    self->owner = getpid();
    self->base = (backend){
        .ops = &host_ops, .most_band_bytes = SIZE_MAX, .expand_name = self->expander.simd->name};
    *out = &self->base;
    return 0;
}
