/* Following each stream's chain of blocks through a queue, and cutting it into runs. */
#ifndef PXR_LEARNER_SELECT_CHAINS_H
#define PXR_LEARNER_SELECT_CHAINS_H

#include "learner/select/selection.h"

/* The next run of a chain, as far as it has been written. */
typedef struct next_run {
    cursor first;
    cursor end; /* its last step */
    uint64_t count;
    bool complete;
} next_run;

typedef struct chain {
    cursor position; /* of the last step staged */
    bool ended;      /* kept until its steps are released, so that it is not discovered again */
    bool picked;     /* its next run is in the selection */
    next_run next;
} chain;

typedef struct chain_set {
    pxr_ring *ring;
    uint32_t length; /* of a run that no flush or close cuts short, or 0 for whole episodes */
    bool per_stream; /* pick one run of each chain, rather than the oldest runs */
    uint64_t started;
    uint64_t clears;
    block_list listed;
    ARRAY(chain) all; /* in stream order */
} chain_set;

/* Take in the streams that are new, or start afresh after a clear. */
int chains_discover(chain_set *self, uint32_t clears, pxr_error *error);

/* Give the selection's runs their first step and their count. Returns how many got one. */
size_t chains_pick(chain_set *self, selection *out, bool incomplete_too);

/* The chain of the cursor's stream, or NULL. */
chain *chains_find(const chain_set *self, const cursor *at);

#endif
