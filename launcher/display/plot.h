/* The SVG of `pixring bench`. */
#pragma once

#include <pixring.h>

/* Of the repeats of one measurement. */
typedef struct spread {
    double least, median, most;
} spread;

typedef struct plot_point {
    uint32_t collectors;
    spread steps;   /* per second */
    spread samples; /* per second */
} plot_point;

typedef struct plot {
    const char *title;
    char subtitle[128];
    unsigned cpus;
    uint32_t count; /* at least 1 */
    plot_point *points;
} plot;

/* Sorts the points. */
int plot_write(plot *chart, const char *path, pxr_error *error);
