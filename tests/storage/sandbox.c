#include "tests/storage/sandbox.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static bool entered;

bool put_bytes(const char *path, const void *data, uint64_t bytes)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    bool written = write(fd, data, bytes) == (ssize_t)bytes;
    return close(fd) == 0 && written;
}

bool put_text(const char *path, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return put_bytes(path, text, strlen(text));
}

/* An ordinary user may mount inside a user namespace of their own. */
static bool enter_as_user(void)
{
    unsigned user = geteuid();
    unsigned group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && put_text("/proc/self/setgroups", "deny") &&
           put_text("/proc/self/uid_map", "%u %u 1", user, user) &&
           put_text("/proc/self/gid_map", "%u %u 1", group, group);
}

bool sandbox_enter(void)
{
    entered = (unshare(CLONE_NEWNS) == 0 || enter_as_user()) &&
              mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
    return entered;
}

bool sandbox_mount(const char *folder, uint64_t bytes)
{
    char options[64];
    snprintf(options, sizeof options, "size=%" PRIu64 ",mode=1777", bytes);
    return entered && mount("tmpfs", folder, "tmpfs", 0, options) == 0;
}
