/* Filling in pxr_error, and copying the size-prefixed structs of the public API. */
#pragma once

#include <errno.h>
#include <pixring.h>

__attribute__((format(printf, 3, 4), cold)) void error_format(pxr_error *error, int code,
                                                              const char *format, ...);

/* Describe a failure and evaluate to its code, which must be a negative errno. */
#define fail(error, code, ...) (error_format((error), (code), __VA_ARGS__), (code))

/* The same for the current errno, whose text is appended. */
__attribute__((format(printf, 2, 3), cold)) int fail_errno(pxr_error *error, const char *format,
                                                           ...);

#define fail_no_memory(error, what)                                                                \
    fail((error), -ENOMEM, "out of memory for %s. Free some memory, or ask for less.", (what))

/* A size as text, valid to the end of the enclosing block. */
#define SIZE_TEXT(bytes) pxr_format_size((bytes), (char[16]){0})

/*
 * Copy a caller's struct over `defaults`, which is `size` bytes. A caller built against an older
 * header gives a prefix; one built against a newer header must leave the unknown tail zero.
 */
int struct_import(void *defaults, size_t size, const void *given, const char *name,
                  pxr_error *error);

/* Fill as much of a caller's struct as it has room for. */
void struct_export(void *wanted, const void *full, size_t size);
