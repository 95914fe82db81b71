/*
 * Following each stream's chain of blocks through a queue, and cutting it into runs. With many
 * streams a batch looks only at those that took a step, and sweeps them all now and then.
 */
#pragma once

#include "learner/select/selection.h"

/* A stream, and its next run as far as that has been written. */
typedef struct chain {
    cursor end; /* the run's last step or, while it has none, the place before its first */
    cursor first;
    uint64_t count;
    bool complete;
    bool picked; /* for the selection, and the run after it is not measured yet */
    bool ended;  /* kept until its steps are released, so that it is not discovered again */
} chain;

typedef struct ready_run {
    uint64_t rank; /* the least is picked first */
    chain *of;
} ready_run;

typedef struct pick {
    chain *of;
    chain was;
} pick;

typedef struct chain_set {
    pxr_ring *ring;
    uint32_t length; /* of a run that no flush or close cuts short, or 0 for whole episodes */
    bool per_stream; /* pick one run of each chain, rather than the oldest runs */
    uint64_t started;
    uint64_t clears;
    uint64_t followed;     /* the head when the chains were last brought up to date */
    uint64_t sweep_credit; /* the chains that the batches since the last sweep have paid for */
    block_list listed;
    ARRAY(chain) all;       /* in stream order */
    ARRAY(ready_run) ready; /* a heap */
    ARRAY(pick) picks;      /* the next call takes them back, unless this is emptied */
} chain_set;

/*
 * Give the selection's runs their first step and their count, and say in `picks` how many got one.
 * If that is not all, every chain has just been measured.
 */
int chains_pick(chain_set *self, selection *out, uint32_t clears, bool incomplete_too,
                pxr_error *error);

/* NULL if the stream is not discovered yet. */
chain *chains_find(const chain_set *self, uint64_t stream);
