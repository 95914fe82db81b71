/* What the reads of a queue share: each step once, and the oldest run that is known first. */
#pragma once

#include "learner/select/chains.h"
#include "learner/select/selector.h"

typedef struct consumer {
    selector base;
    chain_set chains;
    uint64_t recounts_done;
    bool settled;
    self_wait stuck;
} consumer;

/* There are too few complete runs, and more may come. */
#define TOO_FEW_RUNS 1

/* Select as any selector does, but leave it to the read how to wait for TOO_FEW_RUNS. */
int consumer_select(consumer *self, attempt *now, pxr_error *error);

/* Make a batch of the runs that were found. */
int consumer_walk_runs(consumer *self, attempt *now, pxr_error *error);

bool consumer_init(selector *base);
int consumer_commit(selector *base, receipt *out, attempt *now, pxr_error *error);
void consumer_cleanup(selector *base);
