#include "shm/format/versions.h"

#include "lib/codec/codec.h"
#include "lib/error.h"
#include "lib/schema.h"

#include <inttypes.h>
#include <string.h>

#define UPGRADE ". Upgrade pixring."

static const uint64_t known_features[FORMAT_VERSION + 1] = {
    [1] = 0,
    [2] = FEATURE_FIELD_OPTIONS | FEATURE_HISTORY | FEATURE_SHARED_BLOCKS | FEATURE_MANY_SEATS |
          FEATURE_LONG_LOG | FEATURE_LAZY_TABLES | FEATURE_COLUMNS | FEATURE_SEAT_EVENTS |
          FEATURE_LIVE_RATIO | FEATURE_PACKED | FEATURE_PRIORITY_MARKS | FEATURE_DIVISION |
          FEATURE_BANDS | FEATURE_TEXT,
};

uint64_t features_for(const region_config *config, const pxr_schema *schema)
{
    return FEATURE_SEAT_EVENTS | FEATURE_FIELD_OPTIONS | FEATURE_HISTORY | FEATURE_MANY_SEATS |
           (config->mode == PXR_REPLAY ? FEATURE_SHARED_BLOCKS | FEATURE_LONG_LOG |
                                             FEATURE_LIVE_RATIO | FEATURE_PRIORITY_MARKS
                                       : 0) |
           (codecs_may_pack(schema, config->codec) ? FEATURE_PACKED : 0) |
           (codecs_use_bands(schema, config->codec, config->quality) ? FEATURE_BANDS : 0) |
           (schema_has_text(schema) ? FEATURE_TEXT : 0) |
           (config->reserved_at_once ? 0 : FEATURE_LAZY_TABLES) |
           (schema->mutable_bytes ? FEATURE_COLUMNS : 0);
}

int version_check(const void *start, const char *magic, const char *what, const char *label,
                  pxr_error *error)
{
    uint32_t version;
    memcpy(&version, (const char *)start + MAGIC_BYTES, sizeof version);
    bool is_ours =
        !memcmp(start, REGION_MAGIC, MAGIC_BYTES) || !memcmp(start, SNAPSHOT_MAGIC, MAGIC_BYTES);
    if (!is_ours || version == 0)
        return fail(error, -EBADMSG, "\"%.300s\" is not a pixring %s, nor a %s. Check the path.",
                    label, what, strcmp(magic, REGION_MAGIC) ? "ring" : "snapshot");
    if (memcmp(start, magic, MAGIC_BYTES) != 0)
        return fail(error, -EBADMSG,
                    "\"%.300s\" is not a pixring %s. Rings are opened with open, and snapshots "
                    "with load.",
                    label, what);
    if (version > FORMAT_VERSION)
        return fail(error, -EBADMSG,
                    "\"%.300s\" has format version %u, newer than the %d that pixring " PXR_VERSION
                    " reads" UPGRADE,
                    label, version, FORMAT_VERSION);
    return 0;
}

int features_check(const region_config *config, const char *label, pxr_error *error)
{
    uint64_t unknown = config->features & ~known_features[config->format_version];
    return unknown ? fail_newer(error, label, "feature", (uint64_t)__builtin_ctzll(unknown)) : 0;
}

int fail_newer(pxr_error *error, const char *label, const char *what, uint64_t number)
{
    return fail(error, -EBADMSG,
                "\"%.300s\" uses %s %" PRIu64 ", which is newer than pixring " PXR_VERSION UPGRADE,
                label, what, number);
}

bool failed_as_newer(const pxr_error *error)
{
    size_t length = strlen(error->message);
    return length > strlen(UPGRADE) && !strcmp(error->message + length - strlen(UPGRADE), UPGRADE);
}
