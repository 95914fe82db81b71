#include "tests/storage/sample.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_STREAMS 8
#define MOST_OUTPUTS 32
#define CHECKED_AT_ONCE 32
#define SPRITE_BYTES 5

pxr_schema *sample_schema(uint32_t side)
{
    const pxr_field fields[SAMPLE_FIELDS] = {
        {.name = "pixels",
         .dtype = PXR_UINT8,
         .rank = 3,
         .shape = {SAMPLE_STACK, side, side},
         .image = PXR_IMAGE_YES,
         .frame_stack = SAMPLE_STACK},
        {.name = "velocity", .dtype = PXR_FLOAT32, .rank = 1, .shape = {2}},
        {.name = "action", .role = PXR_ACTION, .dtype = PXR_INT64},
        {.name = "logp", .role = PXR_EXTRA, .dtype = PXR_FLOAT32}};
    pxr_schema *schema = NULL;
    int status = pxr_schema_create(&schema, NULL);
    for (int i = 0; !status && i < SAMPLE_FIELDS; i++) {
        pxr_field field = fields[i];
        field.size = sizeof field;
        status = pxr_schema_add(schema, &field, NULL);
    }
    if (status || pxr_schema_set_metadata(schema, SAMPLE_METADATA, NULL))
        abort();
    return schema;
}

int sample_create(uint32_t side, const pxr_ring_options *options, pxr_ring **ring, pxr_error *error)
{
    pxr_schema *schema = sample_schema(side);
    int status = pxr_ring_create(schema, options, ring, error);
    pxr_schema_free(schema);
    return status;
}

static uint32_t side_of(const pxr_ring *ring)
{
    pxr_field field = PXR_FIELD_INIT;
    pxr_schema_field(pxr_ring_schema(ring), SAMPLE_PIXELS, &field, NULL);
    return (uint32_t)field.shape[1];
}

static size_t stack_bytes(uint32_t side)
{
    return (size_t)SAMPLE_STACK * side * side;
}

/* What the step at `time` starts from (`after` 0) or leads to (1): a sprite over a plain ground. */
static void observe(int64_t action, uint32_t after, uint32_t side, uint8_t *pixels,
                    float velocity[2])
{
    size_t area = (size_t)side * side;
    uint32_t stream = (uint32_t)(action >> 32);
    uint32_t episode = (uint32_t)action / SAMPLE_EPISODE;
    uint32_t moment = (uint32_t)action % SAMPLE_EPISODE + after;
    for (uint32_t age = 0; age < SAMPLE_STACK; age++) {
        uint8_t *frame = pixels + (SAMPLE_STACK - 1 - age) * area;
        size_t number = (size_t)episode * (SAMPLE_EPISODE + 1) + (moment > age ? moment - age : 0);
        memset(frame, (int)(16 * stream + episode / 2) & 0xff, area);
        for (size_t i = 0; i < SPRITE_BYTES; i++)
            frame[(number * 11 + i * 3) % area] = (uint8_t)(200 + (number >> 4 * i));
    }
    velocity[0] = (float)episode;
    velocity[1] = (float)moment;
}

typedef struct outcome {
    float reward;
    float logp;
    uint8_t terminated;
    uint8_t truncated;
} outcome;

static outcome outcome_of(int64_t action)
{
    uint32_t time = (uint32_t)action;
    bool last = time % SAMPLE_EPISODE == SAMPLE_EPISODE - 1;
    bool odd = time / SAMPLE_EPISODE % 2;
    return (outcome){(float)time / 4, -(float)time / 8, last && !odd, last && odd};
}

float sample_priority(int64_t action)
{
    return (float)((uint32_t)action % 5) + 0.5F;
}

int sample_open(sample_writer *self, pxr_ring *ring, pxr_error *error)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    *self = (sample_writer){.side = side_of(ring), .prioritized = stats.mode == PXR_REPLAY};
    self->pixels = malloc(stack_bytes(self->side));
    return self->pixels ? pxr_writer_open(ring, &self->writer, error) : -ENOMEM;
}

int sample_step(sample_writer *self, pxr_error *error)
{
    int64_t action = pxr_writer_stream(self->writer) << 32 | self->time;
    outcome result = outcome_of(action);
    float velocity[2];
    const void *values[SAMPLE_FIELDS] = {self->pixels, velocity, &action, &result.logp};
    int status = 0;
    if (self->time % SAMPLE_EPISODE == 0) {
        observe(action, 0, self->side, self->pixels, velocity);
        status = pxr_writer_reset(self->writer, values, 0, error);
    }
    observe(action, 1, self->side, self->pixels, velocity);
    pxr_step step = {.size = sizeof step,
                     .reward = result.reward,
                     .values = values,
                     .terminated = result.terminated,
                     .truncated = result.truncated,
                     .has_priority = self->prioritized,
                     .priority = sample_priority(action)};
    if (!status)
        status = pxr_writer_step(self->writer, &step, 0, NULL, error);
    self->time += status == 0;
    return status;
}

void sample_close(sample_writer *self)
{
    pxr_writer_close(self->writer);
    free(self->pixels);
}

int sample_fill(pxr_ring *ring, uint32_t streams, uint64_t steps, pxr_error *error)
{
    sample_writer writers[MOST_STREAMS] = {0};
    int status = streams >= 1 && streams <= MOST_STREAMS ? 0 : -EINVAL;
    for (uint32_t i = 0; !status && i < streams; i++)
        status = sample_open(&writers[i], ring, error);
    for (uint64_t i = 0; !status && i < steps; i++)
        status = sample_step(&writers[i % streams], error);
    for (uint32_t i = 0; i < MOST_STREAMS; i++)
        sample_close(&writers[i]);
    return status;
}

typedef struct expanded {
    pxr_loader *loader;
    void *outputs[MOST_OUTPUTS];
} expanded;

static const void *item(const expanded *batch, uint32_t part, int32_t field, size_t position,
                        size_t bytes)
{
    int output = pxr_loader_find_output(batch->loader, part, field);
    if (output < 0)
        abort();
    return (const uint8_t *)batch->outputs[output] + position * bytes;
}

static bool holds(const expanded *batch, uint32_t part, int32_t field, size_t position,
                  const void *wanted, size_t bytes)
{
    return memcmp(item(batch, part, field, position, bytes), wanted, bytes) == 0;
}

static bool step_is_right(const expanded *batch, size_t at, int64_t action, uint32_t side,
                          uint8_t *pixels)
{
    outcome result = outcome_of(action);
    int64_t stream = action >> 32;
    uint8_t first = (uint32_t)action % SAMPLE_EPISODE == 0;
    for (uint32_t after = 0; after < 2; after++) {
        uint32_t part = after ? PXR_PART_NEXT_OBS : PXR_PART_OBS;
        float velocity[2];
        observe(action, after, side, pixels, velocity);
        if (!holds(batch, part, SAMPLE_PIXELS, at, pixels, stack_bytes(side)) ||
            !holds(batch, part, SAMPLE_VELOCITY, at, velocity, sizeof velocity))
            return false;
    }
    return holds(batch, PXR_PART_EXTRAS, SAMPLE_LOGP, at, &result.logp, sizeof(float)) &&
           holds(batch, PXR_PART_REWARD, -1, at, &result.reward, sizeof(float)) &&
           holds(batch, PXR_PART_TERMINATED, -1, at, &result.terminated, 1) &&
           holds(batch, PXR_PART_TRUNCATED, -1, at, &result.truncated, 1) &&
           holds(batch, PXR_PART_FIRST, -1, at, &first, 1) &&
           holds(batch, PXR_PART_STREAM, -1, at, &stream, sizeof stream);
}

int sample_check_batch(pxr_ring *ring, pxr_loader *loader, const pxr_batch *batch, int64_t *actions,
                       pxr_error *error)
{
    expanded arrays = {.loader = loader};
    size_t places = (size_t)batch->rows * batch->length;
    uint32_t side = side_of(ring);
    uint8_t *pixels = malloc(stack_bytes(side));
    for (uint32_t i = 0; i < pxr_loader_output_count(loader); i++) {
        pxr_output output = {.size = sizeof output};
        pxr_loader_output(loader, i, &output, NULL);
        arrays.outputs[i] = malloc(places * output.item_bytes);
    }
    int steps = pxr_loader_expand(loader, arrays.outputs, NULL, error);
    for (size_t at = 0; steps >= 0 && at < places; at++) {
        int64_t index = *(const int64_t *)item(&arrays, PXR_PART_INDEX, -1, at, sizeof index);
        int64_t action =
            *(const int64_t *)item(&arrays, PXR_PART_ACTION, SAMPLE_ACTION, at, sizeof action);
        if (index < 0)
            continue;
        if (actions)
            actions[steps] = action;
        steps = step_is_right(&arrays, at, action, side, pixels) ? steps + 1 : -EILSEQ;
        if (steps < 0 && error)
            snprintf(error->message, sizeof error->message, "step %" PRId64 " is wrong", index);
    }
    for (int i = 0; i < MOST_OUTPUTS; i++)
        free(arrays.outputs[i]);
    free(pixels);
    return steps;
}

static int stage(pxr_loader *loader, const pxr_ring_stats *stats, uint64_t done, pxr_batch *batch,
                 pxr_error *error)
{
    if (stats->mode == PXR_QUEUE)
        return pxr_loader_next(loader, 0, batch, error);
    int64_t index[CHECKED_AT_ONCE];
    size_t count = 0;
    for (; count < CHECKED_AT_ONCE && done + count < stats->steps; count++)
        index[count] = (int64_t)(stats->written - stats->steps + done + count);
    return count ? pxr_loader_gather(loader, index, count, batch, error) : -ENODATA;
}

int64_t sample_check_all(pxr_ring *ring, uint32_t feed, int64_t *actions, pxr_error *error)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.read = PXR_READ_GATHER;
    options.feed = feed;
    options.parts = SAMPLE_PARTS;
    if (stats.mode == PXR_QUEUE) {
        options.read = PXR_READ_ROLLOUTS;
        options.batch_size = 1;
        options.length = 4;
        pxr_ring_shutdown(ring);
    }
    pxr_loader *loader = NULL;
    pxr_batch batch = PXR_BATCH_INIT;
    int64_t done = 0;
    int status = pxr_loader_open(ring, &options, &loader, error);
    while (status >= 0 && (status = stage(loader, &stats, (uint64_t)done, &batch, error)) == 0) {
        status = sample_check_batch(ring, loader, &batch, actions ? actions + done : NULL, error);
        done += status;
    }
    pxr_loader_close(loader);
    pxr_ring_resume(ring);
    return status == -ENODATA ? done : status;
}
