/* A ring's figures, and those of its streams. */
#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/reaper.h"
#include "shm/log/ring.h"
#include "shm/region/division.h"
#include "shm/region/lifetime.h"

#include <sys/stat.h>

/* A sealed block counts whole, slack and evicted steps included, until its last step is gone. */
static void measure_blocks(const pxr_ring *ring, pxr_ring_stats *stats)
{
    uint64_t low = ring_window(ring).low;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        const block_entry *entry = &ring->blocks[number];
        uint32_t state = word_state(block_word(entry));
        stats->blocks_open += state == BLOCK_CLAIMED || state == BLOCK_OPEN;
        if (state < BLOCK_OPEN || block_is_spent(ring, entry, low))
            continue;
        uint64_t filled = peek(&entry->data_bytes) +
                          (uint64_t)block_committed(ring, entry).count * ring->layout.row.bytes;
        bool last_of_stream = !peek(&entry->next);
        stats->bytes_used += sizeof(block_entry) + min_u64(last_of_stream ? filled : UINT64_MAX,
                                                           ring->config.block_bytes);
    }
}

static void average_results(const region_state *state, pxr_ring_stats *stats)
{
    for (size_t i = 0; i < RECENT_EPISODES; i++) {
        uint64_t result = peek(&state->results[i]);
        float total;
        memcpy(&total, &result, sizeof total);
        stats->recent_episodes += result != 0;
        stats->episode_return += total;
        stats->episode_length += (double)(result >> 32);
    }
    stats->episode_return /= (double)max_u64(stats->recent_episodes, 1);
    stats->episode_length /= (double)max_u64(stats->recent_episodes, 1);
}

void pxr_ring_get_stats(pxr_ring *ring, pxr_ring_stats *stats)
{
    seats_reap(ring);
    const region_config *config = &ring->config;
    const region_state *state = ring->state;
    struct stat file = {0};
    fstat(ring->fd, &file);
    pxr_ring_stats full = {
        .size = sizeof full,
        .format_version = config->format_version,
        .mode = config->mode,
        .codec = config->codec,
        .max_error = config->max_error,
        .quality = config->quality,
        .level = config->level,
        .backing = config->backing,
        .keep = ring_outlives_users(ring),
        .shut_down = ring_is_shut_down(ring),
        .memory_limited = config->capacity && ring_is_memory_limited(ring),
        .writers_max = config->writer_seats,
        .replay_ratio = ring_replay_ratio(ring),
        .capacity = config->capacity ? config->capacity : config->slots,
        .steps = pxr_ring_length(ring),
        .episodes = peek(&state->episodes),
        .delivered = peek(&state->delivered),
        .bytes_limit = config->memory,
        .block_bytes = config->block_bytes,
        .blocks = ring_most_blocks(ring),
        .writers_died = peek(&state->writers_died),
        .stale_updates = peek(&state->stale_updates),
        .weights_version = peek(&state->weights_version),
        .reader_wait_ns = peek(&state->reader_wait_ns),
    };
    full.written = ring_window(ring).head;
    full.bytes_reserved = min_u64(minus_or_zero((uint64_t)file.st_blocks * 512,
                                                WEIGHT_COPIES * peek(&state->weights_capacity)),
                                  ring->layout.total_bytes);
    full.bytes_used = ring->layout.seats_offset +
                      full.steps * (sizeof(index_entry) + ring->layout.column_bytes) +
                      min_u64(peek(&state->updates), ring->layout.log_entries) * sizeof(uint64_t);
    measure_blocks(ring, &full);
    average_results(state, &full);
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        bool live = seat_is_live(&ring->seats[seat]);
        full.writers += live;
        full.writers_waiting += live && peek(&ring->seats[seat].waiting) != WAITING_NOT;
    }
    *stats = full;
}

int pxr_ring_next_stream(pxr_ring *ring, int64_t after, pxr_stream_stats *stats)
{
    seats_reap_if_due(ring);
    pxr_stream_stats best = {.size = sizeof best, .stream = INT64_MAX};
    uint32_t seats = (uint32_t)minus_or_zero(seats_touched(ring), FIRST_WRITER_SEAT);
    /* Ids mostly follow the seats, so listing them all need not take quadratic time. */
    for (uint32_t i = 0, start = peek(&ring->listed_seat); i < seats && best.stream - 1 != after;
         i++) {
        uint32_t seat = FIRST_WRITER_SEAT + (start + i) % seats;
        poke(&ring->listed_seat, seat - FIRST_WRITER_SEAT);
        const seat_entry *who = &ring->seats[seat];
        int64_t stream = seat_is_live(who) ? (int64_t)peek(&who->stream) : -1;
        if (stream >= 0 && stream > after && stream < best.stream)
            best = (pxr_stream_stats){.waiting = peek(&who->waiting) != WAITING_NOT,
                                      .stream = stream,
                                      .pid = peek(&who->pid),
                                      .last_index = (int64_t)(peek(&who->end_ticket) - 1),
                                      .steps = peek(&who->steps),
                                      .version = peek(&who->version),
                                      .wait_ns = peek(&who->wait_ns)};
    }
    if (best.stream == INT64_MAX)
        return -ENOENT;
    *stats = best;
    return 0;
}
