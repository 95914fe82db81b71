/* The SVG of `pixring bench`. */
#ifndef LAUNCHER_PLOT_H
#define LAUNCHER_PLOT_H

#include "values.h"

typedef struct plot_point {
    uint32_t workers;
    double steps;   /* per second */
    double samples; /* per second */
} plot_point;

typedef struct plot {
    const char *title;
    char subtitle[128];
    unsigned cpus;
    uint32_t count; /* at least 1 */
    plot_point points[MAX_LIST];
} plot;

/* Refuse, before anything is measured, a path that is unwritable or promises another format. */
int plot_check_path(const char *path, pxr_error *error);

int plot_write(const plot *chart, const char *path, pxr_error *error);

#endif
