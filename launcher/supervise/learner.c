#include "launcher/supervise/learner.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/game/collector.h"
#include "launcher/game/game.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define DEFAULT_BATCH 256
#define DEFAULT_BATCH_BYTES (64U << 20)
#define ROLLOUT_LENGTH 32
#define WAIT_SECONDS 0.05

struct learner {
    pxr_ring *ring;
    const session_plan *plan;
    bool serves;
    pthread_t thread;
    _Atomic double deadline; /* guards no data: pthread_join() orders the rest */
    pthread_mutex_t lock;
    learner_stats stats; /* under `lock` */
};

int learner_settle_device(learner_device *device, pxr_error *error)
{
    int32_t wanted = device->number;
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
    read.device = self->plan->device.number;
    read.feed = self->plan->feed;
    read.batch_size = batch_size;
    if (self->serves) {
        read.read = PXR_READ_REQUESTS;
        read.max_wait = 0; /* so some collectors play while others are answered */
    } else if (stats.mode == PXR_QUEUE) {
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
    pxr_loader_stats used = {.size = sizeof used};
    pxr_loader_get_stats(loader, &used);
    pthread_mutex_lock(&self->lock);
    learner_stats *stats = &self->stats;
    stats->batch_size = batch_size;
    stats->feed = used.feed;
    stats->samples = samples;
    stats->staged_bytes = used.staged_bytes;
    snprintf(stats->expand, sizeof stats->expand, "%s", used.expand);
    snprintf(stats->fallback, sizeof stats->fallback, "%s", used.fallback);
    snprintf(stats->warning, sizeof stats->warning, "%s", used.warning);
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

/* Zeros, for each action and extra. */
static void **allocate_actions(const pxr_schema *schema, uint32_t batch_size)
{
    void **values = allocated(calloc(pxr_schema_count(schema), sizeof *values));
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(schema, i, &field, NULL) == 0; i++) {
        if (field.role != PXR_OBSERVATION)
            values[i] = allocated(calloc(batch_size, field.bytes + 1));
    }
    return values;
}

/* Only the game's actions are known to be valid, so all others stay 0. */
static int answer(const learner *self, pxr_loader *loader, const pxr_batch *batch, void **actions,
                  pxr_error *error)
{
    for (uint32_t i = 0; i < batch->rows && !self->plan->command && !self->plan->env; i++)
        ((int64_t *)actions[GAME_ACTION_FIELD])[i] = random() % GAME_ACTIONS;
    return pxr_loader_reply(loader, batch->tokens, batch->rows, (const void *const *)actions,
                            error);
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
    const pxr_schema *schema = pxr_ring_schema(self->ring);
    void **actions = self->serves ? allocate_actions(schema, batch_size) : NULL;
    code = allocate_outputs(loader, &read, buffers, error);
    for (uint64_t samples = 0; !code && now_seconds() < self->deadline && !stop_is_urgent();) {
        pxr_batch batch = PXR_BATCH_INIT;
        code = pxr_loader_next(loader, WAIT_SECONDS, &batch, error);
        if (code == 0) {
            code = pxr_loader_expand(loader, buffers, NULL, error);
            if (code == 0 && actions)
                code = answer(self, loader, &batch, actions, error);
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
    for (uint32_t i = 0; actions && i < pxr_schema_count(schema); i++)
        free(actions[i]);
    free(actions);
    return code;
}

static void *learn(void *argument)
{
    learner *self = argument;
    uint32_t asked = self->serves ? 0 : (uint32_t)self->plan->batch_size;
    uint32_t size = asked ? asked : default_batch_size(pxr_ring_schema(self->ring));
    pxr_error error;
    int code = draw_batches(self, size, &error);
    /* A collector's own ring may be too small for the usual batch. */
    while (!asked && size > 1 && (code == -EINVAL || code == -ENOBUFS)) {
        size /= 2;
        code = draw_batches(self, size, &error);
    }
    pthread_mutex_lock(&self->lock);
    self->stats.finished = true;
    if (code && code != -ENODATA && code != -ESHUTDOWN)
        self->stats.error = error;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

int learner_start(pxr_ring *ring, const session_plan *plan, bool serves, learner **started,
                  pxr_error *error)
{
    learner *self = allocated(malloc(sizeof *self));
    *self = (learner){.ring = ring,
                      .plan = plan,
                      .serves = serves,
                      .deadline = INFINITY,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    int code = start_thread(&self->thread, learn, self, error);
    if (code)
        free(self);
    else
        *started = self;
    return code;
}

void learner_get_stats(learner *self, learner_stats *stats)
{
    pthread_mutex_lock(&self->lock);
    *stats = self->stats;
    pthread_mutex_unlock(&self->lock);
}

void learner_finish(learner *self, learner_stats *stats)
{
    self->deadline = now_seconds() + plan_grace(self->plan, true);
    pthread_join(self->thread, NULL);
    *stats = self->stats;
    pthread_mutex_destroy(&self->lock);
    free(self);
}
