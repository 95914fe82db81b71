/* A ring's streams, taken together by the process that writes them. */
#pragma once

#include "launcher/base/text.h"

#include <jansson.h>
#include <pixring.h>
#include <stdbool.h>

typedef struct collector_view {
    pxr_stream_stats stats;
    bool is_new; /* it was opened during the interval */
    double rate;
    double waited; /* share of the interval */
    uint64_t lag;  /* steps that others wrote since its last one */
    const char *state;
} collector_view;

typedef struct slow_worker {
    int64_t pid;  /* 0 if there is none */
    int rank;     /* -1 if no launcher gave it one */
    double rate;  /* steps a second */
    double usual; /* the median of the others */
} slow_worker;

/* The slowest process over an interval, if it is far slower than the rest through no wait. */
slow_worker find_slow_worker(const collector_view *views, uint32_t count, double seconds);
long_text slow_worker_text(const slow_worker *slow);
json_t *slow_worker_to_json(const slow_worker *slow);

/* The processes that have written a step, or that wait to. */
uint32_t count_started_workers(pxr_ring *ring);
