/* The built-in learner: a thread that draws and decodes batches as fast as it can. */
#ifndef LAUNCHER_LEARNER_H
#define LAUNCHER_LEARNER_H

#include "options.h"

typedef struct learner_device {
    int32_t number; /* or PXR_HOST */
    char name[16];  /* "cpu" or "cuda:0" */
    char model[128];
} learner_device;

/* Settle --device, and refuse a GPU that cannot be used. */
int learner_find_device(int32_t wanted, learner_device *device, pxr_error *error);

typedef struct learner_report {
    bool finished;
    pxr_error error; /* its code is 0 unless the learner failed */
    uint32_t batch_size;
    uint32_t feed; /* PXR_FEED_AUTO until a loader is open */
    uint64_t samples;
    uint64_t staged_bytes;
    char expand[16];
    char fallback[1024];
} learner_report;

typedef struct learner learner;

int learner_start(pxr_ring *ring, const options *given, int32_t device, learner **started,
                  pxr_error *error);
void learner_get_report(learner *self, learner_report *report);

/* Stop it, give its last report, and free it. */
void learner_stop(learner *self, learner_report *report);

#endif
