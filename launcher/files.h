/* Paths as people type them, and the files that commands write. */
#ifndef LAUNCHER_FILES_H
#define LAUNCHER_FILES_H

#include <limits.h>
#include <pixring.h>
#include <stdbool.h>

typedef struct path_text {
    char text[PATH_MAX + 1]; /* one more, so that a path that was cut is still too long to open */
} path_text;

/* Expand a leading ~ or ~user, which the shell leaves alone in quotes and in --plot=~/a.svg. */
path_text expand_home(const char *path);

bool has_extension(const char *path, const char *extension);

/* The extension of `path` if it names a well-known file format, or NULL. */
const char *promised_format(const char *path);

/* Refuse, before any work is done, a path that replace_file() could not write. */
int check_writable(const char *path, pxr_error *error);

/* Write a whole file. A failure leaves the earlier one as it was, unless `path` is a link. */
int replace_file(const char *path, const void *bytes, size_t size, pxr_error *error);

#endif
