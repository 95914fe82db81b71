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
    return fcntl(fd, F_OFD_SETLK, &range) == 0;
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

bool byte_is_shared(int fd, uint64_t byte)
{
    struct flock range = one_byte(byte, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_RDLCK;
}

bool byte_lock_unless_shared(int fd, uint64_t byte)
{
    for (int64_t deadline = clock_now() + SECOND; !byte_lock(fd, byte, F_WRLCK);
         clock_sleep(MILLISECOND)) {
        if (errno != EAGAIN || byte_is_shared(fd, byte) || clock_now() > deadline)
            return false;
    }
    return true;
}
