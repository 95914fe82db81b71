/* What applies to a ring as a whole: its window, clearing it and ending its run. */
#include "shm/queue.h"
#include "shm/region.h"

#include <fcntl.h>
#include <inttypes.h>

const char *pxr_ring_name(const pxr_ring *ring)
{
    return ring->name;
}

const char *pxr_ring_path(const pxr_ring *ring)
{
    return ring->path;
}

const pxr_schema *pxr_ring_schema(const pxr_ring *ring)
{
    return ring->schema;
}

ring_facts ring_get_facts(const pxr_ring *ring)
{
    const region_config *config = &ring->config;
    uint64_t least = layout_least_step_bytes(config, ring->schema);
    uint64_t per_block = config->block_bytes / (least - sizeof(index_entry));
    return (ring_facts){.row = &ring->layout.row,
                        .base = ring->base,
                        .fd = ring->fd,
                        .mode = config->mode,
                        .codec = config->codec,
                        .level = config->level,
                        .on_disk = config->backing == PXR_BACKING_FILE,
                        .capacity_binds = config->capacity == config->slots,
                        .block_bytes = config->block_bytes,
                        .max_writers = config->writer_seats,
                        .slots = config->slots,
                        .most_steps = min_u64(config->slots, config->block_count * (per_block - 1)),
                        .memory = config->memory};
}

window ring_window(const pxr_ring *ring)
{
    /* `low` first, so that it is never above `head`. Pairs with try_claim(). */
    uint64_t low = atomic_load(&ring->state->low);
    uint64_t head = min_u64(atomic_load(&ring->state->head), INT64_MAX);
    /* A queue may hold a slow stream's step from any time since it was cleared. */
    if (ring->config.mode == PXR_REPLAY)
        low = max_u64(low, excess(head, ring->config.slots));
    return (window){min_u64(low, head), head};
}

uint64_t pxr_ring_length(const pxr_ring *ring)
{
    window now = ring_window(ring);
    if (ring->config.mode == PXR_REPLAY)
        return now.head - now.low;
    return min_u64(excess(now.head, atomic_load(&ring->state->released)), ring->config.slots);
}

int fail_not_held(const pxr_ring *ring, int64_t index, size_t position, pxr_error *error)
{
    window now = ring_window(ring);
    if (ring->config.mode == PXR_QUEUE)
        return fail(error, -ERANGE,
                    "index %" PRId64 " at position %zu is not held: it was released, or never "
                    "written. Use release=\"manual\", and leave out padding.",
                    index, position);
    return fail(error, -ERANGE,
                "index %" PRId64 " at position %zu is not held: the ring has steps from %" PRIu64
                " to below %" PRIu64 ", less any that a dying writer left unfinished.",
                index, position, now.low, now.head);
}

bool ring_is_shut_down(const pxr_ring *ring)
{
    return atomic_load(&ring->state->shut_down);
}

bool ring_is_memory_limited(const pxr_ring *ring)
{
    return peek(&ring->state->memory_limited);
}

uint32_t ring_clears(const pxr_ring *ring)
{
    return atomic_load(&ring->state->clears);
}

int fail_shut_down(const pxr_ring *ring, pxr_error *error)
{
    return fail(error, -ESHUTDOWN,
                "ring \"%s\" was shut down. The run is over: stop, or resume it.", ring->name);
}

void ring_wake_everyone(pxr_ring *ring)
{
    region_state *state = ring->state;
    event *events[] = {&state->on_step, &state->on_room, &state->on_request, &state->on_reply,
                       &state->on_weights};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        event_signal(events[i], WAKE_ALL);
}

void pxr_ring_clear(pxr_ring *ring)
{
    uint64_t head = atomic_load(&ring->state->head);
    raise_to(&ring->state->low, uint64_t, head);
    /* Before any release, so that a consumer that meets one knows why. */
    atomic_fetch_add(&ring->state->clears, 1);
    if (ring->config.mode == PXR_QUEUE)
        queue_finish_clear(ring);
    ring_wake_everyone(ring);
}

void pxr_ring_shutdown(pxr_ring *ring)
{
    atomic_store(&ring->state->shut_down, 1);
    ring_wake_everyone(ring);
}

static void forget_deaths(pxr_ring *ring)
{
    peers_reap(ring);
    for (peer_kind kind = 0; kind < PEER_KINDS; kind++)
        atomic_store(&ring->state->last_died[kind], 0);
    publisher_forget_if_dead(ring);
}

void job_begin(pxr_ring *ring)
{
    region_state *state = ring->state;
    /* A ring that is being created has no past, and no memory behind its tables yet. */
    if (seats_touched(ring) == 0 && !peek(&state->publisher_pid))
        return;
    forget_deaths(ring);
    poke(&state->ratio_slack, 0);
    poke(&state->streams_before_job, peek(&state->streams_opened));
    if (blocks_touched(ring) < ring->config.block_count)
        poke(&state->memory_limited, 0);
}

void pxr_ring_resume(pxr_ring *ring)
{
    forget_deaths(ring);
    atomic_store(&ring->state->shut_down, 0);
}

int pxr_ring_supervise(pxr_ring *ring, int restarting, pxr_error *error)
{
    handles_lock();
    int status = handle_lock_byte(ring, LOCK_SUPERVISOR, restarting ? F_RDLCK : F_UNLCK)
                     ? 0
                     : fail_errno(error, "cannot lock ring \"%s\"", ring->name);
    handles_unlock();
    ring_wake_everyone(ring);
    return status;
}
