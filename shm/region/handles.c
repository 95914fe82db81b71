#include "shm/region/handles.h"

#include "lib/files.h"
#include "lib/machine.h"
#include "shm/region/backing.h"
#include "shm/region/idle.h"
#include "shm/region/job.h"
#include "shm/region/lifetime.h"
#include "shm/region/locks.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The last user of a large file holds the lock while it is written out. */
#define JOIN_PATIENCE (60 * SECOND)

uint32_t fork_generation;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pxr_ring *handles;

void handles_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void handles_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* A child that kept the descriptor would keep its parent's seats alive after the parent died. */
static void after_fork_in_child(void)
{
    fork_generation++;
    for (pxr_ring *ring = handles; ring; ring = ring->next) {
        close_descriptor(&ring->seat_fd);
        ring->publishing = ring->has_published = false;
        ring->updating = 0;
    }
    handles_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(handles_lock, handles_unlock, after_fork_in_child);
}

bool handle_lock_byte(pxr_ring *ring, uint64_t byte, short type)
{
    if (ring->seat_fd < 0)
        ring->seat_fd = file_reopen(ring->fd, O_RDWR);
    return ring->seat_fd >= 0 && byte_lock(ring->seat_fd, byte, type);
}

/* Closing rather than unlocking leaves the lock to any forked child that shares it. */
static void stop_using(pxr_ring *ring)
{
    if (ring->user_fd < 0)
        return;
    close_descriptor(&ring->user_fd);
    int probe = file_reopen(ring->fd, O_RDWR);
    if (probe >= 0)
        entry_retire(probe, ring->name, ring->path);
    close_descriptor(&probe);
}

/* Mappings stay, because other threads may still be running. */
__attribute__((destructor)) static void leave_at_exit(void)
{
    handles_lock();
    for (pxr_ring *ring = handles; ring; ring = ring->next)
        stop_using(ring);
    handles_unlock();
}

static void handle_free(pxr_ring *ring)
{
    if (ring->base)
        munmap(ring->base, ring->layout.total_bytes);
    close_descriptor(&ring->seat_fd);
    close_descriptor(&ring->user_fd);
    close_descriptor(&ring->fd);
    pxr_schema_free(ring->schema);
    free(ring->path);
    free(ring);
}

static int become_user(pxr_ring *ring, const char *label, bool *first, pxr_error *error)
{
    ring->user_fd = file_reopen(ring->fd, O_RDWR);
    if (ring->user_fd < 0)
        return fail_errno(error, "cannot open \"%.300s\" through /proc", label);
    /* Whoever opens an idle file by its path wants what is in it, so from then on it stays. */
    bool has_jobs = ring_outlives_users(ring) || !ring->name[0];
    /* If nobody else uses the ring, take the lock alone, so that others wait for job_begin(). */
    lock_mode taken = byte_await_lock(ring->user_fd, LOCK_USER,
                                      has_jobs ? LOCKED_EITHER : LOCKED_SHARED, JOIN_PATIENCE);
    *first = taken == LOCKED_ALONE;
    if (!taken && errno == EAGAIN)
        return fail(error, -EBUSY,
                    "\"%.300s\" is being opened or closed by a process that makes no progress. "
                    "Resume or end that process.",
                    label);
    return taken ? 0 : fail_errno(error, "cannot lock \"%.300s\"", label);
}

static int map_region(pxr_ring *ring, const char *label, pxr_error *error)
{
    const region_layout *layout = &ring->layout;
    ring->base = backing_map(ring->fd, &ring->config, layout->total_bytes);
    if (!ring->base)
        return fail(error, -ENOMEM,
                    "cannot map %s for \"%.300s\". Raise the address-space limit (ulimit -v), or "
                    "give a smaller memory=.",
                    SIZE_TEXT(layout->total_bytes), label);
    ring->state = (void *)(ring->base + STATE_OFFSET);
    ring->seats = (void *)(ring->base + layout->seats_offset);
    ring->blocks = (void *)(ring->base + layout->table_offset);
    ring->update_log = (void *)(ring->base + layout->log_offset);
    ring->index = (void *)(ring->base + layout->index_offset);
    static _Atomic uint64_t all_backed = UINT64_MAX;
    bool lazy = has_feature(&ring->config, FEATURE_LAZY_TABLES);
    ring->index_table = (lazy_table){lazy ? &ring->state->tickets_backed : &all_backed,
                                     layout->index_offset, ring->config.slots, sizeof *ring->index};
    ring->log_table =
        (lazy_table){lazy ? &ring->state->updates_backed : &all_backed, layout->log_offset,
                     layout->log_entries, sizeof *ring->update_log};
    ring->column_table =
        (lazy_table){lazy && layout->column_bytes ? &ring->state->columns_backed : &all_backed,
                     layout->columns_offset + layout->spares * layout->column_bytes, layout->cells,
                     layout->column_bytes};
    return 0;
}

/* The mark must reach the disk before any step does. */
static int mark_in_use(pxr_ring *ring, const char *label, pxr_error *error)
{
    uint64_t boot = machine_boot_id();
    if (!boot || (atomic_exchange(&ring->state->boot_id, boot) == 0 &&
                  msync(ring->base, SCHEMA_OFFSET, MS_SYNC) != 0))
        return fail_errno(error, "cannot write \"%.300s\"", label);
    return 0;
}

static int handle_fill(pxr_ring *ring, const char *label, pxr_error *error)
{
    bool first = false;
    region_header header = {0};
    int status = region_inspect(ring->fd, label, &header, error);
    ring->config = header.config;
    ring->layout = header.layout;
    ring->schema = header.schema;
    if (!status)
        status = become_user(ring, label, &first, error);
    if (!status)
        status = map_region(ring, label, error);
    if (!status && first) {
        ring_spare_file(ring);
        job_begin(ring);
        if (!byte_lock(ring->user_fd, LOCK_USER, F_RDLCK))
            status = fail_errno(error, "cannot lock \"%.300s\"", label);
    }
    if (!status && ring->path && !backing_fill_holes(ring))
        status = fail_errno(error, "cannot reserve the space that \"%.300s\" lacks", label);
    if (!status && ring->config.backing == PXR_BACKING_FILE)
        status = mark_in_use(ring, label, error);
    return status;
}

/* Another reference to the handle on this file if there is one, else `fresh` as that handle. */
static pxr_ring *share_handle(const struct stat *facts, pxr_ring *fresh)
{
    handles_lock();
    pxr_ring *ring = handles;
    while (ring && (ring->device != facts->st_dev || ring->inode != facts->st_ino))
        ring = ring->next;
    if (!ring && fresh) {
        fresh->next = handles;
        handles = ring = fresh;
    }
    if (ring)
        ring->references++;
    handles_unlock();
    return ring;
}

int handle_attach(int fd, const char *name, const char *path, pxr_ring **out, pxr_error *error)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0) {
        int status = fail_errno(error, "cannot open \"%.300s\"", path ? path : name);
        close(fd);
        return status;
    }
    *out = share_handle(&facts, NULL);
    pxr_ring *ring = *out ? NULL : calloc(1, sizeof *ring);
    if (!ring) {
        close(fd);
        return *out ? 0 : fail_no_memory(error, "a ring");
    }
    ring->fd = fd;
    ring->user_fd = ring->seat_fd = -1;
    ring->device = facts.st_dev;
    ring->inode = facts.st_ino;
    ring->path = path ? strdup(path) : NULL;
    snprintf(ring->name, sizeof ring->name, "%s", name);
    int status = path && !ring->path ? fail_no_memory(error, "a ring")
                                     : handle_fill(ring, path ? path : name, error);
    if (!status)
        *out = share_handle(&facts, ring);
    if (*out != ring)
        handle_free(ring);
    return status;
}

pxr_ring *ring_retain(pxr_ring *ring)
{
    handles_lock();
    ring->references++;
    handles_unlock();
    return ring;
}

int ring_hand_over(int status, pxr_ring *ring, pxr_ring **out)
{
    if (status)
        pxr_ring_close(ring);
    else
        *out = ring;
    return status;
}

void pxr_ring_close(pxr_ring *ring)
{
    if (!ring)
        return;
    handles_lock();
    bool last = --ring->references == 0;
    if (last) {
        pxr_ring **link = &handles;
        while (*link != ring)
            link = &(*link)->next;
        *link = ring->next;
        publisher_leave(ring);
        close_descriptor(&ring->seat_fd);
    }
    handles_unlock();
    if (last) {
        stop_using(ring);
        handle_free(ring);
    }
}
