/* Where batches are staged and expanded: the host, or a CUDA device. */
#pragma once

#include "learner/staged.h"
#include "lib/workers.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct backend backend;

/*
 * One batch's memory; zeroed means empty. It goes round acquire, any number of reserves, upload,
 * and any number of expands. The first three run on the producer's thread, which may be filling one
 * staging while the consumer's thread expands another.
 */
typedef struct staging {
    uint8_t *host;   /* page-aligned, pinned for a device, not inherited by fork */
    size_t capacity; /* PIECE_SLACK more bytes are readable */
    void *device_state;
} staging;

typedef struct backend_ops {
    /* Wait until the device has finished with it, so that it can be rewritten. */
    int (*acquire)(backend *self, staging *staged, pxr_error *error);
    /* Grow to at least `capacity`, keeping the first `keep` bytes. Failure changes nothing. */
    int (*reserve)(backend *self, staging *staged, size_t capacity, size_t keep, pxr_error *error);
    /*
     * Start sending the first `bytes`, which hold these outputs, to the device. It may grow the
     * staging, and rewrite the descriptors and records of packed frames.
     */
    int (*upload)(backend *self, staging *staged, size_t bytes, const staged_output *outputs,
                  uint32_t count, pxr_error *error);
    /* Write each output whose destination is not NULL. Allocates only on first use or growth. */
    int (*expand)(backend *self, staging *staged, const staged_output *outputs, uint32_t count,
                  void *const *destinations, void *stream, pxr_error *error);
    /* Wait for its device work, and free its memory. */
    void (*release)(backend *self, staging *staged);
    void (*close)(backend *self);
} backend_ops;

struct backend {
    const backend_ops *ops;
    const char *expand_name; /* "cuda", "avx512", "avx2" or "portable" */
    const char *fallback;    /* each fallback that the device takes and why, or NULL */
    bool wants_ranks;
    /*
     * It decodes lossy frames, and packed ones up to this packed_band_bytes(). The others, or all
     * if this is 0, are decoded before they reach it.
     */
    size_t most_band_bytes;
    /* Memory held now, staging included. Atomic only so that any thread may report it. */
    atomic_size_t host_bytes;
    atomic_size_t device_bytes;
};

/* `pool` runs expansion on the host; it is borrowed, and used only inside expand. */
int host_backend_open(workers *pool, backend **out, pxr_error *error);
int cuda_backend_open(int32_t device, workers *pool, backend **out, pxr_error *error);
