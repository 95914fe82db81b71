#include "shm/region/open.h"

#include "lib/error.h"
#include "shm/region/handles.h"
#include "shm/region/idle.h"
#include "shm/region/mapping.h"
#include "shm/region/names.h"

#include <fcntl.h>
#include <stdio.h>

static int fail_missing(const char *name, pxr_error *error)
{
    return fail(error, -ENOENT,
                "there is no ring \"%s\". See pixring ls; a ring goes with its last user unless it "
                "was made with keep=True. Open a ring on disk by its path.",
                name);
}

int pxr_ring_open(const char *name, pxr_ring **out, pxr_error *error)
{
    int status = name_check(name, error);
    if (status)
        return status;
    char file[PATH_MAX];
    int fd = entry_open(name, file);
    if (fd < 0 && errno == ENOENT)
        return fail_missing(name, error);
    if (fd < 0 && errno == EXDEV)
        return fail(error, -EXDEV,
                    "ring \"%s\" is a memfd in another pid namespace. Run in the same container, "
                    "or enlarge /dev/shm so that the ring fits there.",
                    name);
    if (fd < 0)
        return fail_errno(error, "cannot open ring \"%s\"", name);
    pxr_ring *ring;
    status = handle_attach(fd, name, file[0] ? file : NULL, &ring, error);
    if (status)
        return status;
    /* Its last user may have removed it before we became one. */
    return ring_hand_over(entry_means(name, ring->fd) ? 0 : fail_missing(name, error), ring, out);
}

static bool register_file(const char *name, const char *path, int fd)
{
    /* If the file was moved, its name still points to where it was. */
    return entry_link(name, path) || entry_means(name, fd) ||
           (entry_drop_dangling(name) && entry_link(name, path));
}

/* Other processes find a ring by its name, so a copy of a file needs one of its own. */
static bool name_file(pxr_ring *ring, const char *path, const char *wanted)
{
    if (wanted && !register_file(wanted, path, ring->fd) &&
        !(entry_drop_idle_file(wanted) && register_file(wanted, path, ring->fd)))
        return false;
    if (ring->name[0])
        return true;
    if (wanted || name_check(ring->config.name, NULL) == 0) {
        snprintf(ring->name, sizeof ring->name, "%.*s", PXR_MAX_NAME,
                 wanted ? wanted : ring->config.name);
        if (register_file(ring->name, path, ring->fd))
            return true;
    }
    name_generate(ring->name);
    return register_file(ring->name, path, ring->fd);
}

int ring_open_file(const char *path, const char *name, pxr_ring **out, pxr_error *error)
{
    char resolved[PATH_MAX];
    int fd = path_resolve(path, resolved) ? file_open(resolved, O_RDWR | O_NONBLOCK) : -1;
    if (fd < 0)
        return fail_errno(error, "cannot open the ring at \"%.300s\"", path);
    pxr_ring *ring;
    int status = handle_attach(fd, "", resolved, &ring, error);
    if (status)
        return status;
    handles_lock();
    if (!file_is_at(ring->fd, resolved))
        status = fail(error, -ENOENT,
                      "the ring at \"%.300s\" went with its last user. Make it without keep=False.",
                      path);
    else if (!name_file(ring, resolved, name))
        status = name && entry_exists(name)
                     ? fail_taken("name", name, error)
                     : fail_errno(error, "cannot register \"%.300s\" in /dev/shm", path);
    handles_unlock();
    return ring_hand_over(status, ring, out);
}

int pxr_ring_open_path(const char *path, pxr_ring **out, pxr_error *error)
{
    return ring_open_file(path, NULL, out, error);
}
