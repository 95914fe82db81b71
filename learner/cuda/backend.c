/*
 * The back end for a GPU. Two events order the life of each staging:
 *
 *   producer   fill the pinned pages, copy and unpack them on the upload stream, record `uploaded`
 *   consumer   make its stream follow `uploaded`, launch the kernels, record `consumed`
 *   producer   wait on the host for both, and fill again
 *
 * Without kernels, the consumer expands on the host and copies the result on its own stream.
 */
#include "learner/cuda/backend.h"

#include "learner/cuda/unpacking.h"
#include "learner/host/expand.h"
#include "learner/host/pages.h"
#include "lib/error.h"
#include "lib/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define OUTPUT_ALIGNMENT 64

typedef struct staging_state {
    LIST_ENTRY(staging_state) link;
    const gpu *device;
    cuda_address twin; /* the staged bytes on the device, and then their unpacked frames */
    size_t twin_bytes;
    cuda_event uploaded;
    cuda_event consumed;
    bool expanded;    /* since the last acquire */
    unsigned waiters; /* for `consumed`, which keep it listed. Under stagings_mutex */
    pinned whole;     /* without kernels: the expanded batch */
} staging_state;

typedef struct cuda_backend {
    backend base;
    const gpu *device;
    cuda_stream uploads;
    size_t unpacking_bytes; /* for each twin that unpacks, so that one's growth serves all */
    expander expander;
} cuda_backend;

static pthread_mutex_t stagings_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t waiter_left = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, staging_state) all_stagings;

static bool has_kernels(const cuda_backend *self)
{
    return self->device->code.functions[0] != NULL;
}

static int pin(cuda_backend *self, size_t capacity, pinned *out, pxr_error *error)
{
    int status = pinned_create(self->device->pins, capacity, out, error);
    if (!status)
        self->base.host_bytes += pages_bytes(out->capacity);
    return status;
}

static void unpin(cuda_backend *self, pinned memory)
{
    if (pinned_free(self->device->pins, memory))
        self->base.host_bytes -= pages_bytes(memory.capacity);
}

static void free_twin(cuda_backend *self, const staging_state *state)
{
    if (state->twin)
        driver.deallocate(state->twin);
    self->base.device_bytes -= state->twin_bytes;
}

/* Its contents are lost. Failure changes nothing. */
static int grow_twin(cuda_backend *self, staging_state *state, size_t bytes, pxr_error *error)
{
    if (bytes <= state->twin_bytes)
        return 0;
    cuda_address twin = 0;
    int status =
        driver_check(driver.allocate(&twin, bytes), "allocate GPU memory for staging", error);
    if (status)
        return status;
    free_twin(self, state);
    self->base.device_bytes += bytes;
    state->twin = twin;
    state->twin_bytes = bytes;
    return 0;
}

static void free_state(cuda_backend *self, staging_state *state)
{
    if (state->uploaded)
        driver.event_destroy(state->uploaded);
    if (state->consumed)
        driver.event_destroy(state->consumed);
    unpin(self, state->whole);
    free_twin(self, state);
}

static int make_event(cuda_event *out, pxr_error *error)
{
    /* Without BLOCKING_SYNC a waiting thread would spin. */
    cuda_event event = NULL;
    cuda_result result =
        driver.event_create(&event, DRIVER_EVENT_BLOCKING_SYNC | DRIVER_EVENT_DISABLE_TIMING);
    *out = result ? NULL : event;
    return driver_check(result, "create a CUDA event", error);
}

static int make_state(cuda_backend *self, staging *staged, pxr_error *error)
{
    staging_state *state = calloc(1, sizeof *state);
    if (!state)
        return fail_no_memory(error, "staging");
    int status = make_event(&state->uploaded, error);
    if (!status)
        status = make_event(&state->consumed, error);
    if (status) {
        free_state(self, state);
        free(state);
        return status;
    }
    state->device = self->device;
    staged->device_state = state;
    pthread_mutex_lock(&stagings_mutex);
    LIST_INSERT_HEAD(&all_stagings, state, link);
    pthread_mutex_unlock(&stagings_mutex);
    return 0;
}

void gpu_await_expansions(const gpu *device)
{
    pthread_mutex_lock(&stagings_mutex);
    for (staging_state *each = LIST_FIRST(&all_stagings); each; each = LIST_NEXT(each, link)) {
        if (each->device != device)
            continue;
        /* Unlocked, so that other loaders open and close however long this stream takes. */
        each->waiters++;
        pthread_mutex_unlock(&stagings_mutex);
        if (driver.event_wait(each->consumed))
            driver.context_wait();
        pthread_mutex_lock(&stagings_mutex);
        each->waiters--;
        pthread_cond_broadcast(&waiter_left);
    }
    pthread_mutex_unlock(&stagings_mutex);
}

/* An event that was never recorded counts as complete. */
static int wait_until_idle(staging_state *state, pxr_error *error)
{
    cuda_result result = driver.event_wait(state->uploaded);
    if (!result)
        result = driver.event_wait(state->consumed);
    if (!result)
        state->expanded = false;
    return driver_check(result, "wait for the GPU", error);
}

/* Work that the event fails to cover must not outlive the call, as nobody would wait for it. */
static cuda_result record(cuda_event event, cuda_stream stream)
{
    cuda_result result = driver.event_record(event, stream);
    if (result)
        driver.stream_wait(stream);
    return result;
}

static int cuda_acquire(backend *base, staging *staged, pxr_error *error)
{
    if (!staged->device_state)
        return 0;
    int status = driver_enter(((cuda_backend *)base)->device->context, error);
    if (status)
        return status;
    status = wait_until_idle(staged->device_state, error);
    driver_leave();
    return status;
}

static int grow(cuda_backend *self, staging *staged, size_t capacity, size_t keep, pxr_error *error)
{
    pinned grown = {0};
    int status = pin(self, capacity, &grown, error);
    if (status)
        return status;
    if (has_kernels(self))
        status = grow_twin(self, staged->device_state, pages_bytes(grown.capacity), error);
    if (status) {
        unpin(self, grown);
        return status;
    }
    if (staged->host)
        memcpy(grown.pages, staged->host, min_u64(keep, staged->capacity));
    unpin(self, (pinned){staged->host, staged->capacity});
    staged->host = grown.pages;
    staged->capacity = grown.capacity;
    return 0;
}

static int cuda_reserve(backend *base, staging *staged, size_t capacity, size_t keep,
                        pxr_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    if (staged->host && capacity <= staged->capacity)
        return 0;
    int status = driver_enter(self->device->context, error);
    if (status)
        return status;
    if (!staged->device_state)
        status = make_state(self, staged, error);
    if (!status)
        status = grow(self, staged, capacity, keep, error);
    driver_leave();
    return status;
}

/* Both memories grow by half more than is needed, so that later batches fit. */
static int prepare_unpacking(cuda_backend *self, staging *staged, size_t bytes,
                             const staged_output *outputs, uint32_t count, unpacking *plan,
                             pxr_error *error)
{
    staging_state *state = staged->device_state;
    *plan = unpacking_measure(staged->host, bytes, outputs, count);
    int status = 0;
    if (plan->sent > staged->capacity)
        status = grow(self, staged, plan->sent + plan->sent / 2, bytes, error);
    if (!status)
        status = unpacking_plan(plan, staged->host, outputs, count, error);
    if (status || plan->end <= state->twin_bytes)
        return status;
    size_t wanted =
        plan->end <= self->unpacking_bytes ? self->unpacking_bytes : plan->end + plan->end / 2;
    status = grow_twin(self, state, wanted, error);
    self->unpacking_bytes = status ? 0 : wanted;
    return status;
}

static int send(const cuda_backend *self, const staging *staged, const unpacking *plan,
                pxr_error *error)
{
    const staging_state *state = staged->device_state;
    cuda_result result = driver.upload(state->twin, staged->host, plan->sent, self->uploads);
    if (!result) {
        result = unpacking_launch(plan, &self->device->code, state->twin, self->uploads);
        cuda_result recorded = record(state->uploaded, self->uploads);
        result = result ? result : recorded;
    }
    return driver_check(result, "upload a batch", error);
}

static int cuda_upload(backend *base, staging *staged, size_t bytes, const staged_output *outputs,
                       uint32_t count, pxr_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    if (!bytes || !has_kernels(self))
        return 0;
    int status = driver_enter(self->device->context, error);
    if (status)
        return status;
    unpacking plan;
    status = prepare_unpacking(self, staged, bytes, outputs, count, &plan, error);
    if (!status)
        status = send(self, staged, &plan, error);
    driver_leave();
    return status;
}

static int expand_with_kernels(const cuda_backend *self, const staging *staged,
                               const staged_output *outputs, uint32_t count,
                               void *const *destinations, cuda_stream stream, pxr_error *error)
{
    const staging_state *state = staged->device_state;
    cuda_result result = driver.stream_follow(stream, state->uploaded, 0);
    /* Recording `consumed` again forgets an earlier expansion, perhaps on another stream. */
    if (!result && state->expanded)
        result = driver.stream_follow(stream, state->consumed, 0);
    if (!result) {
        result = launch_outputs(&self->device->code, staged->host, state->twin, outputs, count,
                                destinations, stream);
        cuda_result recorded = record(state->consumed, stream);
        result = result ? result : recorded;
    }
    return driver_check(result, "expand a batch on the GPU", error);
}

static size_t room_for(const staged_output *output)
{
    return round_up(output->bytes, OUTPUT_ALIGNMENT);
}

static int make_room(cuda_backend *self, pinned *whole, size_t bytes, pxr_error *error)
{
    if (bytes <= whole->capacity)
        return 0;
    /* Batches that vary in size must not pin again for each new record. */
    size_t roomy = whole->capacity + whole->capacity / 2;
    unpin(self, *whole);
    *whole = (pinned){0};
    return pin(self, max_u64(bytes, roomy), whole, error);
}

static int expand_without_kernels(cuda_backend *self, const staging *staged,
                                  const staged_output *outputs, uint32_t count,
                                  void *const *destinations, cuda_stream stream, pxr_error *error)
{
    staging_state *state = staged->device_state;
    size_t bytes = 0;
    for (uint32_t i = 0; i < count; i++)
        bytes += destinations[i] ? room_for(&outputs[i]) : 0;
    int status = state->expanded ? wait_until_idle(state, error) : 0;
    if (!status)
        status = make_room(self, &state->whole, bytes, error);
    if (status)
        return status;

    uint8_t *at = state->whole.pages;
    cuda_result result = 0;
    for (uint32_t i = 0; i < count && !status && !result; i++) {
        if (!destinations[i] || !outputs[i].bytes)
            continue;
        status = expander_run(&self->expander, staged->host, &outputs[i], 1, (void *[]){at}, error);
        if (!status)
            result = driver.upload((uintptr_t)destinations[i], at, outputs[i].bytes, stream);
        at += room_for(&outputs[i]);
    }
    cuda_result recorded = record(state->consumed, stream);
    return status ? status : driver_check(result ? result : recorded, "upload a batch", error);
}

static int cuda_expand(backend *base, staging *staged, const staged_output *outputs, uint32_t count,
                       void *const *destinations, void *stream, pxr_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    if (!staged->host)
        return 0;
    int status = driver_enter(self->device->context, error);
    if (status)
        return status;
    status = driver_refuse_capture(stream, error);
    if (!status) {
        status =
            has_kernels(self)
                ? expand_with_kernels(self, staged, outputs, count, destinations, stream, error)
                : expand_without_kernels(self, staged, outputs, count, destinations, stream, error);
        ((staging_state *)staged->device_state)->expanded = true;
    }
    driver_leave();
    return status;
}

static void cuda_release(backend *base, staging *staged)
{
    cuda_backend *self = (cuda_backend *)base;
    staging_state *state = staged->device_state;
    /* In a forked child, or once the driver has shut down, there is nothing to give back. */
    bool entered = state && driver_enter(self->device->context, NULL) == 0;
    if (entered && wait_until_idle(state, NULL))
        driver.context_wait();
    /* Only once it is idle. A forked child may have inherited the mutex locked. */
    if (state && !driver_inherited()) {
        pthread_mutex_lock(&stagings_mutex);
        while (state->waiters)
            pthread_cond_wait(&waiter_left, &stagings_mutex);
        LIST_REMOVE(state, link);
        pthread_mutex_unlock(&stagings_mutex);
    }
    if (entered) {
        unpin(self, (pinned){staged->host, staged->capacity});
        free_state(self, state);
        driver_leave();
    }
    free(state);
    *staged = (staging){0};
}

static void cuda_close(backend *base)
{
    cuda_backend *self = (cuda_backend *)base;
    if (driver_enter(self->device->context, NULL) == 0) {
        driver.stream_destroy(self->uploads);
        driver_leave();
    }
    expander_destroy(&self->expander);
    free(self);
}

static const backend_ops cuda_ops = {
    .acquire = cuda_acquire,
    .reserve = cuda_reserve,
    .upload = cuda_upload,
    .expand = cuda_expand,
    .release = cuda_release,
    .close = cuda_close,
};

int gpu_backend_open(const gpu *device, workers *pool, backend **out, pxr_error *error)
{
    cuda_backend *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a loader");
    int status = driver_enter(device->context, error);
    if (!status) {
        /* Non-blocking, so that uploads overlap the work on the default stream. */
        status = driver_check(driver.stream_create(&self->uploads, DRIVER_STREAM_NON_BLOCKING),
                              "create a CUDA stream", error);
        driver_leave();
    }
    if (status) {
        free(self);
        return status;
    }
    self->device = device;
    expander_init(&self->expander, pool, &self->base.host_bytes);
    self->base =
        (backend){.ops = &cuda_ops,
                  .expand_name = has_kernels(self) ? "cuda" : self->expander.simd->name,
                  .fallback = *device->fallback ? device->fallback : NULL,
                  .wants_ranks = has_kernels(self),
                  .most_band_bytes = device->code.functions[KERNEL_UNPACK] ? BAND_ROOM : 0};
    *out = &self->base;
    return 0;
}
