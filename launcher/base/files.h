/* Paths as people type them, and the files that commands write. */
#pragma once

#include "launcher/base/text.h"

#include <stdbool.h>

/* Expand a leading ~ or ~user, which the shell leaves alone in quotes and in --plot=~/a.svg. */
long_text expand_home(const char *path);

bool has_extension(const char *path, const char *extension);

/* The extension of `path` if it names a well-known file format, or NULL. */
const char *promised_format(const char *path);

/*
 * Refuse, before any work is done, a path that cannot be written, promises another format than this
 * pxr_file_kind has, or holds a file of another kind.
 */
int check_output(const char *path, uint32_t kind, bool force, pxr_error *error);

/* Write what `produce` prints; it returns false if memory ran out. A failure changes no file. */
int replace_file(const char *path, bool (*produce)(FILE *, const void *), const void *subject,
                 pxr_error *error);
