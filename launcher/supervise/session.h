/* One run of collectors and a learner around one ring, from the start to the last exit. */
#pragma once

#include "launcher/base/text.h"
#include "launcher/display/monitor.h"
#include "launcher/supervise/fleet.h"
#include "launcher/supervise/learner.h"

#define MAX_FALLBACKS 8

typedef struct session_result {
    int status;
    bool had_ring;
    bool ended_early; /* before `seconds` were measured with every child there */
    long_text name;
    reading origin;     /* the ring before this run wrote to it */
    reading start, end; /* the measured interval */
    reading last;       /* after every child has exited */
    double bytes_per_step;
    slow_worker slow; /* over the measured interval */
    fleet_stats fleet;
    learner_stats learner;
    uint32_t checkpoints; /* saved */
    uint32_t fallback_count;
    long_text fallbacks[MAX_FALLBACKS];
} session_result;

/* Failures are shown, and counted in `result->status`. */
void session_run(const session_plan *plan, session_result *result);
