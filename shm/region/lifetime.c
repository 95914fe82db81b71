#include "shm/region/lifetime.h"

#include "lib/checksum.h"
#include "lib/error.h"
#include "lib/files.h"

#include <sys/stat.h>

/* The state's `lifetime` is 0, or this, or the mark of a temporary file, which is odd. */
#define KEPT_SINCE 2

static uint64_t temporary_mark(int fd, const char *file)
{
    struct stat facts = {0};
    fstat(fd, &facts);
    return checksum(facts.st_ino, file, strlen(file)) | 1;
}

lifetime region_lifetime(int fd, const region_config *config, const char *file)
{
    uint64_t word = 0;
    file_read(fd, &word, sizeof word, STATE_OFFSET + offsetof(region_state, lifetime));
    if (config->keep == KEEP_ALL || word == KEPT_SINCE)
        return LIFETIME_KEPT;
    return !file || (word == temporary_mark(fd, file) && file_is_at(fd, file)) ? LIFETIME_USERS
                                                                               : LIFETIME_FILE;
}

/* The word is written by users, and acted on under LOCK_USER once they have left. */

void ring_make_temporary(pxr_ring *ring)
{
    atomic_store(&ring->state->lifetime, temporary_mark(ring->fd, ring->path));
}

void ring_spare_file(pxr_ring *ring)
{
    if (atomic_load(&ring->state->lifetime) != KEPT_SINCE)
        atomic_store(&ring->state->lifetime, 0);
}

int ring_keep(pxr_ring *ring, pxr_error *error)
{
    if (ring->config.backing == PXR_BACKING_MEMFD && !ring->path)
        return fail(error, -EINVAL,
                    "ring \"%s\" is a memfd, which cannot be kept. Give keep=True to the process "
                    "that makes it too, or enlarge /dev/shm.",
                    ring->name);
    if (ring->config.keep != KEEP_ALL)
        atomic_store(&ring->state->lifetime, KEPT_SINCE);
    return 0;
}
