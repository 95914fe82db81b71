/* Random staged batches, with their results worked out one element at a time from staged.h. */
#pragma once

#include "learner/backend.h"
#include "lib/schema.h"

#define BATCH_OUTPUTS 80

typedef struct test_batch {
    uint64_t random;
    uint8_t *staged;
    size_t staging_bytes;
    uint32_t count;
    bool with_ranks;
    staged_output outputs[BATCH_OUTPUTS];
    uint8_t *expected[BATCH_OUTPUTS];

    /* One buffer holds all outputs, at odd alignments and with guards between them. */
    int32_t device;
    uint8_t *buffer;
    size_t buffer_bytes;
    void *destinations[BATCH_OUTPUTS];
} test_batch;

void batch_init(test_batch *batch, uint64_t seed, const backend *end);

/* With a NULL `content` the observations are random, and some are padding. */
void batch_add_observations(test_batch *batch, expand_shape shape, uint32_t count, int shift,
                            const void *content);
void batch_add_ready(test_batch *batch, size_t bytes);
/* Invented pieces, with each kind of key and delta. The host's decoder is their reference. */
void batch_add_packed(test_batch *batch, frame_planes shape, uint32_t stack, uint32_t count);
void batch_add_random_packed(test_batch *batch);
void batch_add_lossy(test_batch *batch, frame_planes shape, uint32_t stack, uint32_t count);
void batch_add_random_lossy(test_batch *batch);
void batch_add_random(test_batch *batch);
void batch_add_large(test_batch *batch);

/* Give the batch somewhere to go. With `scatter`, outputs are misaligned and some are skipped. */
int batch_allocate(test_batch *batch, int32_t device, bool scatter, pxr_error *error);

/* Acquire, reserve in two steps, fill and upload. */
int batch_stage(const test_batch *batch, backend *end, staging *staged, pxr_error *error);
int batch_expand(const test_batch *batch, backend *end, staging *staged, void *stream,
                 pxr_error *error);

/* 0 if the outputs are right and nothing else was written, 1 after printing how not, or < 0. */
int batch_check(const test_batch *batch, void *stream, pxr_error *error);
void batch_free(test_batch *batch);
