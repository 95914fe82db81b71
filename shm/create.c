/* Making a ring: checking the options, finding room for it, and giving it a name when it is whole.
 */
#include "lib/compress.h"
#include "lib/machine.h"
#include "lib/space.h"
#include "shm/directory.h"
#include "shm/region.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A ring that grows on demand leaves this share of the memory or disk to everything else. */
#define SPARED_SHARE 5

#define RIVAL_PATIENCE (30 * SECOND)
#define CREATION_ATTEMPTS 3

struct unborn_ring {
    draft file;
    char path[PATH_MAX]; /* where the region will appear; "" for a memfd */
    char title[MEMFD_TITLE_BYTES];
};

static int check_options(const pxr_ring_options *options, pxr_error *error)
{
    if (!options->capacity && !options->memory)
        return fail(error, -EINVAL, "a ring needs a size. Give capacity=, memory= or both.");
    if (options->capacity > PXR_MAX_CAPACITY)
        return fail(error, -EINVAL, "capacity=%" PRIu64 " is past the limit of %llu. Lower it.",
                    options->capacity, PXR_MAX_CAPACITY);
    if (options->memory > PXR_MAX_MEMORY)
        return fail(error, -EINVAL, "memory=%s is past the limit of %s. Lower it.",
                    SIZE_TEXT(options->memory), SIZE_TEXT(PXR_MAX_MEMORY));
    if (options->mode > PXR_QUEUE)
        return fail(error, -EINVAL, "mode %u is unknown. Use replay or queue.", options->mode);
    if (options->codec > PXR_CODEC_ZSTD)
        return fail(error, -EINVAL, "codec %u is unknown. Use raw, delta or zstd.", options->codec);
    if (options->level < COMPRESS_MIN_LEVEL || options->level > COMPRESS_MAX_LEVEL)
        return fail(error, -EINVAL, "level=%d is not one of zstd's. Use %d to %d.", options->level,
                    COMPRESS_MIN_LEVEL, COMPRESS_MAX_LEVEL);
    if (options->streams < 1 || options->streams > PXR_MAX_STREAMS)
        return fail(error, -EINVAL, "streams=%u is out of range. Use 1 to %d.", options->streams,
                    PXR_MAX_STREAMS);
    if (!(options->replay_ratio >= 0 && options->replay_ratio <= 1e9))
        return fail(error, -EINVAL, "replay_ratio=%g is out of range. Use a positive number.",
                    options->replay_ratio);
    if (options->replay_ratio > 0 && options->mode == PXR_QUEUE)
        return fail(error, -EINVAL,
                    "replay_ratio has no meaning in queue mode, which delivers each step once. "
                    "Drop one of the two.");
    return options->name ? name_check(options->name, error) : 0;
}

static bool may_use_memfd(const pxr_ring_options *options)
{
    return !options->path && !options->keep && (!options->name || options->memfd_ok);
}

/* Free bytes where the ring would go. */
static int room_for(const pxr_ring_options *options, uint64_t *room, pxr_error *error)
{
    char resolved[PATH_MAX];
    char folder[PATH_MAX];
    if (!options->path) {
        *room = may_use_memfd(options) ? machine_available_memory() : machine_room_in(SHM_FOLDER);
        return 0;
    }
    if (!path_resolve(options->path, resolved))
        return fail_errno(error, "cannot create a ring at \"%.300s\"", options->path);
    path_folder(resolved, folder);
    *room = machine_room_in(folder);
    return 0;
}

static int plan(region_config *config, const pxr_schema *schema, const pxr_ring_options *options,
                pxr_error *error)
{
    *config = (region_config){.mode = options->mode,
                              .codec = options->codec,
                              .level = options->level,
                              .reserved_at_once = options->memory != 0,
                              .field_count = pxr_schema_count(schema),
                              .schema_bytes = (uint32_t)schema_stored_bytes(schema),
                              .capacity = options->capacity,
                              .memory = options->memory,
                              .replay_ratio = options->replay_ratio};
    if (!options->memory) {
        uint64_t room = 0;
        int status = room_for(options, &room, error);
        if (status)
            return status;
        /* With too little room even for one writer, committing it says what is short. */
        room = max_u64(room - room / SPARED_SHARE, layout_memory_for(config, schema, 1));
        config->memory = min_u64(layout_worst_case(config, schema, options->streams), room);
    }
    return layout_plan(config, schema, options->streams, error);
}

static int fail_no_room(const region_config *config, const char *path, uint64_t bytes,
                        pxr_error *error)
{
    char folder[PATH_MAX];
    path_folder(path, folder);
    /* The size that was asked for, rather than the whole blocks that fit in it. */
    bytes = config->reserved_at_once ? config->memory : bytes;
    if (config->backing == PXR_BACKING_FILE)
        return fail(error, -ENOSPC,
                    "cannot reserve %s for \"%.300s\": its disk has %s free. Lower memory=, or "
                    "choose another path=.",
                    SIZE_TEXT(bytes), path, SIZE_TEXT(machine_room_in(folder)));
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

int fail_taken(const char *what, const char *text, pxr_error *error)
{
    return fail(error, -EEXIST,
                "the %s \"%.300s\" is taken. Open that ring, remove it, or choose another %s.",
                what, text, what);
}

/* Its name may be on another machine, where no reclaiming here would find it. */
static void remove_if_abandoned(const char *path)
{
    int fd = file_open(path, O_RDWR | O_NONBLOCK);
    if (fd >= 0) {
        entry_retire(fd, NULL, path);
        close(fd);
    }
}

static int check_unused(const char *name, const char *file, pxr_error *error)
{
    struct stat facts;
    if (entry_exists(name))
        return fail_taken("name", name, error);
    if (file)
        remove_if_abandoned(file);
    return file && lstat(file, &facts) == 0 ? fail_taken("path", file, error) : 0;
}

static int open_backing(unborn_ring *unborn, const region_config *config, const char *path,
                        pxr_error *error)
{
    if (path && !path_resolve(path, unborn->path))
        return fail_errno(error, "cannot create a ring at \"%.300s\"", path);
    int status = check_unused(config->name, path ? unborn->path : NULL, error);
    if (status)
        return status;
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

static bool write_header(int fd, region_config *config, const pxr_schema *schema, uint64_t size)
{
    uint8_t *stored = malloc(config->schema_bytes);
    if (!stored)
        return false;
    schema_store(schema, stored);
    header_seal(config, stored);
    bool written = file_write(fd, config, sizeof *config, 0) &&
                   file_write(fd, stored, config->schema_bytes, SCHEMA_OFFSET) &&
                   ftruncate(fd, (off_t)size) == 0;
    free(stored);
    return written;
}

/* Checked first, because overrunning a cgroup does not fail: it calls the OOM killer. */
static bool has_room(const region_config *config, const char *path, uint64_t bytes)
{
    char folder[PATH_MAX];
    path_folder(path, folder);
    return bytes <= (config->backing == PXR_BACKING_MEMFD ? machine_available_memory()
                                                          : machine_room_in(folder));
}

static int build(unborn_ring *unborn, region_config *config, const pxr_schema *schema,
                 const region_layout *layout, pxr_ring **ring, pxr_error *error)
{
    uint64_t upfront = config->reserved_at_once ? layout->total_bytes : layout->mailboxes_offset;
    const char *file = config->backing == PXR_BACKING_FILE ? unborn->path : NULL;
    if (!has_room(config, unborn->path, upfront))
        return fail_no_room(config, unborn->path, upfront, error);
    int fd = write_header(unborn->file.fd, config, schema, layout->total_bytes)
                 ? file_reopen(unborn->file.fd, O_RDWR)
                 : -1;
    if (fd < 0)
        return fail_errno(error, "cannot create ring \"%s\" of %s", config->name,
                          SIZE_TEXT(layout->total_bytes));
    int status = handle_attach(fd, config->name, file, ring, error);
    if (status)
        return status;
    if (!backing_commit(*ring, 0, upfront)) {
        bool full = errno == ENOSPC || errno == ENOMEM;
        status = fail_errno(error, "cannot reserve %s for ring \"%s\"", SIZE_TEXT(upfront),
                            config->name);
        pxr_ring_close(*ring);
        /* Give back what was taken, so that the message has the true free space. */
        draft_close(&unborn->file);
        return full ? fail_no_room(config, unborn->path, upfront, error) : status;
    }
    const float first_priority = 1;
    uint32_t bits;
    memcpy(&bits, &first_priority, sizeof bits);
    atomic_store(&(*ring)->state->max_priority, bits);
    if (!file_has_fallocate((*ring)->fd))
        ring_post_notice(*ring, NOTICE_NO_FALLOCATE,
                         "the file system of ring \"%s\" has no fallocate, so space is reserved by "
                         "writing it out, which is slower. A local ext4 or XFS disk avoids that.",
                         config->name);
    if (config->backing == PXR_BACKING_MEMFD)
        ring_post_notice(*ring, NOTICE_MEMFD,
                         "ring \"%s\" may need %s and " SHM_FOLDER
                         " has %s free, so it is a memfd. "
                         "It works the same, but only within this container.",
                         config->name, SIZE_TEXT(layout->total_bytes),
                         SIZE_TEXT(machine_free_space(SHM_FOLDER)));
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
    config.keep = options->keep != 0;
    config.schema_bytes = (uint32_t)schema_stored_bytes(schema);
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

static int create(const pxr_schema *schema, const pxr_ring_options *options, pxr_ring **out,
                  pxr_error *error)
{
    region_config config;
    unborn_ring *unborn = NULL;
    pxr_ring *ring = NULL;
    pxr_reclaim();
    int status = plan(&config, schema, options, error);
    if (!status)
        status = ring_prepare(&config, schema, options, &unborn, &ring, error);
    if (status || !ring)
        return status;
    status = ring_announce(unborn, ring, error);
    if (status)
        pxr_ring_close(ring);
    else
        *out = ring;
    return status;
}

static int join(const pxr_schema *schema, const pxr_ring_options *options, pxr_ring **out,
                pxr_error *error)
{
    pxr_ring *ring;
    int status = options->path ? ring_open_file(options->path, options->name, &ring, error)
                               : pxr_ring_open(options->name, &ring, error);
    if (status)
        return status;
    status = schema_check_same(ring->schema, schema, ring->name, error);
    if (!status && ring->config.mode != options->mode)
        status = fail(error, -EINVAL,
                      "ring \"%s\" is in %s mode, and this process asked for the other. Give every "
                      "process the same mode=.",
                      ring->name, ring->config.mode == PXR_QUEUE ? "queue" : "replay");
    if (status)
        pxr_ring_close(ring);
    else
        *out = ring;
    return status;
}

/*
 * Rivals take turns, or each would reserve the whole ring and all but one throw it away. It is only
 * a courtesy: the name decides who wins, so a stopped rival is waited for only so long.
 */
static int hold_creation_turn(void)
{
    int folder = file_open(SHM_FOLDER, O_RDONLY | O_DIRECTORY);
    for (int64_t deadline = clock_now() + RIVAL_PATIENCE;
         folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         clock_now() < deadline;)
        clock_sleep(2 * MILLISECOND);
    return folder;
}

static int create_or_join(const pxr_schema *schema, const pxr_ring_options *options,
                          pxr_ring **ring, pxr_error *error)
{
    char file[PATH_MAX];
    pxr_reclaim();
    if (path_resolve(options->path, file))
        remove_if_abandoned(file);
    int status = join(schema, options, ring, error);
    if (status != -ENOENT)
        return status;
    int turn = hold_creation_turn();
    status = join(schema, options, ring, error);
    if (status == -ENOENT && options->path && options->name)
        entry_drop_idle_file(options->name);
    /* A rival that took no turn may win the name, and may be gone again before we join it. */
    for (int attempt = 0; status == -ENOENT && attempt < CREATION_ATTEMPTS; attempt++) {
        status = create(schema, options, ring, error);
        if (status != -EEXIST || attempt == CREATION_ATTEMPTS - 1)
            break;
        status = join(schema, options, ring, error);
    }
    if (turn >= 0) {
        flock(turn, LOCK_UN);
        close(turn);
    }
    return status;
}

int pxr_ring_create(const pxr_schema *schema, const pxr_ring_options *given, pxr_ring **ring,
                    pxr_error *error)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    int status = struct_import(&options, sizeof options, given, "pxr_ring_options", error);
    if (!status)
        status = check_options(&options, error);
    if (status)
        return status;
    return options.exist_ok && (options.name || options.path)
               ? create_or_join(schema, &options, ring, error)
               : create(schema, &options, ring, error);
}
