/* Option values as people type them. Each parser returns 0, or -EINVAL and fills `error`. */
#ifndef LAUNCHER_VALUES_H
#define LAUNCHER_VALUES_H

#include <pixring.h>

#define MAX_LIST 128
#define DEVICE_AUTO (-2)

typedef struct count_list {
    uint32_t length;
    uint32_t items[MAX_LIST];
} count_list;

/* Indexed by the library's enums, and ended by NULL. */
extern const char *const codec_names[];
extern const char *const feed_names[];
extern const char *const mode_names[];
extern const char *const backing_names[];

/* names[value], or "unknown" past the end. */
const char *name_of(const char *const *names, uint32_t value);

/* A count from 1 to `most`. */
int parse_bounded(const char *text, uint64_t most, uint64_t *count, pxr_error *error);

/* "1,2,4", "1, 2, 4" or "1 2 4", each from 1 to `most`. */
int parse_count_list(const char *text, uint32_t most, count_list *list, pxr_error *error);

/* "10", "1.5s", "500ms", "5m", "2h" or "1d". */
int parse_seconds(const char *text, double *seconds, pxr_error *error);

int parse_choice(const char *text, const char *const *names, uint32_t *choice, pxr_error *error);

/* "auto", "cpu", "cuda" or "cuda:N", as DEVICE_AUTO, PXR_HOST or N. */
int parse_device(const char *text, int32_t *device, pxr_error *error);

#endif
