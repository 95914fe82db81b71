/* Select: which steps go in a batch. It is the only stage that differs from read to read. */
#ifndef PXR_LEARNER_SELECT_H
#define PXR_LEARNER_SELECT_H

#include "learner/feed.h"
#include "shm/log/queue.h"
#include "shm/log/reader.h"
#include "shm/side/limiter.h"
#include "shm/side/mailbox.h"

#include <pthread.h>

typedef struct step {
    cursor at;
    bool last;
} step;

/* One row of a batch: consecutive steps of one stream. With none, it is padding. */
typedef struct run {
    uint32_t count;
    uint64_t attempts; /* draws made for this row */
    double mass;       /* its probability, up to a factor */
    uint64_t source;   /* the selector's own: a chain, a client */
    uint64_t token;    /* of a request */
} run;

typedef struct selection {
    uint64_t random_key; /* of this batch */
    uint32_t stride;     /* steps kept per run */
    ARRAY(run) runs;
    ARRAY(step) steps;
} selection;

int selection_resize(selection *self, size_t runs, uint64_t stride, pxr_error *error);

static inline step *run_steps(const selection *self, size_t row)
{
    return &self->steps.items[row * self->stride];
}

typedef enum run_end { RUN_FULL, RUN_EPISODE_ENDED, RUN_PENDING, RUN_LOST } run_end;

/* Extend a run from steps[0].at to at most `limit` steps, noting which are last in an episode. */
run_end run_walk(const pxr_ring *ring, step *steps, uint32_t limit, bool cross_episodes,
                 uint32_t *count);

/* What a selector is told, and what it answers when it cannot form a batch yet. */
typedef struct occasion {
    writers_state writers;
    uint32_t clears;
    bool awaited; /* the user is waiting for this very batch, and has released all they will */
    const int64_t *index;
    size_t index_count;
    uring *disk_queue; /* of a ring on disk, if its feed has one */

    uint64_t wake_at;      /* the head worth waking for */
    int64_t longest_sleep; /* of a server */
    char waiting_for[256];
} occasion;

__attribute__((format(printf, 3, 4))) int select_later(occasion *now, uint64_t wake_at,
                                                       const char *format, ...);

/* Start fetching the rows of `count` tickets that lie `stride` bytes apart. */
void select_prefetch_rows(const pxr_ring *ring, const occasion *now, const void *tickets,
                          size_t stride, size_t count);

typedef struct selector selector;

struct selector {
    /* -EAGAIN from select_later(), or -ENODATA if the ring is shut down and has nothing to give. */
    int (*select)(selector *self, selection *out, occasion *now, pxr_error *error);
    /* Replace a run that was overwritten. NULL, or -EAGAIN, to start the batch again. */
    int (*redraw)(selector *self, selection *out, size_t row, occasion *now, pxr_error *error);
    /* The selection is staged, and must not be made again. May be NULL. */
    void (*commit)(selector *self, const selection *made);
    /* Free what it holds besides itself. May be NULL. */
    void (*cleanup)(selector *self);

    pxr_ring *ring;
    const pxr_read_options *options;
    uint64_t host_bytes; /* of a sum tree */
};

/* Allocate a selector of `bytes` that starts with `base`. */
void *selector_create(size_t bytes, selector base);
void selector_free(selector *self);

/* These return NULL if memory ran out. `releasing` is held by whoever releases steps. */
selector *sampler_create(pxr_ring *ring, const pxr_read_options *options);
selector *gatherer_create(pxr_ring *ring, const pxr_read_options *options);
selector *consumer_create(pxr_ring *ring, const pxr_read_options *options,
                          pthread_mutex_t *releasing);
selector *server_create(pxr_ring *ring, const pxr_read_options *options);

#endif
