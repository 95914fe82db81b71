/* Finding an existing ring, by name or by path. */
#pragma once

#include <pixring.h>

/* Open the ring at `path` under `name` or, with NULL, under the name that it was made with. */
int ring_open_file(const char *path, const char *name, pxr_ring **out, pxr_error *error);
