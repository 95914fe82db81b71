/* One run of collectors and a learner around one ring, from the start to the last exit. */
#ifndef LAUNCHER_SESSION_H
#define LAUNCHER_SESSION_H

#include "learner.h"
#include "monitor.h"

#define MAX_FALLBACKS 8

typedef struct session_plan {
    const options *given;
    learner_device device;
    uint32_t workers;
    double seconds; /* of measured time, or 0 for no limit */
    double warm_up; /* at most this long, after start-up, for the ring's first lap */
    bool quiet;     /* no progress */
} session_plan;

typedef struct session_result {
    int status;
    bool had_ring;
    char name[PXR_MAX_NAME + 2];
    reading origin;     /* the ring before this run wrote to it */
    reading start, end; /* the measured interval */
    reading last;       /* after every child has exited */
    double bytes_per_step;
    uint32_t restarts;
    learner_report learner;
    uint32_t fallback_count;
    char fallbacks[MAX_FALLBACKS][1024];
} session_result;

/* Failures are shown, and counted in `result->status`. */
void session_run(const session_plan *plan, session_result *result);

/* "built-in game", the Gymnasium id, or the collector's program. */
const char *session_source(const options *given);

json_t *session_to_json(const session_plan *plan, const session_result *result);

#endif
