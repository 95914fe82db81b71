/* Queueing the kernels that expand one batch, in the current context. */
#pragma once

#include "learner/cuda/arguments.h"
#include "learner/cuda/driver.h"
#include "learner/staged.h"

typedef struct kernels {
    cuda_function functions[KERNEL_COUNT];
} kernels;

/* 0 is taken for 1. */
divider make_divider(uint32_t divisor);

/* Launch once for each stacked output and once for the rest. `twin` is `staged` on the device. */
cuda_result launch_outputs(const kernels *code, const uint8_t *staged, cuda_address twin,
                           const staged_output *outputs, uint32_t count, void *const *destinations,
                           cuda_stream stream);
