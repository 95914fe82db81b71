#include "shm/region/locks.h"

#include "lib/wait.h"

#include <errno.h>

static struct flock one_byte(uint64_t byte, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
}

bool byte_lock(int fd, uint64_t byte, short type)
{
    struct flock range = one_byte(byte, type);
    if (fcntl(fd, F_OFD_SETLK, &range) == 0)
        return true;
    errno = errno == EACCES ? EAGAIN : errno;
    return false;
}

uint64_t bytes_locked_from(int fd, uint64_t byte)
{
    struct flock range = one_byte(byte, F_WRLCK);
    /* If the kernel cannot tell, the holder counts as alive. */
    if (fcntl(fd, F_OFD_GETLK, &range) != 0)
        return 1;
    if (range.l_type == F_UNLCK)
        return 0;
    return range.l_len ? (uint64_t)(range.l_start + range.l_len) - byte : 1;
}

static bool byte_is_shared(int fd, uint64_t byte)
{
    struct flock range = one_byte(byte, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_RDLCK;
}

lock_mode byte_await_lock(int fd, uint64_t byte, lock_mode wanted, int64_t patience)
{
    for (int64_t deadline = clock_now() + patience;; clock_sleep(MILLISECOND)) {
        if (wanted & LOCKED_ALONE) {
            if (byte_lock(fd, byte, F_WRLCK))
                return LOCKED_ALONE;
            if (errno != EAGAIN)
                return NOT_LOCKED;
        }
        /* An exclusive holder may only be passing, and leave the byte to us alone. */
        if (!(wanted & LOCKED_ALONE) || byte_is_shared(fd, byte)) {
            if (wanted & LOCKED_SHARED && byte_lock(fd, byte, F_RDLCK))
                return LOCKED_SHARED;
            if (!(wanted & LOCKED_SHARED) || errno != EAGAIN)
                return NOT_LOCKED;
        }
        if (clock_now() > deadline)
            return NOT_LOCKED;
    }
}
