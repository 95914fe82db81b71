/* The children of one run: starting, restarting and stopping them. */
#ifndef LAUNCHER_FLEET_H
#define LAUNCHER_FLEET_H

#include "options.h"

typedef struct fleet fleet;

typedef struct fleet_status {
    uint32_t collectors_left; /* running, or due to be restarted */
    uint32_t running;         /* the learner included */
    uint32_t restarts;
    bool failed; /* the reason has been shown */
    bool learner_exited;
    int learner_status;
} fleet_status;

/* `given` and `ring_name` must outlive the fleet. */
fleet *fleet_create(const options *given, uint32_t workers, const char *ring_name);

/* Call fleet_stop() first. */
void fleet_free(fleet *self);

/* Start the --learner command, unless it has been started. */
void fleet_start_learner(fleet *self);

/* The ring tells a crash after real work from a crash loop, and either from the run's end. */
void fleet_watch(fleet *self, pxr_ring *ring, uint64_t written_before);

/* Start the collectors that are due, relay output for up to `timeout`, and handle exits. */
void fleet_poll(fleet *self, double timeout);

const fleet_status *fleet_get_status(const fleet *self);

/* End the children. If a ring's shutdown has told them, they first get their grace to exit. */
void fleet_stop(fleet *self);

#endif
