/*
 * Format 2 is format 1 plus feature bits, so a ring of format 1 is one with no features, and opens
 * in place. Code asks for a feature, and never for the version.
 */
#pragma once

#include "shm/format/shared.h"

#define FORMAT_VERSION 2

enum feature {
    FEATURE_FIELD_OPTIONS = 1 << 0,   /* the schema gives each field a codec */
    FEATURE_HISTORY = 1 << 1,         /* rows say where they are in their episode and stream */
    FEATURE_SHARED_BLOCKS = 1 << 2,   /* a new stream may go on in a closed stream's block */
    FEATURE_MANY_SEATS = 1 << 3,      /* more than 4,096 writers */
    FEATURE_LONG_LOG = 1 << 4,        /* the update log is half as long as the index */
    FEATURE_LAZY_TABLES = 1 << 5,     /* the index and the log are committed as they fill */
    FEATURE_COLUMNS = 1 << 6,         /* some fields are mutable, and lie in columns */
    FEATURE_SEAT_EVENTS = 1 << 7,     /* a client waits for its reply on its own seat */
    FEATURE_LIVE_RATIO = 1 << 8,      /* the state can overrule the replay ratio */
    FEATURE_PACKED = 1 << 9,          /* frames may be packed */
    FEATURE_PRIORITY_MARKS = 1 << 10, /* a priority's sign says whether it was inherited */
    FEATURE_DIVISION = 1 << 11,       /* blocks and cells grow towards each other in one room */
    FEATURE_BANDS = 1 << 12,          /* large packed frames have bands, and frames may be lossy */
    FEATURE_TEXT = 1 << 14,           /* some fields are text, and may be frames in any role */
};

static inline bool has_feature(const region_config *config, enum feature feature)
{
    return config->features & feature;
}

/* What a ring made now with this mode, memory and schema has. */
uint64_t features_for(const region_config *config, const pxr_schema *schema);

/* Check the magic and version that rings and snapshots both start with. */
int version_check(const void *start, const char *magic, const char *what, const char *label,
                  pxr_error *error);

int features_check(const region_config *config, const char *label, pxr_error *error);

/* For what a later pixring wrote. `what` is a feature, a codec or the like. */
int fail_newer(pxr_error *error, const char *label, const char *what, uint64_t number);

/* Whether this failure is that one, or that of a later format version. */
bool failed_as_newer(const pxr_error *error);
