/* All that the launcher shows: lines that scroll, and on a terminal a panel below them. */
#pragma once

#include "launcher/base/text.h"

#include <stdbool.h>

/* With `json`, standard output is left to the JSON and everything else goes to standard error. */
void console_init(bool json);

/* Wait for the output to be read. Returns `status`, or a failure if a result was lost. */
int console_close(int status);

/* Whether to hold back reports, or with `is_error` messages, until their reader catches up. */
bool console_is_full(bool is_error);

/* Whether there is a terminal to hold a panel. */
bool console_is_live(void);

/* Lines that a panel may have. */
int console_panel_rows(void);

/* The file for reports, with the cursor at the start of a clean line. */
FILE *console_out(void);

/* Print one line, escaped, as a report or as a message on standard error. */
void console_print(bool is_error, const char *text);
#define console_line(...) console_print(false, format_text(__VA_ARGS__).text)
#define console_warn(...) console_print(true, format_text(__VA_ARGS__).text)

/* Show the error, and return the exit status for it. */
int console_fail(const pxr_error *error);

/* Pass on a child's bytes, which hold at most one newline, at the end. `owner` is any identity. */
void console_relay(const void *owner, bool is_error, const char *prefix, const char *bytes,
                   size_t size);

/* Replace the panel with lines that are already escaped, or remove it with "". */
void console_set_panel(const char *text);

/* Draw the panel again if lines have pushed it away. */
void console_refresh(void);
