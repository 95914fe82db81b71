/* Looking at a ring, and removing it, without becoming one of its users. */
#pragma once

#include "shm/format/header.h"

/* Like header_read(), and check that the region is whole. Free the schema even after a failure. */
int region_inspect(int fd, const char *label, region_header *header, pxr_error *error);

/*
 * If nobody uses the region open as `fd`, remove what does not outlive its users, and mark a file
 * that stays as clean. `name` and `file` may be NULL. True if the ring or its name was removed.
 */
bool entry_retire(int fd, const char *name, const char *file);

/* Take the name from a kept file that nobody uses. The file stays, and opens by its path. */
bool entry_drop_idle_file(const char *name);
