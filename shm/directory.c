#include "shm/directory.h"

#include "lib/machine.h"
#include "lib/random.h"
#include "shm/region.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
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

void entry_path(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, SHM_FOLDER "/" PREFIX "%s", name);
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
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (fd >= 0 && !is_memfd_of(AT_FDCWD, path, title)) {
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
    char path[PATH_MAX];
    char target[PATH_MAX];
    struct stat entry;
    entry_path(name, path);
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
    return file_open(file, OPEN_FLAGS);
}

bool entry_exists(const char *name)
{
    char path[PATH_MAX];
    struct stat facts;
    entry_path(name, path);
    return lstat(path, &facts) == 0;
}

bool entry_is_file(const char *name)
{
    char path[PATH_MAX];
    char target[PATH_MAX];
    entry_path(name, path);
    return read_link(AT_FDCWD, path, target) && target[0] == '/';
}

bool entry_link(const char *name, const char *target)
{
    char path[PATH_MAX];
    entry_path(name, path);
    return symlink(target, path) == 0;
}

static struct flock one_byte(uint64_t byte, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
}

bool byte_lock(int fd, uint64_t byte, short type)
{
    struct flock range = one_byte(byte, type);
    return fcntl(fd, F_OFD_SETLK, &range) == 0;
}

bool byte_is_locked(int fd, uint64_t byte)
{
    struct flock range = one_byte(byte, F_WRLCK);
    /* If the kernel cannot tell, the holder counts as alive. */
    return fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

bool byte_is_shared(int fd, uint64_t byte)
{
    struct flock range = one_byte(byte, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_RDLCK;
}

bool entry_means(const char *name, int fd)
{
    char path[PATH_MAX];
    char title[PATH_MAX];
    char own[PATH_MAX];
    entry_path(name, path);
    snprintf(own, sizeof own, "/proc/self/fd/%d", fd);
    return file_is_at(fd, path) ||
           (read_link(AT_FDCWD, path, title) && is_memfd_of(AT_FDCWD, own, title));
}

/* Remove the entry, unless it has come to mean another ring. */
static void unlink_entry(const char *name, int fd)
{
    char path[PATH_MAX];
    entry_path(name, path);
    if (entry_means(name, fd))
        unlink(path);
}

/* Only the header has to be sound for a ring to say whether it is kept. */
static bool read_config(int fd, region_config *config)
{
    pxr_schema *schema = NULL;
    region_layout layout;
    int status = header_read(fd, 0, SCHEMA_OFFSET, "", config, &schema, &layout, NULL);
    pxr_schema_free(schema);
    return status == 0;
}

static uint64_t read_state(int fd, size_t offset)
{
    uint64_t value = 0;
    file_read(fd, &value, sizeof value, STATE_OFFSET + offset);
    return value;
}

/* The data must reach the disk before the mark that says it has. */
static void mark_clean(int fd)
{
    const uint64_t clean = 0;
    const size_t offset = offsetof(region_state, boot_id);
    uint64_t boot = machine_boot_id();
    if (boot && read_state(fd, offset) == boot && fdatasync(fd) == 0 &&
        file_write(fd, &clean, sizeof clean, STATE_OFFSET + offset))
        fdatasync(fd);
}

static void unlink_ring(int fd, const char *name, const char *file)
{
    if (name)
        unlink_entry(name, fd);
    if (file && file_is_at(fd, file))
        unlink(file);
}

bool entry_retire(int fd, const char *name, const char *file)
{
    /* While we hold this, nobody can become a user. */
    if (!byte_lock(fd, LOCK_USER, F_WRLCK))
        return false;
    region_config config;
    bool ours = read_config(fd, &config);
    if (ours && !config.keep) {
        unlink_ring(fd, name, file);
    } else if (ours && file) {
        mark_clean(fd);
        if (name && strcmp(name, config.name) != 0)
            unlink_entry(name, fd);
    }
    byte_lock(fd, LOCK_USER, F_UNLCK);
    return ours && !config.keep;
}

static bool stat_own_entry(const char *name, struct stat *facts)
{
    char path[PATH_MAX];
    entry_path(name, path);
    return lstat(path, facts) == 0 && facts->st_uid == geteuid();
}

bool entry_drop_dangling(const char *name)
{
    char path[PATH_MAX];
    struct stat before;
    struct stat after;
    if (!stat_own_entry(name, &before) || !S_ISLNK(before.st_mode))
        return false;
    int fd = entry_open(name, path);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 || errno != ENOENT)
        return false;
    entry_path(name, path);
    return lstat(path, &after) == 0 && after.st_ino == before.st_ino && unlink(path) == 0;
}

bool entry_drop_idle_file(const char *name)
{
    char file[PATH_MAX];
    int fd = entry_open(name, file);
    if (fd < 0)
        return false;
    bool idle = file[0] && byte_lock(fd, LOCK_USER, F_WRLCK);
    if (idle)
        unlink_entry(name, fd);
    byte_lock(fd, LOCK_USER, F_UNLCK);
    close(fd);
    return idle;
}

static bool reclaim_entry(const char *name)
{
    char file[PATH_MAX];
    struct stat facts;
    if (!stat_own_entry(name, &facts))
        return false;
    int fd = entry_open(name, file);
    /* That looks a second time, as a memfd may have changed hands behind the first search. */
    if (fd < 0)
        return errno == ENOENT && entry_drop_dangling(name);
    bool removed = entry_retire(fd, name, file[0] ? file : NULL);
    close(fd);
    return removed;
}

static const char *next_name(DIR *folder)
{
    for (struct dirent *each; (each = readdir(folder));) {
        if (strncmp(each->d_name, PREFIX, strlen(PREFIX)) == 0)
            return each->d_name + strlen(PREFIX);
    }
    return NULL;
}

int pxr_reclaim(void)
{
    DIR *folder = folder_open(SHM_FOLDER);
    if (!folder)
        return 0;
    int count = 0;
    for (const char *name; (name = next_name(folder));)
        count += reclaim_entry(name);
    closedir(folder);
    return count;
}

int pxr_ring_remove(const char *name, int force, pxr_error *error)
{
    int status = name_check(name, error);
    if (status)
        return status;
    char path[PATH_MAX];
    char file[PATH_MAX];
    char magic[MAGIC_BYTES];
    entry_path(name, path);
    int fd = entry_open(name, file);
    if (fd < 0 && errno != ENOENT && !force)
        status = errno != EXDEV
                     ? fail_errno(error, "cannot tell whether ring \"%s\" is in use", name)
                     : fail(error, -EBUSY,
                            "ring \"%s\" is a memfd in another pid namespace, and may be in use "
                            "there. Remove it from there, or by force.",
                            name);
    else if (fd >= 0 && !byte_lock(fd, LOCK_USER, F_WRLCK) && !force)
        status =
            fail(error, -EBUSY,
                 "ring \"%s\" is in use. Stop its processes first, or remove it by force.", name);
    else if (unlink(path) != 0)
        status = errno == ENOENT
                     ? fail(error, -ENOENT, "there is no ring \"%s\". See pixring ls.", name)
                     : fail_errno(error, "cannot remove ring \"%s\"", name);
    /* Something else may have been put at the path since. */
    else if (fd >= 0 && file[0] && file_read(fd, magic, sizeof magic, 0) &&
             memcmp(magic, REGION_MAGIC, sizeof magic) == 0)
        unlink_ring(fd, NULL, file);
    if (fd >= 0) {
        byte_lock(fd, LOCK_USER, F_UNLCK);
        close(fd);
    }
    return status;
}

static void describe_entry(pxr_ring_entry *entry)
{
    char file[PATH_MAX];
    region_config config;
    region_layout layout;
    pxr_schema *schema = NULL;
    struct stat facts;
    int fd = entry_open(entry->name, file);
    if (fd < 0) {
        entry->status = -errno;
        return;
    }
    entry->in_use = byte_is_locked(fd, LOCK_USER);
    entry->bytes_reserved = fstat(fd, &facts) == 0 ? (uint64_t)facts.st_blocks * 512 : 0;
    entry->status = header_read_region(fd, entry->name, &config, &schema, &layout, NULL);
    pxr_schema_free(schema);
    if (!entry->status) {
        size_t gone = config.mode == PXR_QUEUE ? offsetof(region_state, released)
                                               : offsetof(region_state, low);
        uint64_t head = read_state(fd, offsetof(region_state, head));
        entry->steps = min_u64(excess(head, read_state(fd, gone)), config.slots);
        entry->backing = config.backing;
        entry->keep = config.keep;
        entry->mode = config.mode;
    }
    close(fd);
}

int pxr_ring_list(const char *after, pxr_ring_entry *entry, pxr_error *error)
{
    DIR *folder = folder_open(SHM_FOLDER);
    if (!folder)
        return fail_errno(error, "cannot list " SHM_FOLDER);
    pxr_ring_entry full = {0};
    for (const char *name; (name = next_name(folder));) {
        if (strcmp(name, after ? after : "") > 0 && (!full.name[0] || strcmp(name, full.name) < 0))
            snprintf(full.name, sizeof full.name, "%s", name);
    }
    closedir(folder);
    if (!full.name[0])
        return fail(error, -ENOENT, "there are no more rings.");
    describe_entry(&full);
    struct_export(entry, &full, sizeof full);
    return 0;
}
