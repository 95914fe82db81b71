/* The children of one session: starting, restarting and stopping them. */
#pragma once

#include "launcher/supervise/plan.h"

typedef struct fleet fleet;

typedef struct fleet_stats {
    uint32_t collectors_left; /* running, or due to be restarted */
    uint32_t running;         /* the learner included */
    uint32_t restarts;
    bool failed; /* the reason has been shown */
    bool learner_exited;
    int learner_status;
} fleet_stats;

/* The fleet keeps `stats` up to date. It and `plan` must outlive the fleet. */
fleet *fleet_create(const session_plan *plan, const char *ring_name, fleet_stats *stats);

/* Start the --learner command, unless it has been started. */
void fleet_start_learner(fleet *self);

/* The ring tells a crash after real work from a crash loop, and either from the run's end. */
void fleet_watch(fleet *self, pxr_ring *ring, uint64_t written_before);

/* Start the collectors that are due, relay output for up to `timeout`, and handle exits. */
void fleet_poll(fleet *self, double timeout);

/* End the children and free the fleet. If a ring has told them, they first get their grace. */
void fleet_stop(fleet *self);
