#include "lib/files.h"

#include "lib/random.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DRAFT_PREFIX ".pixring-"
#define DRAFT_DIGITS 16

/* Locks may not reach other machines, so a draft must also have been left alone for this long. */
#define ABANDONED_SECONDS 600

/* Account for one read or write. False if it failed for good. */
static bool advance(ssize_t moved, size_t *done, int error_at_end)
{
    if (moved == 0)
        errno = error_at_end;
    if (moved > 0)
        *done += (size_t)moved;
    return moved > 0 || (moved < 0 && errno == EINTR);
}

bool file_read(int fd, void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = pread(fd, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (!advance(moved, &done, EBADMSG))
            return false;
    }
    return true;
}

bool file_write(int fd, const void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = pwrite(fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (!advance(moved, &done, ENOSPC))
            return false;
    }
    return true;
}

bool file_read_text(const char *path, char *text, size_t capacity)
{
    int fd = file_open(path, O_RDONLY);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, capacity - 1);
    close(fd);
    text[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

const char *fd_path(int fd, char path[32])
{
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return path;
}

int file_reopen(int fd, int flags)
{
    return file_open(FD_PATH(fd), flags);
}

bool file_is_at(int fd, const char *path)
{
    struct stat open_file;
    struct stat named;
    return fstat(fd, &open_file) == 0 && stat(path, &named) == 0 &&
           open_file.st_dev == named.st_dev && open_file.st_ino == named.st_ino;
}

const char *path_folder(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return ".";
    snprintf(folder, PATH_MAX, "%.*s", slash == path ? 1 : (int)(slash - path), path);
    return folder;
}

bool path_resolve(const char *path, char resolved[PATH_MAX])
{
    errno = EINVAL;
    if (!path)
        return false;
    if (realpath(path, resolved))
        return true;
    if (errno != ENOENT || !*path || !realpath(FOLDER_OF(path), resolved))
        return false;
    const char *slash = strrchr(path, '/');
    size_t used = resolved[1] ? strlen(resolved) : 0;
    int added = snprintf(resolved + used, PATH_MAX - used, "/%s", slash ? slash + 1 : path);
    errno = ENAMETOOLONG;
    return used + (size_t)added < PATH_MAX;
}

static void name_temporary(draft *file, const char *path)
{
    snprintf(file->temporary, sizeof file->temporary, "%s/" DRAFT_PREFIX "%0*" PRIx64,
             FOLDER_OF(path), DRAFT_DIGITS, random_entropy());
}

/* Whoever writes a named draft holds this, on a byte that no ring locks. */
static bool lock_draft(int fd)
{
    struct flock byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = INT32_MAX, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &byte) == 0;
}

static bool is_draft_name(const char *name)
{
    size_t prefix = strlen(DRAFT_PREFIX);
    return strncmp(name, DRAFT_PREFIX, prefix) == 0 && strlen(name) == prefix + DRAFT_DIGITS &&
           strspn(name + prefix, "0123456789abcdef") == DRAFT_DIGITS;
}

/* A killed process leaves its draft behind if that has a name. */
static void remove_abandoned_drafts(const char *path)
{
    DIR *folder = folder_open(FOLDER_OF(path));
    if (!folder)
        return;
    for (const struct dirent *each; (each = readdir(folder));) {
        int fd = is_draft_name(each->d_name)
                     ? file_open_in(dirfd(folder), each->d_name, O_RDWR | O_NOFOLLOW | O_NONBLOCK)
                     : -1;
        if (fd < 0)
            continue;
        struct stat facts;
        bool abandoned = fstat(fd, &facts) == 0 && facts.st_uid == geteuid() &&
                         time(NULL) - facts.st_mtime > ABANDONED_SECONDS && lock_draft(fd);
        close(fd);
        if (abandoned)
            unlinkat(dirfd(folder), each->d_name, 0);
    }
    closedir(folder);
}

bool draft_open(draft *file, const char *path)
{
    file->temporary[0] = '\0';
    file->fd = file_open(FOLDER_OF(path), O_TMPFILE | O_RDWR);
    if (file->fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
        remove_abandoned_drafts(path);
        name_temporary(file, path);
        file->fd = file_open(file->temporary, O_CREAT | O_EXCL | O_RDWR);
        if (file->fd >= 0)
            lock_draft(file->fd);
    }
    /* A umask could have taken away the owner's own access. */
    if (file->fd >= 0)
        fchmod(file->fd, 0600);
    return file->fd >= 0;
}

static bool link_descriptor(int fd, const char *path)
{
    return linkat(AT_FDCWD, FD_PATH(fd), AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

bool draft_publish(draft *file, const char *path, bool replace)
{
    /* Some file systems have no hard links, and others cannot rename without replacing. */
    if (!replace)
        return link_descriptor(file->fd, path) ||
               (errno != EEXIST && file->temporary[0] &&
                renameat2(AT_FDCWD, file->temporary, AT_FDCWD, path, RENAME_NOREPLACE) == 0);
    if (!file->temporary[0]) {
        name_temporary(file, path);
        if (!link_descriptor(file->fd, file->temporary))
            return false;
    }
    return rename(file->temporary, path) == 0;
}

bool folder_sync(const char *path)
{
    int fd = file_open(FOLDER_OF(path), O_RDONLY | O_DIRECTORY);
    /* Some folders may be written but not read, and some file systems cannot sync one. */
    bool synced = fd < 0 ? errno == EACCES : fsync(fd) == 0 || errno == EINVAL;
    if (fd >= 0)
        close(fd);
    return synced;
}

void draft_close(draft *file)
{
    if (file->fd >= 0)
        close(file->fd);
    if (file->temporary[0])
        unlink(file->temporary);
    *file = (draft){.fd = -1};
}
