#include "learner.h"

#include "system.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#define DEFAULT_BATCH 256
#define DEFAULT_BATCH_BYTES (64U << 20)
#define ROLLOUT_LENGTH 32
#define WAIT_SECONDS 0.05

struct learner {
    pxr_ring *ring;
    const options *given;
    int32_t device;
    pthread_t thread;
    atomic_bool stop;
    pthread_mutex_t lock;
    learner_report report; /* under `lock` */
};

int learner_find_device(int32_t wanted, learner_device *device, pxr_error *error)
{
    *device = (learner_device){.number = PXR_HOST, .name = "cpu"};
    if (wanted == PXR_HOST)
        return 0;
    int32_t number = wanted == DEVICE_AUTO ? 0 : wanted;
    pxr_device_info info = {.size = sizeof info};
    pxr_error cause;
    int code = pxr_probe_device(number, &info, &cause);
    if (code && wanted != DEVICE_AUTO)
        return set_error(error, code,
                         "--device cuda:%d: %.900s To run without a GPU, give --device cpu.",
                         number, cause.message);
    if (code == 0) {
        device->number = number;
        snprintf(device->name, sizeof device->name, "cuda:%d", number);
        snprintf(device->model, sizeof device->model, "%s", info.name);
    }
    return 0;
}

static uint32_t default_batch_size(const pxr_schema *schema)
{
    uint64_t step_bytes = 0;
    for (uint32_t i = 0; i < pxr_schema_count(schema); i++) {
        pxr_field field = PXR_FIELD_INIT;
        pxr_schema_field(schema, i, &field, NULL);
        step_bytes += field.bytes * (field.role == PXR_OBSERVATION ? 2 : 1);
    }
    uint32_t size = DEFAULT_BATCH;
    while (size > 1 && size * step_bytes > DEFAULT_BATCH_BYTES)
        size /= 2;
    return size;
}

static pxr_read_options choose_read(const learner *self, uint32_t batch_size)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(self->ring, &stats);
    pxr_read_options read = PXR_READ_OPTIONS_INIT;
    read.device = self->device;
    read.feed = self->given->feed;
    read.batch_size = batch_size;
    if (stats.mode == PXR_QUEUE) {
        read.read = PXR_READ_ROLLOUTS;
        read.length = ROLLOUT_LENGTH;
        while (batch_size % read.length)
            read.length /= 2;
        read.batch_size = batch_size / read.length;
    }
    return read;
}

static void publish(learner *self, pxr_loader *loader, uint32_t batch_size, uint64_t samples)
{
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(loader, &stats);
    pthread_mutex_lock(&self->lock);
    learner_report *report = &self->report;
    report->batch_size = batch_size;
    report->feed = stats.feed;
    report->samples = samples;
    report->staged_bytes = stats.staged_bytes;
    snprintf(report->expand, sizeof report->expand, "%s", stats.expand);
    snprintf(report->fallback, sizeof report->fallback, "%s", stats.fallback);
    pthread_mutex_unlock(&self->lock);
}

static int allocate_outputs(const pxr_loader *loader, const pxr_read_options *read, void **buffers,
                            pxr_error *error)
{
    int code = 0;
    for (uint32_t i = 0; i < pxr_loader_output_count(loader) && !code; i++) {
        pxr_output output = {.size = sizeof output};
        code = pxr_loader_output(loader, i, &output, error);
        size_t per_row = output.per_row || !read->length ? 1 : read->length;
        if (!code && output.item_bytes)
            code = pxr_device_alloc(read->device, read->batch_size * per_row * output.item_bytes,
                                    &buffers[i], error);
    }
    return code;
}

static int draw_batches(learner *self, uint32_t batch_size, pxr_error *error)
{
    pxr_read_options read = choose_read(self, batch_size);
    pxr_loader *loader = NULL;
    int code = pxr_loader_open(self->ring, &read, &loader, error);
    if (code)
        return code;
    uint32_t count = pxr_loader_output_count(loader);
    void **buffers = allocated(calloc(count, sizeof *buffers));
    code = allocate_outputs(loader, &read, buffers, error);
    /* Relaxed: the flag guards no data, and pthread_join() orders the rest. */
    for (uint64_t samples = 0; !code && !atomic_load_explicit(&self->stop, memory_order_relaxed);) {
        pxr_batch batch = PXR_BATCH_INIT;
        code = pxr_loader_next(loader, WAIT_SECONDS, &batch, error);
        if (code == 0) {
            code = pxr_loader_expand(loader, buffers, NULL, error);
            samples += batch.steps;
        } else if (code == -ETIMEDOUT) {
            code = 0;
        }
        publish(self, loader, batch_size, samples);
    }
    pxr_loader_close(loader);
    for (uint32_t i = 0; i < count; i++) {
        if (buffers[i])
            pxr_device_free(read.device, buffers[i]);
    }
    free(buffers);
    return code;
}

static void *learn(void *argument)
{
    learner *self = argument;
    uint32_t asked = (uint32_t)self->given->batch_size;
    uint32_t size = asked ? asked : default_batch_size(pxr_ring_schema(self->ring));
    pxr_error error;
    int code = draw_batches(self, size, &error);
    /* A collector's own ring may be too small for the usual batch. */
    while (!asked && size > 1 && (code == -EINVAL || code == -ENOBUFS)) {
        size /= 2;
        code = draw_batches(self, size, &error);
    }
    pthread_mutex_lock(&self->lock);
    self->report.finished = true;
    if (code && code != -ENODATA && code != -ESHUTDOWN)
        self->report.error = error;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

int learner_start(pxr_ring *ring, const options *given, int32_t device, learner **started,
                  pxr_error *error)
{
    learner *self = allocated(malloc(sizeof *self));
    *self = (learner){
        .ring = ring, .given = given, .device = device, .lock = PTHREAD_MUTEX_INITIALIZER};
    int code = start_thread(&self->thread, learn, self, error);
    if (code)
        free(self);
    else
        *started = self;
    return code;
}

void learner_get_report(learner *self, learner_report *report)
{
    pthread_mutex_lock(&self->lock);
    *report = self->report;
    pthread_mutex_unlock(&self->lock);
}

void learner_stop(learner *self, learner_report *report)
{
    atomic_store_explicit(&self->stop, true, memory_order_relaxed);
    pthread_join(self->thread, NULL);
    *report = self->report;
    pthread_mutex_destroy(&self->lock);
    free(self);
}
