/* JSON output. */
#pragma once

#include <jansson.h>

/* The text itself, escaped if it is not UTF-8, or null for NULL. */
json_t *report_text(const char *text);

/* Null if it is not finite, which JSON cannot say. */
json_t *report_real(double number);

typedef struct report_entry {
    const char *key;
    json_t *value;
} report_entry;

/* An object that takes over the entries' values. */
json_t *report_object(const report_entry *entries, size_t count);

/* Print it as one line of ASCII on standard output, and free it. */
void report_print(json_t *value);
