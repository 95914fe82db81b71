/* The SVG of `pixring bench`. */
#pragma once

#include <pixring.h>

typedef struct plot_point {
    uint32_t collectors;
    double steps;   /* per second */
    double samples; /* per second */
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
