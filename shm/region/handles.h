/* This process's handles: being a region's user, and what fork and exit do to that. */
#pragma once

#include "lib/error.h"

#include <stdbool.h>

/* Another reference, to be given up with pxr_ring_close(). */
pxr_ring *ring_retain(pxr_ring *ring);

/* Return `status`, after giving the reference to `*out` if that is 0, and closing it if not. */
int ring_hand_over(int status, pxr_ring *ring, pxr_ring **out);

/* Differs in a forked child, so that what it inherits can tell. */
extern uint32_t fork_generation;
#define fail_inherited(error, what)                                                                \
    fail((error), -EINVAL,                                                                         \
         "this %s was inherited through fork and belongs to the parent. Pass the ring to "         \
         "the child, and make a new %s there.",                                                    \
         (what), (what))

/* Guards the list of handles and their descriptors, within this process. Never on the data path. */
void handles_lock(void);
void handles_unlock(void);

/* Join the users of the open region `fd`, which is consumed. */
int handle_attach(int fd, const char *name, const char *path, pxr_ring **out, pxr_error *error);

/* Lock or unlock a byte for as long as this process lives. Call with the handles locked. */
bool handle_lock_byte(pxr_ring *ring, uint64_t byte, short type);
