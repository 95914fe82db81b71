/* Text that is safe to show, whoever chose it, and numbers for people. */
#pragma once

#include <limits.h>
#include <pixring.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Returned by value, so that a call can stand among printf's arguments. */
typedef struct short_text {
    char text[32];
} short_text;

typedef struct long_text {
    char text[PATH_MAX + 1]; /* one more, so that a path that was cut is still too long to open */
} long_text;

long_text format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `text` with \xNN for each byte of a control, a direction override or invalid UTF-8. */
long_text escape(const char *text);

short_text size_text(uint64_t bytes); /* 1.5 GiB */
short_text count_text(double count);  /* 1,234,567 */
long_text clock_text(double seconds); /* 1:02:03 */
short_text bar_text(double share);    /* [#####...............] */

/* Fill `error` and return `code`. */
int set_error(pxr_error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int out_of_memory(pxr_error *error);
