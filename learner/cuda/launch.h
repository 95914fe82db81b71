/* Queueing the kernels that expand one batch. */
#pragma once

#include "learner/cuda/driver.h"
#include "learner/staged.h"

typedef struct kernels {
    cuda_function expand;
    cuda_function copy;
} kernels;

/* The staged bytes, in both of their places. */
typedef struct uploaded_staging {
    const uint8_t *host;
    cuda_address device;
} uploaded_staging;

/* One launch for each stacked output and one for the rest, in the current context. */
cuda_result launch_outputs(const kernels *code, uploaded_staging staged,
                           const staged_output *outputs, uint32_t count, void *const *destinations,
                           cuda_stream stream);
