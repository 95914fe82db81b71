#pragma once

#include "learner/cuda/backend.h"

/*
 * Expand a small known batch on `device`, whose context must be current, and on the CPU.
 * `*fault` is NULL if the two agree.
 */
int gpu_self_check(const gpu *device, const char **fault, pxr_error *error);
