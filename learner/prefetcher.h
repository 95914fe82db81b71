/* A thread that keeps slots staged ahead of the user. */
#ifndef PXR_LEARNER_PREFETCHER_H
#define PXR_LEARNER_PREFETCHER_H

#include "learner/pipeline.h"

typedef struct prefetcher prefetcher;

/* Borrows the pipeline and the slots until it is freed. */
int prefetcher_start(pipeline *stages, slot *slots, uint32_t count, prefetcher **out,
                     pxr_error *error);
void prefetcher_free(prefetcher *self);

/* Give back the slot taken last, and wait for the next. */
int prefetcher_take(prefetcher *self, int64_t deadline, slot **taken, pxr_error *error);

#endif
