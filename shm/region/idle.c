#include "shm/region/idle.h"

#include "lib/error.h"
#include "lib/machine.h"
#include "shm/format/versions.h"
#include "shm/region/division.h"
#include "shm/region/lifetime.h"
#include "shm/region/locks.h"
#include "shm/region/names.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Every process that sweeps the idle rings has the lock for a moment, so it is waited for. */
static bool lock_unless_used(int fd)
{
    return byte_await_lock(fd, LOCK_USER, LOCKED_ALONE, SECOND);
}

int region_inspect(int fd, const char *label, region_header *header, pxr_error *error)
{
    struct stat facts;
    header->schema = NULL;
    if (fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode))
        return fail(error, -EBADMSG, "\"%.300s\" is not a pixring ring. Check the path.", label);
    int status = header_read(fd, 0, SCHEMA_OFFSET, label, header, error);
    if (status)
        return status;
    if ((uint64_t)facts.st_size < header->layout.total_bytes)
        return fail_damaged(error, label, "it is cut short");
    if (header->config.backing != PXR_BACKING_FILE)
        return 0;
    /* Pages of a file reach the disk in any order, so a crash of the machine leaves a mixture. */
    uint64_t boot = 0;
    status = read_stored(fd, &boot, sizeof boot, STATE_OFFSET + offsetof(region_state, boot_id),
                         label, error);
    if (status || !boot)
        return status;
    uint64_t this_boot = machine_boot_id();
    if (!this_boot)
        return fail_errno(error, "cannot open \"%.300s\"", label);
    if (boot != this_boot)
        return fail(
            error, -EBADMSG,
            "\"%.300s\" is damaged or in use: it was still open when its machine went down, "
            "or was left open on another. If that machine is still up, open and close it "
            "there. Otherwise remove it, and load a snapshot.",
            label);
    return 0;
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
    struct stat facts;
    if (fstat(fd, &facts) == 0 && facts.st_nlink == 0)
        return;
    if (boot && read_state(fd, offset) == boot && fdatasync(fd) == 0 &&
        file_write(fd, &clean, sizeof clean, STATE_OFFSET + offset))
        fdatasync(fd);
}

static void unlink_ring(int fd, const char *name, const char *file)
{
    if (name)
        entry_unlink(name, fd);
    if (file && file_is_at(fd, file))
        unlink(file);
}

bool entry_retire(int fd, const char *name, const char *file)
{
    /* While we hold this, nobody can become a user. */
    if (!byte_lock(fd, LOCK_USER, F_WRLCK))
        return false;
    /* Only the header has to be sound for a ring to say whether it is kept. */
    region_header header;
    bool ours = header_read(fd, 0, SCHEMA_OFFSET, "", &header, NULL) == 0;
    pxr_schema_free(header.schema);
    lifetime life = ours ? region_lifetime(fd, &header.config, file) : LIFETIME_KEPT;
    if (life == LIFETIME_USERS) {
        unlink_ring(fd, name, file);
    } else if (ours && file) {
        mark_clean(fd);
        if (name && (life == LIFETIME_FILE || strcmp(name, header.config.name) != 0))
            entry_unlink(name, fd);
    }
    byte_lock(fd, LOCK_USER, F_UNLCK);
    return life != LIFETIME_KEPT;
}

bool entry_drop_idle_file(const char *name)
{
    char file[PATH_MAX];
    int fd = entry_open(name, file);
    if (fd < 0)
        return false;
    bool idle = file[0] && lock_unless_used(fd);
    if (idle)
        entry_unlink(name, fd);
    byte_lock(fd, LOCK_USER, F_UNLCK);
    close(fd);
    return idle;
}

static bool reclaim_entry(const char *name)
{
    char file[PATH_MAX];
    if (!entry_is_own(name))
        return false;
    int fd = entry_open(name, file);
    /* That looks a second time, as a memfd may have changed hands behind the first search. */
    if (fd < 0)
        return errno == ENOENT && entry_drop_dangling(name);
    bool removed = entry_retire(fd, name, file[0] ? file : NULL);
    close(fd);
    return removed;
}

int pxr_reclaim(void)
{
    DIR *folder = folder_open(SHM_FOLDER);
    if (!folder)
        return 0;
    int count = 0;
    for (const char *name; (name = entry_next(folder));)
        count += reclaim_entry(name);
    closedir(folder);
    return count;
}

/* Something else may have been put at the path since the name was given, another ring too. */
static bool holds_ring_named(int fd, const char *name)
{
    region_config config = {0};
    bool is_whole = file_read(fd, &config, sizeof config, 0);
    return memcmp(config.magic, REGION_MAGIC, MAGIC_BYTES) == 0 &&
           (!is_whole || strncmp(config.name, name, sizeof config.name) == 0 ||
            byte_is_locked(fd, LOCK_USER));
}

int pxr_ring_remove(const char *name, int force, pxr_error *error)
{
    int status = name_check(name, error);
    if (status)
        return status;
    char file[PATH_MAX];
    int fd = entry_open(name, file);
    if (fd < 0 && errno != ENOENT && !force)
        status = errno != EXDEV
                     ? fail_errno(error, "cannot tell whether ring \"%s\" is in use", name)
                     : fail(error, -EBUSY,
                            "ring \"%s\" is a memfd in another pid namespace, and may be in use "
                            "there. Remove it from there, or by force.",
                            name);
    else if (fd >= 0 && !lock_unless_used(fd) && !force)
        status =
            fail(error, -EBUSY,
                 "ring \"%s\" is in use. Stop its processes first, or remove it by force.", name);
    else if (unlink(ENTRY_PATH(name)) != 0)
        status = errno == ENOENT
                     ? fail(error, -ENOENT, "there is no ring \"%s\". See pixring ls.", name)
                     : fail_errno(error, "cannot remove ring \"%s\"", name);
    else if (fd >= 0 && file[0] && holds_ring_named(fd, name))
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
    region_header header;
    struct stat facts;
    int fd = entry_open(entry->name, file);
    if (fd < 0) {
        entry->status = -errno;
        return;
    }
    entry->in_use = byte_is_locked(fd, LOCK_USER);
    entry->bytes_reserved = fstat(fd, &facts) == 0 ? (uint64_t)facts.st_blocks * 512 : 0;
    pxr_error error;
    entry->status = region_inspect(fd, entry->name, &header, &error);
    entry->is_newer = entry->status && failed_as_newer(&error);
    pxr_schema_free(header.schema);
    if (!entry->status) {
        region_config config = header.config;
        size_t gone = config.mode == PXR_QUEUE ? offsetof(region_state, released)
                                               : offsetof(region_state, low);
        uint64_t head = read_state(fd, offsetof(region_state, head));
        uint64_t most = division_cells(&config, read_state(fd, offsetof(region_state, division)));
        entry->steps = min_u64(minus_or_zero(head, read_state(fd, gone)), most);
        entry->backing = config.backing;
        entry->keep = region_lifetime(fd, &config, file[0] ? file : NULL) != LIFETIME_USERS;
        entry->mode = config.mode;
    }
    close(fd);
}

int pxr_ring_list(const char *after, pxr_ring_entry *entry, pxr_error *error)
{
    DIR *folder = folder_open(SHM_FOLDER);
    if (!folder)
        return fail_errno(error, "cannot list " SHM_FOLDER);
    pxr_ring_entry full = {.size = sizeof full};
    for (const char *name; (name = entry_next(folder));) {
        if (strcmp(name, after ? after : "") > 0 && (!full.name[0] || strcmp(name, full.name) < 0))
            snprintf(full.name, sizeof full.name, "%s", name);
    }
    closedir(folder);
    if (!full.name[0])
        return fail(error, -ENOENT, "there are no more rings.");
    describe_entry(&full);
    *entry = full;
    return 0;
}
