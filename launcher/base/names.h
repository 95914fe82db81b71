/* What the library's enums are called. Each table is indexed by its enum, and ends with NULL. */
#ifndef LAUNCHER_BASE_NAMES_H
#define LAUNCHER_BASE_NAMES_H

#include <stdint.h>

extern const char *const codec_names[];
extern const char *const feed_names[];
extern const char *const mode_names[];
extern const char *const backing_names[];
extern const char *const role_names[];

/* names[value], or "unknown" past the end. */
const char *name_of(const char *const *names, uint32_t value);

#endif
