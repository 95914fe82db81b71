/* A save or a load, with a progress bar on a terminal. */
#pragma once

#include <pixring.h>

/*
 * Complete the transfer, or fail with -EINTR once `interruptions()` is above `allowed`.
 * `bytes` gets how much was moved.
 */
int progress_complete(pxr_transfer *transfer, const char *verb, int (*interruptions)(void),
                      int allowed, uint64_t *bytes, pxr_error *error);
