#include "shm/region/names.h"

#include "lib/error.h"
#include "lib/machine.h"
#include "lib/random.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "pixring."
#define OPEN_FLAGS (O_RDWR | O_NONBLOCK | O_NOCTTY)

int name_check(const char *name, pxr_error *error)
{
    size_t length = name ? strnlen(name, PXR_MAX_NAME + 1) : 0;
    if (length == 0 || length > PXR_MAX_NAME)
        return fail(error, -EINVAL, "a ring's name must be 1 to %d bytes long. Choose another.",
                    PXR_MAX_NAME);
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)name[i] < ' ' || name[i] == '\x7f')
            return fail(error, -EINVAL,
                        "a ring's name cannot hold control characters. Choose another.");
    }
    if (strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(error, -EINVAL,
                    "\"%s\" is a path, not a ring's name. Leave out the slashes, or use path= for "
                    "a ring on disk.",
                    name);
    return 0;
}

void name_generate(char name[PXR_MAX_NAME + 1])
{
    snprintf(name, PXR_MAX_NAME + 1, "ring-%012" PRIx64, random_entropy() >> 16);
}

const char *entry_path(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, SHM_FOLDER "/" PREFIX "%s", name);
    return path;
}

/* Titles start with the pid namespace, because a memfd can be found only from inside it. */
static size_t title_prefix(char title[MEMFD_TITLE_BYTES])
{
    struct stat space = {0};
    stat("/proc/self/ns/pid", &space);
    return (size_t)snprintf(title, MEMFD_TITLE_BYTES, PREFIX "%ju.", (uintmax_t)space.st_ino);
}

void memfd_title(char title[MEMFD_TITLE_BYTES])
{
    size_t used = title_prefix(title);
    snprintf(title + used, MEMFD_TITLE_BYTES - used, "%016" PRIx64, random_entropy());
}

static bool read_link(int folder, const char *path, char target[PATH_MAX])
{
    ssize_t length = readlinkat(folder, path, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

static bool is_memfd_of(int folder, const char *path, const char *title)
{
    char target[PATH_MAX];
    return read_link(folder, path, target) && strncmp(target, "/memfd:", 7) == 0 &&
           strncmp(target + 7, title, strlen(title)) == 0;
}

static int open_memfd_in(const char *process, const char *title)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%s/fd", process);
    DIR *descriptors = folder_open(path);
    if (!descriptors)
        return -1;
    int fd = -1;
    for (struct dirent *each; fd < 0 && (each = readdir(descriptors));) {
        if (!is_memfd_of(dirfd(descriptors), each->d_name, title))
            continue;
        fd = file_open_in(dirfd(descriptors), each->d_name, OPEN_FLAGS);
        /* Its owner may have reused the number for another file meanwhile. */
        if (fd >= 0 && !is_memfd_of(AT_FDCWD, FD_PATH(fd), title)) {
            close(fd);
            fd = -1;
        }
    }
    closedir(descriptors);
    return fd;
}

static int open_memfd(const char *title)
{
    char prefix[MEMFD_TITLE_BYTES];
    if (strncmp(title, prefix, title_prefix(prefix)) != 0) {
        errno = EXDEV;
        return -1;
    }
    int fd = open_memfd_in("self", title);
    DIR *processes = fd < 0 ? folder_open("/proc") : NULL;
    if (!processes)
        return fd;
    bool blind = false;
    for (struct dirent *each; fd < 0 && (each = readdir(processes));) {
        if (each->d_name[0] >= '1' && each->d_name[0] <= '9') {
            errno = 0;
            fd = open_memfd_in(each->d_name, title);
            blind |= errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        }
    }
    closedir(processes);
    errno = blind ? EMFILE : ENOENT;
    return fd;
}

int entry_open(const char *name, char file[PATH_MAX])
{
    const char *path = ENTRY_PATH(name);
    char target[PATH_MAX];
    struct stat entry;
    file[0] = '\0';
    if (lstat(path, &entry) != 0)
        return -1;
    /* Anyone can put an entry in /dev/shm. Root may open others' rings, but follows no link. */
    if (entry.st_uid != geteuid() && (geteuid() != 0 || S_ISLNK(entry.st_mode))) {
        errno = EACCES;
        return -1;
    }
    if (!S_ISLNK(entry.st_mode))
        return file_open(path, OPEN_FLAGS | O_NOFOLLOW);
    if (!read_link(AT_FDCWD, path, target))
        return -1;
    if (target[0] != '/')
        return open_memfd(target);
    memcpy(file, target, PATH_MAX);
    int fd = file_open(file, OPEN_FLAGS);
    if (fd < 0 && errno == ENOTDIR) /* a file took its folder's place, so it is gone too */
        errno = ENOENT;
    return fd;
}

bool entry_exists(const char *name)
{
    struct stat facts;
    return lstat(ENTRY_PATH(name), &facts) == 0;
}

bool entry_is_file(const char *name)
{
    char target[PATH_MAX];
    return read_link(AT_FDCWD, ENTRY_PATH(name), target) && target[0] == '/';
}

bool entry_link(const char *name, const char *target)
{
    return symlink(target, ENTRY_PATH(name)) == 0;
}

bool entry_means(const char *name, int fd)
{
    const char *path = ENTRY_PATH(name);
    char title[PATH_MAX];
    return file_is_at(fd, path) ||
           (read_link(AT_FDCWD, path, title) && is_memfd_of(AT_FDCWD, FD_PATH(fd), title));
}

void entry_unlink(const char *name, int fd)
{
    if (entry_means(name, fd))
        unlink(ENTRY_PATH(name));
}

bool entry_is_own(const char *name)
{
    struct stat facts;
    return lstat(ENTRY_PATH(name), &facts) == 0 && facts.st_uid == geteuid();
}

bool entry_drop_dangling(const char *name)
{
    const char *path = ENTRY_PATH(name);
    char file[PATH_MAX];
    struct stat before;
    struct stat after;
    if (lstat(path, &before) != 0 || before.st_uid != geteuid() || !S_ISLNK(before.st_mode))
        return false;
    int fd = entry_open(name, file);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 || errno != ENOENT)
        return false;
    return lstat(path, &after) == 0 && after.st_ino == before.st_ino && unlink(path) == 0;
}

const char *entry_next(DIR *folder)
{
    for (struct dirent *each; (each = readdir(folder));) {
        if (strncmp(each->d_name, PREFIX, strlen(PREFIX)) == 0)
            return each->d_name + strlen(PREFIX);
    }
    return NULL;
}

int fail_taken(const char *what, const char *text, pxr_error *error)
{
    return fail(error, -EEXIST,
                "the %s \"%.300s\" is taken. Open that ring, remove it, or choose another %s.",
                what, text, what);
}
