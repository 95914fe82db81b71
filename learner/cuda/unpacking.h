/*
 * Planning how a GPU decodes a batch's packed and lossy frames. Each is decoded once, to scratch
 * memory that follows the staged bytes on the device, so the kernels that expand see a plain key.
 */
#pragma once

#include "learner/cuda/launch.h"

/* Packed pieces, then those whose key is packed too, and lossy ones, which need no key's pixels. */
enum { PASS_KEYS, PASS_DELTAS, PASS_LOSSY, PASSES };

/* Offsets are in bytes, from the start of staging. */
typedef struct unpacking {
    struct pass {
        uint64_t jobs;
        uint32_t count;
        uint32_t bands; /* the most of any job */
    } passes[PASSES];
    uint64_t ranks;  /* the next that are free */
    uint64_t sent;   /* the end of what must be uploaded */
    uint64_t frames; /* where the next decoded frame goes */
    uint64_t end;    /* of all that the device needs, if there are any */
} unpacking;

/* Find how far the plan extends staging's `bytes`. The caller then makes room for `sent`. */
unpacking unpacking_measure(const uint8_t *staged, size_t bytes, const staged_output *outputs,
                            uint32_t count);

/* Write the jobs, and point the descriptors at their results. Once for each staged batch. */
int unpacking_plan(unpacking *self, uint8_t *staged, const staged_output *outputs, uint32_t count,
                   pxr_error *error);

cuda_result unpacking_launch(const unpacking *self, const kernels *code, cuda_address twin,
                             cuda_stream stream);
