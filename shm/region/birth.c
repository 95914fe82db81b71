#include "shm/region/birth.h"

#include "lib/error.h"
#include "lib/machine.h"
#include "lib/random.h"
#include "lib/space.h"
#include "shm/region/backing.h"
#include "shm/region/handles.h"
#include "shm/region/idle.h"
#include "shm/region/lifetime.h"
#include "shm/region/names.h"
#include "shm/region/sizing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A ring that grows on demand leaves this share of the memory or disk to everything else. */
#define SPARED_SHARE 5

struct unborn_ring {
    draft file;
    char path[PATH_MAX]; /* where the region will appear; "" for a memfd */
    char title[MEMFD_TITLE_BYTES];
};

static bool may_use_memfd(const pxr_ring_options *options)
{
    return !options->path && !wants_kept(options) && (!options->name || options->memfd_ok);
}

int room_to_grow(const pxr_ring_options *options, uint64_t *room, pxr_error *error)
{
    char resolved[PATH_MAX];
    if (options->path && !path_resolve(options->path, resolved))
        return fail_errno(error, "cannot create a ring at \"%.300s\"", options->path);
    const char *folder = options->path ? FOLDER_OF(resolved) : SHM_FOLDER;
    *room = may_use_memfd(options) ? machine_available_memory() : machine_room_in(folder);
    *room -= *room / SPARED_SHARE;
    return 0;
}

static int fail_no_room(const region_config *config, const char *path, uint64_t bytes,
                        pxr_error *error)
{
    /* The size that was asked for, rather than the whole blocks that fit in it. */
    bytes = config->reserved_at_once ? config->memory : bytes;
    if (config->backing == PXR_BACKING_FILE)
        return fail(error, -ENOSPC,
                    "cannot reserve %s for \"%.300s\": its disk has %s free. Lower memory=, or "
                    "choose another path=.",
                    SIZE_TEXT(bytes), path, SIZE_TEXT(machine_room_in(FOLDER_OF(path))));
    if (config->backing == PXR_BACKING_SHM && machine_free_space(SHM_FOLDER) < bytes)
        return fail(error, -ENOSPC,
                    "cannot reserve %s for ring \"%s\": " SHM_FOLDER " has %s free. Lower memory=, "
                    "start the container with --shm-size=%" PRIu64 "g, drop name= and keep=, or "
                    "use path= for a ring on disk.",
                    SIZE_TEXT(bytes), config->name, SIZE_TEXT(machine_free_space(SHM_FOLDER)),
                    (bytes >> 30) + 1);
    return fail(error, -ENOMEM,
                "cannot reserve %s for ring \"%s\": the machine and this process's cgroup have %s "
                "available. Lower memory=, raise the limit, or use path= for a ring on disk.",
                SIZE_TEXT(bytes), config->name, SIZE_TEXT(machine_available_memory()));
}

static uint32_t choose_backing(const region_config *config, const pxr_ring_options *options,
                               uint64_t total_bytes)
{
    if (options->path)
        return PXR_BACKING_FILE;
    /* The limit of a ring that grows on demand is a worst case, so half of it will do. */
    uint64_t wanted = config->reserved_at_once ? total_bytes : total_bytes / 2;
    return may_use_memfd(options) && machine_free_space(SHM_FOLDER) < wanted ? PXR_BACKING_MEMFD
                                                                             : PXR_BACKING_SHM;
}

/* Its name may be on another machine, where no reclaiming here would find it. */
void remove_if_abandoned(const char *path)
{
    int fd = file_open(path, O_RDWR | O_NONBLOCK);
    if (fd >= 0) {
        entry_retire(fd, NULL, path);
        close(fd);
    }
}

static int open_backing(unborn_ring *unborn, const region_config *config, const char *path,
                        pxr_error *error)
{
    if (path && !path_resolve(path, unborn->path))
        return fail_errno(error, "cannot create a ring at \"%.300s\"", path);
    if (entry_exists(config->name))
        return fail_taken("name", config->name, error);
    if (path)
        remove_if_abandoned(unborn->path);
    if (path && lstat(unborn->path, &(struct stat){0}) == 0)
        return fail(error, -EEXIST,
                    "the path \"%.300s\" is taken. Open that ring with exist_ok=True, "
                    "remove the file, or choose another path. A ring's file stays unless it was "
                    "made with keep=False.",
                    unborn->path);
    if (config->backing == PXR_BACKING_MEMFD) {
        memfd_title(unborn->title);
        unborn->file.fd = memfd_open(unborn->title);
        if (unborn->file.fd < 0 || fchmod(unborn->file.fd, 0600) != 0)
            return fail_errno(error, "cannot create a memfd");
        return 0;
    }
    if (!path)
        entry_path(config->name, unborn->path);
    if (!draft_open(&unborn->file, unborn->path))
        return fail_errno(error, "cannot create \"%.300s\"", unborn->path);
    return 0;
}

static void report_memfd(pxr_ring *ring)
{
    const region_config *config = &ring->config;
    uint64_t full = sizing_full_bytes(config, &ring->layout, ring->schema);
    char writers[96] = "";
    if (full < ring->layout.total_bytes)
        snprintf(writers, sizeof writers, ", with %s more for each of up to %u writers,",
                 SIZE_TEXT(config->block_bytes), config->writer_seats);
    ring_post_notice(ring, NOTICE_MEMFD,
                     "ring \"%s\" may need %s%s and " SHM_FOLDER " has %s free, so it is a memfd. "
                     "It works the same, but only within this container.",
                     config->name, SIZE_TEXT(full), writers,
                     SIZE_TEXT(machine_free_space(SHM_FOLDER)));
}

static int build(unborn_ring *unborn, region_config *config, const pxr_schema *schema,
                 const region_layout *layout, pxr_ring **ring, pxr_error *error)
{
    uint64_t upfront = backing_upfront_bytes(config, layout);
    const char *file = config->backing == PXR_BACKING_FILE ? unborn->path : NULL;
    /* Checked first, because overrunning a cgroup does not fail: it calls the OOM killer. */
    uint64_t room = config->backing == PXR_BACKING_MEMFD ? machine_available_memory()
                                                         : machine_room_in(FOLDER_OF(unborn->path));
    if (upfront > room)
        return fail_no_room(config, unborn->path, upfront, error);
    int fd = header_write(unborn->file.fd, config, schema, 0, SCHEMA_OFFSET) &&
                     ftruncate(unborn->file.fd, (off_t)layout->total_bytes) == 0
                 ? file_reopen(unborn->file.fd, O_RDWR)
                 : -1;
    if (fd < 0)
        return fail_errno(error, "cannot create ring \"%s\" of %s", config->name,
                          SIZE_TEXT(layout->total_bytes));
    int status = handle_attach(fd, config->name, file, ring, error);
    if (status)
        return status;
    if (!backing_commit_upfront(*ring)) {
        bool full = errno == ENOSPC || errno == ENOMEM;
        status = fail_errno(error, "cannot reserve %s for ring \"%s\"", SIZE_TEXT(upfront),
                            config->name);
        pxr_ring_close(*ring);
        /* Give back what was taken, so that the message has the true free space. */
        draft_close(&unborn->file);
        return full ? fail_no_room(config, unborn->path, upfront, error) : status;
    }
    atomic_store(&(*ring)->state->max_priority, bits_from_float(1));
    if (!file_has_fallocate((*ring)->fd))
        ring_post_notice(*ring, NOTICE_NO_FALLOCATE,
                         "the file system of ring \"%s\" has no fallocate, so space is reserved by "
                         "writing it out, which is slower. A local ext4 or XFS disk avoids that.",
                         config->name);
    if (config->backing == PXR_BACKING_MEMFD)
        report_memfd(*ring);
    return 0;
}

int ring_prepare(const region_config *planned, const pxr_schema *schema,
                 const pxr_ring_options *options, unborn_ring **out, pxr_ring **ring,
                 pxr_error *error)
{
    region_config config = *planned;
    region_layout layout;
    memset(config.name, 0, sizeof config.name);
    if (options->name)
        snprintf(config.name, sizeof config.name, "%s", options->name);
    else
        name_generate(config.name);
    config.keep = wants_kept(options)              ? KEEP_ALL
                  : options->keep && options->path ? KEEP_FILE
                                                   : KEEP_NOTHING;
    config.id = random_entropy() | 1;
    config.schema_bytes = (uint32_t)schema_stored_bytes(&config, schema);
    if (!layout_derive(&layout, &config, schema))
        return fail(error, -EINVAL, "no ring has this geometry. Use smaller steps.");
    config.backing = choose_backing(&config, options, layout.total_bytes);

    unborn_ring *unborn = calloc(1, sizeof *unborn);
    if (!unborn)
        return fail_no_memory(error, "a ring");
    unborn->file.fd = -1;
    int status = open_backing(unborn, &config, options->path, error);
    if (!status)
        status = build(unborn, &config, schema, &layout, ring, error);
    if (!status && options->path && !options->keep)
        ring_make_temporary(*ring);
    if (status)
        ring_abandon(unborn);
    else
        *out = unborn;
    return status;
}

void ring_abandon(unborn_ring *unborn)
{
    draft_close(&unborn->file);
    free(unborn);
}

int ring_announce(unborn_ring *unborn, pxr_ring *ring, pxr_error *error)
{
    int status = 0;
    uint32_t backing = ring->config.backing;
    if (backing != PXR_BACKING_MEMFD && !draft_publish(&unborn->file, unborn->path, false)) {
        if (errno != EEXIST)
            status = fail_errno(error, "cannot create \"%.300s\"", unborn->path);
        else
            status = ring->path ? fail_taken("path", ring->path, error)
                                : fail_taken("name", ring->name, error);
    } else if (backing != PXR_BACKING_SHM &&
               !entry_link(ring->name, ring->path ? ring->path : unborn->title) &&
               /* Whoever opened the file by its path meanwhile has registered the same name. */
               (errno != EEXIST || !entry_means(ring->name, ring->fd))) {
        status = entry_exists(ring->name)
                     ? fail_taken("name", ring->name, error)
                     : fail_errno(error, "cannot register ring \"%s\" in " SHM_FOLDER, ring->name);
        if (ring->path)
            unlink(ring->path);
    } else if (ring->path && !folder_sync(ring->path)) {
        status = fail_errno(error, "cannot create \"%.300s\"", ring->path);
        unlink(ring->path);
    }
    ring_abandon(unborn);
    return status;
}
