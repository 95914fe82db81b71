/* JSON output. */
#ifndef LAUNCHER_REPORT_H
#define LAUNCHER_REPORT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The text itself, escaped if it is not UTF-8, or null for NULL. */
json_t *report_text(const char *text);

void report_put_text(json_t *object, const char *key, const char *text);
void report_put_count(json_t *object, const char *key, int64_t count);
void report_put_real(json_t *object, const char *key, double value);
void report_put_flag(json_t *object, const char *key, bool flag);

/* Print it as one line of ASCII on standard output, and free it. */
void report_print(json_t *value);

#endif
