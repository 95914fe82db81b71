/* A thread that keeps batches staged ahead of the user. */
#ifndef PXR_LEARNER_LOADER_PREFETCHER_H
#define PXR_LEARNER_LOADER_PREFETCHER_H

#include "learner/loader/pipeline.h"

typedef struct prefetcher prefetcher;

/* Borrows the pipeline and the batches until it is freed. */
int prefetcher_start(pipeline *stages, batch *batches, uint32_t count, prefetcher **out,
                     pxr_error *error);
void prefetcher_free(prefetcher *self);

/* Give back the batch taken last, and wait for the next. */
int prefetcher_take(prefetcher *self, int64_t deadline, batch **taken, pxr_error *error);

#endif
