/* The one path to an uploaded batch: select, resolve, plan, feed, verify, upload. */
#pragma once

#include "learner/batch/feed.h"
#include "learner/batch/plan.h"

typedef struct pipeline {
    output_list outputs;
    selector *chooser;
    backend *device;
    workers *pool;
    workers *expand_pool; /* only if a prefetch thread has the other */
    feed source;
    plan needs;
    loan offer; /* for the next batch. Only a host loader that does not prefetch has one */
    ARRAY(uint8_t) encoded;
    decoder decoders[PXR_MAX_THREADS];
    ARRAY(uint32_t) unstaged;   /* samples */
    ARRAY(staged_output) slice; /* of each output that has frames */
    ARRAY(void *) slice_targets;
    bool has_frames;
    size_t staging_bytes; /* what every batch's staging is grown to */
    uint64_t raw_bytes;   /* what this one would need if no frame were shared or encoded */

    /* Shared with the user's thread. Relaxed: none of them orders anything. */
    _Atomic double beta;
    _Atomic uint64_t redrawn;
    _Atomic uint64_t scratch_bytes;
    /* Set after releasing steps, so the producer that sees it sees the room they left. */
    atomic_bool awaited;
    atomic_bool stopping; /* ends a wait, once reader_interrupt() follows it */
} pipeline;

/* A failed init must still be freed. */
int pipeline_init(pipeline *self, const pxr_ring *ring, const pxr_read_options *options,
                  pxr_error *error);
void pipeline_free(pipeline *self, bool inherited);

/* Wait for a batch and stage it. `tickets` are those that the user named, if any. */
int pipeline_fill(pipeline *self, batch *into, waiter *wait, const int64_t *tickets, size_t count,
                  pxr_error *error);
