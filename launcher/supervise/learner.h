/* The built-in learner: threads that decode batches, and requests for actions, at full speed. */
#pragma once

#include "launcher/supervise/plan.h"

/* Settle --device, and refuse a GPU that cannot be used. */
int learner_settle_device(learner_device *device, pxr_error *error);

typedef struct learner_stats {
    bool finished;
    pxr_error error; /* its code is 0 unless the learner failed */
    uint32_t batch_size;
    uint32_t feed; /* PXR_FEED_AUTO until a loader is open */
    uint64_t samples;
    uint64_t staged_bytes;
    char expand[16];
    char fallback[1024];
    char warning[1024]; /* the part of it that is worth showing */
} learner_stats;

typedef struct learner learner;

/* One that `serves` answers act() instead of drawing batches. */
int learner_start(pxr_ring *ring, const session_plan *plan, bool serves, learner **started,
                  pxr_error *error);
void learner_get_stats(learner *self, learner_stats *stats);

/*
 * After the ring's shutdown: let it drain a queue, so that every step written is counted as
 * delivered. Then give its last stats, and free it.
 */
void learner_finish(learner *self, learner_stats *stats);
