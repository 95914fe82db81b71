/* The Expand stage on the CPU. The CUDA back end uses it too, to check and to fall back. */
#pragma once

#include "learner/staged.h"
#include "lib/simd/simd.h"
#include "lib/workers.h"

#include <stdatomic.h>

typedef struct expander {
    workers *pool;
    const simd_ops *simd;
    size_t stream_above; /* batches with more bytes than this are written past the cache */
    uint8_t *scratch;
    size_t scratch_bytes;
    atomic_size_t *host_bytes; /* a total that the scratch is added to */
} expander;

void expander_init(expander *self, workers *pool, atomic_size_t *host_bytes);
void expander_destroy(expander *self);

/* As backend_ops.expand, from the staged bytes into host memory. */
int expander_run(expander *self, const uint8_t *staged, const staged_output *outputs,
                 uint32_t count, void *const *destinations, pxr_error *error);
