/* Reading byte ranges of the region through io_uring, many at a time. */
#pragma once

#include "lib/util.h"

#include <pixring.h>

typedef struct range {
    uint64_t source; /* in the region */
    uint64_t target; /* in area `area` */
    uint32_t bytes;
    uint32_t area;
} range;

/* The hardware prefetcher follows a range once its first lines have been asked for. */
static inline void range_prefetch(const uint8_t *mapping, const range *each)
{
    prefetch_bytes(mapping + each->source, min_u64(each->bytes, KIB));
}

typedef struct uring uring;

/* Succeeds only if a real read of `fd` does. `mapping` is NULL for a file on disk. */
int uring_open(int fd, const uint8_t *mapping, uring **out, pxr_error *error);
void uring_close(uring *self, bool inherited);
/* Returns 0 or an errno. */
int uring_read(uring *self, const range *ranges, size_t count, uint8_t *const *areas);
