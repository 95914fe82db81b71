/* Filling in pxr_error. */
#pragma once

#include <errno.h>
#include <pixring.h>
#include <stdarg.h>

/* vsnprintf(), with \xNN for the control characters that a user's path or name may have. */
__attribute__((format(printf, 3, 0))) void message_format(char *text, size_t capacity,
                                                          const char *format, va_list arguments);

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

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* 0 if a caller's struct was started from its _INIT macro, without which it lacks its defaults. */
#define check_started(given, name, error)                                                          \
    ((given) && (given)->size == sizeof *(given)                                                   \
         ? 0                                                                                       \
         : fail((error), -EINVAL,                                                                  \
                name " is NULL or has the wrong size. Start it from its _INIT macro, and compile " \
                     "against the pixring.h of this library."))
