#include "launcher/base/names.h"

#include <pixring.h>

const char *const codec_names[] = {
    [PXR_CODEC_DELTA] = "delta", [PXR_CODEC_RAW] = "raw", [PXR_CODEC_ZSTD] = "zstd", NULL};
const char *const feed_names[] = {[PXR_FEED_AUTO] = "auto",
                                  [PXR_FEED_URING] = "uring",
                                  [PXR_FEED_MAP] = "map",
                                  [PXR_FEED_PREAD] = "pread",
                                  NULL};
const char *const mode_names[] = {[PXR_REPLAY] = "replay", [PXR_QUEUE] = "queue", NULL};
const char *const backing_names[] = {
    [PXR_BACKING_SHM] = "shm", [PXR_BACKING_MEMFD] = "memfd", [PXR_BACKING_FILE] = "file", NULL};
const char *const role_names[] = {
    [PXR_OBSERVATION] = "observation", [PXR_ACTION] = "action", [PXR_EXTRA] = "extra", NULL};

const char *name_of(const char *const *names, uint32_t value)
{
    for (uint32_t i = 0; names[i]; i++) {
        if (i == value)
            return names[i];
    }
    return "unknown";
}
