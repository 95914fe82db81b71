#include "lib/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

unsigned standard_descriptors_plug(void)
{
    unsigned plugged = 0;
    int fd;
    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        plugged |= 1U << fd;
    if (fd >= 0)
        close(fd);
    return plugged;
}

void standard_descriptors_unplug(unsigned plugged)
{
    int number = errno;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        /* Another thread may have put a real file there meanwhile. */
        if (plugged >> fd & 1 && fcntl(fd, F_GETFL) == O_PATH)
            close(fd);
    }
    errno = number;
}

/* A low number can still come up, if another thread unplugged it just before we opened. */
static int finish_opening(unsigned plugged, int fd)
{
    if (fd >= 0 && fd <= STDERR_FILENO) {
        int low = fd;
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    standard_descriptors_unplug(plugged);
    return fd;
}

int file_open_in(int folder, const char *path, int flags)
{
    unsigned plugged = standard_descriptors_plug();
    return finish_opening(plugged, openat(folder, path, flags | O_CLOEXEC, 0600));
}

int file_open(const char *path, int flags)
{
    return file_open_in(AT_FDCWD, path, flags);
}

int memfd_open(const char *title)
{
    unsigned plugged = standard_descriptors_plug();
    return finish_opening(plugged, memfd_create(title, MFD_CLOEXEC));
}

DIR *folder_open(const char *path)
{
    int fd = file_open(path, O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !folder)
        close(fd);
    return folder;
}
