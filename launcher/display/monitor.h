/* What a ring did between two moments: the numbers behind `top` and the live view of `run`. */
#pragma once

#include "launcher/base/text.h"
#include "launcher/display/workers.h"

#include <jansson.h>
#include <pixring.h>
#include <stdio.h>

typedef struct reading {
    double time;
    pxr_ring_stats stats;
} reading;

reading take_reading(pxr_ring *ring);

double steps_per_second(const reading *from, const reading *to);
double samples_per_second(const reading *from, const reading *to);
double bytes_per_step(const pxr_ring_stats *stats);

/* The means over recent episodes, as a line of a summary, and added to a JSON object. */
long_text episodes_line(const pxr_ring_stats *stats);
json_t *with_episodes(json_t *object, const pxr_ring_stats *stats);

typedef struct monitor {
    reading before, after;
    long_text encodings;
    uint32_t count;
    collector_view *collectors; /* by stream */
    slow_worker slow;
} monitor;

/* Start from a zeroed monitor. Rates exist from the second update on. */
void monitor_update(monitor *self, pxr_ring *ring);
void monitor_free(monitor *self);

/* Write the view under a one-line title, in at most `rows` lines. */
void monitor_print(const monitor *self, const char *title, int rows, FILE *file);

/* The same as the terminal's panel. */
void monitor_show(const monitor *self, const char *title);

/* The totals alone, as one line of a log. */
void monitor_log(const monitor *self, const char *title);

json_t *monitor_to_json(const monitor *self, const char *name);
