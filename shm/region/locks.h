/* Open file description locks on single bytes, which the kernel drops when their holder dies. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>

/* Set or clear an OFD lock on one byte, without waiting. errno is EAGAIN if another is in the way.
 */
bool byte_lock(int fd, uint64_t byte, short type);

/* How many bytes from this one on some other open file description holds as one lock. */
uint64_t bytes_locked_from(int fd, uint64_t byte);

static inline bool byte_is_locked(int fd, uint64_t byte)
{
    return bytes_locked_from(fd, byte) != 0;
}

typedef enum lock_mode { NOT_LOCKED, LOCKED_ALONE, LOCKED_SHARED, LOCKED_EITHER } lock_mode;

/* Take the byte as `wanted`, alone by choice. Only one who has it alone is waited for. If others
 * are still in the way, errno is EAGAIN. */
lock_mode byte_await_lock(int fd, uint64_t byte, lock_mode wanted, int64_t patience);
