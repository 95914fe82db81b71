/* Open file description locks on single bytes, which the kernel drops when their holder dies. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>

/* Set or clear an OFD lock on one byte, without waiting. */
bool byte_lock(int fd, uint64_t byte, short type);

/* How many bytes from this one on some other open file description holds as one lock. */
uint64_t bytes_locked_from(int fd, uint64_t byte);

static inline bool byte_is_locked(int fd, uint64_t byte)
{
    return bytes_locked_from(fd, byte) != 0;
}

/* Whether others hold the byte, and would share it. */
bool byte_is_shared(int fd, uint64_t byte);

/* Take the byte alone, unless others share it. One who has it alone, as every process that sweeps
 * the idle rings does for a moment, is waited for a little. */
bool byte_lock_unless_shared(int fd, uint64_t byte);
