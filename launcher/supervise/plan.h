/* What a session is to do, and how its children are told. */
#pragma once

#include "launcher/base/text.h"

#include <pixring.h>
#include <stdbool.h>

#define DEVICE_AUTO (-2)

typedef struct learner_device {
    int32_t number; /* or PXR_HOST; or DEVICE_AUTO until learner_settle_device() */
    char name[16];  /* "cpu" or "cuda:0" */
    char model[128];
} learner_device;

/* What was not asked for is 0 or NULL, or the default codec. */
typedef struct session_plan {
    const char *name;
    uint64_t memory;
    uint64_t capacity;
    uint32_t codec;
    bool has_codec;
    uint64_t max_error;
    bool has_max_error;
    uint64_t quality; /* or 0 */
    uint32_t collectors;
    uint64_t envs;        /* for each collector */
    bool policy;          /* the collectors ask the learner for each action */
    char *const *command; /* the user's collector; else `env`; else the built-in game */
    const char *env;
    const char *learner; /* a shell command; else the built-in learner, with the next three */
    learner_device device;
    uint32_t feed;
    uint64_t batch_size;
    double seconds; /* of measured time */
    double warm_up; /* at most this long, after start-up, for the ring's first lap */
    double grace;
    const char *checkpoint;
    double every;
    bool is_bench; /* it shows no progress, and leaves out the start-up of any command */
} session_plan;

/* "built-in game", the Gymnasium id, or the collector's program. */
const char *plan_source(const session_plan *plan);

/* The same for people: with as many arguments as fit, and without the folders of full paths. */
long_text plan_title(const session_plan *plan);

/* The environments of all collectors together. */
uint32_t plan_streams(const session_plan *plan);

/* How long a child has to exit by itself, and again after SIGTERM. */
double plan_grace(const session_plan *plan, bool for_learner);

/* PIXRING_PYTHON, else the python3 beside this program, else the one on PATH. */
char *plan_python(void);

/* The words that start a collector. They last until the next call. */
char *const *plan_collector_command(const session_plan *plan);

/* Set the variables that children inherit. No thread may be reading the environment. */
void plan_export(const session_plan *plan, const char *ring_name);
