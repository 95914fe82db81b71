/*
 * What a process knows about each GPU. Its primary context, the one that PyTorch and the CUDA
 * runtime use, is retained at first use and its kernels are loaded once. Both stay until exit.
 */
#pragma once

#include "learner/cuda/backend.h"

/* Only `handle` and `context` may be read unless `with_kernels`, which runs the self-check. */
int gpu_get(int32_t device, bool with_kernels, const gpu **out, pxr_error *error);
