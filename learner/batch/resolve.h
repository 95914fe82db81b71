/* Resolve: small fields, returns and masks, written straight into staging. */
#pragma once

#include "learner/batch/batch.h"

/* Write all but the frames of the samples [first, end). Their runs must be verified afterwards. */
void resolve_runs(const selection *chosen, size_t first, size_t end, batch *into);

/* Call once every run is final. */
void resolve_weights(const selection *chosen, double beta, batch *into);
