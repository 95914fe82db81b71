#include "shm/log/ring.h"

#include "lib/error.h"
#include "shm/log/seats.h"
#include "shm/region/division.h"
#include "shm/region/sizing.h"

#include <inttypes.h>

ring_facts ring_get_facts(const pxr_ring *ring)
{
    const region_config *config = &ring->config;
    uint64_t least = sizing_least_step_bytes(config, ring->schema);
    uint64_t per_block = config->block_bytes / (least - sizeof(index_entry));
    return (ring_facts){.row = &ring->layout.row,
                        .base = ring->base,
                        .fd = ring->fd,
                        .mode = config->mode,
                        .level = config->level,
                        .on_disk = config->backing == PXR_BACKING_FILE,
                        .capacity_binds = config->capacity == config->slots,
                        .block_bytes = config->block_bytes,
                        .max_writers = config->writer_seats,
                        .slots = config->slots,
                        .most_steps = min_u64(config->slots, config->block_count * (per_block - 1)),
                        .memory = config->memory,
                        .updates_kept = ring->layout.log_entries};
}

window ring_window_of(const pxr_ring *ring, uint64_t low, uint64_t head)
{
    /* A queue may hold a slow stream's step from any time since it was cleared. */
    if (ring->config.mode == PXR_REPLAY)
        low = max_u64(low, minus_or_zero(head, ring_cells(ring)));
    return (window){min_u64(low, head), head};
}

window ring_window(const pxr_ring *ring)
{
    /* `low` first, so that it is never above `head`. Pairs with try_claim(). */
    uint64_t low = atomic_load(&ring->state->low);
    return ring_window_of(ring, low, min_u64(atomic_load(&ring->state->head), INT64_MAX));
}

uint64_t pxr_ring_length(const pxr_ring *ring)
{
    window now = ring_window(ring);
    if (ring->config.mode == PXR_REPLAY)
        return now.head - now.low;
    return min_u64(minus_or_zero(now.head, atomic_load(&ring->state->released)),
                   ring->config.slots);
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

int check_written(window now, int64_t index, size_t position, pxr_error *error)
{
    if (index >= -1 && index < (int64_t)now.head)
        return 0;
    return fail(error, -ERANGE,
                "index %" PRId64 " at position %zu was never written: the ring has had %" PRIu64
                " steps. Pass the index of a batch.",
                index, position, now.head);
}

bool ring_is_shut_down(const pxr_ring *ring)
{
    return atomic_load(&ring->state->shut_down);
}

double ring_replay_ratio(const pxr_ring *ring)
{
    /* Pairs with put_in_force(): the credit counts from when this ratio was set. */
    uint64_t bits = atomic_load(&ring->state->ratio_set);
    double negated;
    memcpy(&negated, &bits, sizeof negated);
    if (!bits)
        return ring->config.replay_ratio;
    return -negated > 0 && -negated <= MAX_REPLAY_RATIO ? -negated : 0;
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
    event *events[] = {&state->on_step, &state->on_room, &state->on_request, &state->on_weights};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        event_signal(events[i], WAKE_ALL);
}

bool ring_has_history(const pxr_ring *ring)
{
    return has_feature(&ring->config, FEATURE_HISTORY);
}

uint64_t streams_before_job(const pxr_ring *ring)
{
    return peek(&ring->state->streams_before_job);
}

uint64_t streams_opened(const pxr_ring *ring)
{
    return atomic_load(&ring->state->streams_opened);
}

bool stream_is_live(const pxr_ring *ring, uint64_t stream)
{
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        if (seat_is_live(&ring->seats[seat]) && atomic_load(&ring->seats[seat].stream) == stream)
            return true;
    }
    return false;
}
