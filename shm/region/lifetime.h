/* What becomes of a ring when its last user leaves. */
#pragma once

#include "shm/region/mapping.h"

typedef enum lifetime {
    LIFETIME_USERS, /* it goes, with its file if it has one */
    LIFETIME_FILE,  /* its name goes, and its file stays */
    LIFETIME_KEPT,  /* both stay */
} lifetime;

/* Of the region open as `fd`. `file` is the path that it was reached by, or NULL in memory. */
lifetime region_lifetime(int fd, const region_config *config, const char *file);

static inline bool ring_outlives_users(const pxr_ring *ring)
{
    return region_lifetime(ring->fd, &ring->config, ring->path) != LIFETIME_USERS;
}

static inline bool wants_kept(const pxr_ring_options *options)
{
    return options->keep && options->keep != PXR_UNSET;
}

/* Let this very file, at this very path, go with its last user. No copy of it does. */
void ring_make_temporary(pxr_ring *ring);

/* Undo that. */
void ring_spare_file(pxr_ring *ring);

/* Keep a ring that was made without `keep`. */
int ring_keep(pxr_ring *ring, pxr_error *error);
