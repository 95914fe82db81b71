/* --checkpoint: the snapshot that a run resumes from, and saves as it goes and at its end. */
#pragma once

#include "launcher/base/system.h"
#include "launcher/supervise/plan.h"

#include <stdatomic.h>

/* Zero it, and set `plan`. Without --checkpoint, the functions do nothing. */
typedef struct checkpoint {
    const session_plan *plan;
    int lock; /* the open lock file, or 0 */
    long_text lock_path;
    uint32_t saves; /* that were completed */
    double due;     /* 0 until there is something to save */
    bool saving;    /* `thread` has to be joined */
    pthread_t thread;
    pxr_ring *ring;
    pxr_error error;
    long_text notice;            /* of the steps that the last save lost, or "" */
    atomic_bool done, cancelled; /* they guard no data: pthread_join() orders the rest */
} checkpoint;

/*
 * Refuse a file that could not be saved, or that another run uses. If it exists, load it as the
 * ring `name`, unless `*ring` is a kept ring of that name already. That must then go on from it.
 */
int checkpoint_resume(checkpoint *self, const char *name, pxr_ring **ring, pxr_error *error);

/* Start a save if one is due, without waiting for it, and show how the last one went. */
void checkpoint_poll(checkpoint *self, pxr_ring *ring);

/* Save once the children have gone. Only a further Ctrl-C interrupts it. */
int checkpoint_finish(checkpoint *self, pxr_ring *ring, pxr_error *error);

/* Let another run use the file. */
void checkpoint_release(checkpoint *self);
