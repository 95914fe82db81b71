/* Epochs: shuffled passes without replacement, over the steps that start a whole run. */
#pragma once

#include "learner/select/selector.h"

/* Both need a selector of epochs, for which no thread is staging. */
int epochs_length(selector *base, uint64_t *batches, pxr_error *error);

/* It does nothing while a batch is left to stage. */
int epochs_restart(selector *base, bool *restarted, pxr_error *error);
