/* Select: which steps go in a batch. It is the only stage that differs from read to read. */
#pragma once

#include "learner/select/selection.h"
#include "learner/select/state.h"
#include "learner/uring.h"
#include "shm/log/reader.h"
#include "shm/log/scout.h"

#include <pthread.h>

/* One try at forming a batch: what a selector is told, and what it answers if it must wait. */
typedef struct attempt {
    const int64_t *tickets; /* that the user named */
    size_t ticket_count;
    bool awaited;      /* the user is waiting for this very batch, and has released all they will */
    uring *disk_queue; /* of a ring on disk, if its feed has one */
    writers_state writers;
    uint32_t clears;

    /* If set, it is told of runs as they become final, while their rows are in the cache. */
    void (*on_runs)(void *listener, size_t first, size_t end);
    void *listener;
    size_t told; /* runs so far. A selector that starts afresh tells of them again */

    uint64_t wake_at;      /* the head, or a server's count of requests, worth waking for */
    int64_t longest_sleep; /* of a server */
    char waiting_for[256];
} attempt;

typedef struct selector selector;

/* All but `select` may be NULL. */
typedef struct selector_ops {
    size_t bytes;                 /* of its struct, which starts with a selector */
    bool (*init)(selector *self); /* false if memory ran out */
    /* -EAGAIN from select_later(), or -ENODATA if it will never have anything more to give. */
    int (*select)(selector *self, attempt *now, pxr_error *error);
    /* Replace the runs [first, end), which were overwritten. NULL, or -EAGAIN, to start the batch
     * again. */
    int (*redraw)(selector *self, size_t first, size_t end, attempt *now, pxr_error *error);
    /* The selection is staged: move past it. After a failure it will be made again. */
    int (*commit)(selector *self, receipt *out, attempt *now, pxr_error *error);
    void (*cleanup)(selector *self);

    /* A read that can be resumed has all three. See resume.h. */
    bool (*rewind)(selector *self, const ticket_list *trace); /* false if memory ran out */
    void (*save)(selector *self, state_writer *out);
    int (*load)(selector *self, state_reader *in, pxr_error *error); /* to its end, or nothing */
} selector_ops;

struct selector {
    const selector_ops *ops;
    pxr_ring *ring;
    const pxr_read_options *options;
    bool on_disk;
    uint32_t deepest_stack; /* of frames: so many rows before a step may be needed */
    reader seat;
    pthread_mutex_t releasing; /* held by whoever releases steps or counts them */
    writers_state writers;     /* as last surveyed */
    int64_t survey_due;
    uint64_t seed;
    uint64_t batches;
    uint64_t among_digest;
    ticket_list among;           /* sorted, if the selector has asked for it */
    bool keeps_more_ends;        /* than the loader whose state is being loaded */
    _Atomic uint64_t host_bytes; /* of a sum tree, and of lists of tickets. It orders nothing */
    uint32_t clears;             /* as select_note_clears() last saw them */
    uint64_t low_when_cleared;
    selection chosen;

    /* Set by the user's thread, and taken up before a batch is selected. */
    _Atomic double gamma;    /* relaxed: it orders nothing */
    atomic_bool has_n_steps; /* changed only under `setting` */
    pthread_mutex_t setting;
    ARRAY(uint32_t) n_steps;
};

/* A failed open must still be freed. A forked child leaves the seat to its parent. */
int selector_open(const selector_ops *ops, reader_role role, pxr_ring *ring,
                  const pxr_read_options *options, selector **out, pxr_error *error);
void selector_free(selector *self, bool inherited);

/* For the thread that stages. After -EAGAIN it pauses, and makes another attempt. */
int selector_take_up_settings(selector *self, pxr_error *error);
int selector_select(selector *self, attempt *now, pxr_error *error);
int selector_commit(selector *self, receipt *out, attempt *now, pxr_error *error);
int selector_pause(selector *self, const attempt *now, waiter *wait, pxr_error *error);

/* For the user's thread: wait until it may have another batch. */
int selector_admit(selector *self, waiter *wait, pxr_error *error);
int selector_set_n_steps(selector *self, const uint32_t *n_steps, size_t count, pxr_error *error);
void selector_release(selector *self, const cursor_list *releases);
bool selector_was_cleared(const selector *self, const receipt *staged);

/* For the selectors themselves. */
__attribute__((format(printf, 3, 4))) int select_later(attempt *now, uint64_t wake_at,
                                                       const char *format, ...);

/* Fill `among`, and judge runs by it. False if memory ran out. */
bool select_sort_among(selector *self);

/* True if there is a new one. Call it before select_await_min_steps(), at every attempt. */
bool select_note_clears(selector *self, const attempt *now);

/* select_later() for a ring that has too few steps, unless it will never have enough. */
int select_await_min_steps(const selector *self, attempt *now, pxr_error *error);

/* Start finding these steps, and fetching the rows that their runs will need. */
void select_scout(const selector *self, const attempt *now, const uint64_t *tickets, size_t count,
                  scout *out);

/* So many runs' rows and outputs stay in the nearest cache. */
#define RUNS_TOLD_TOGETHER 8

/* The runs before `end` are final, and so is the selection's length. */
static inline void select_tell(attempt *now, size_t end)
{
    if (!now->on_runs || end < now->told + RUNS_TOLD_TOGETHER)
        return;
    now->on_runs(now->listener, now->told, end);
    now->told = end;
}
