#include "shm/log/queue.h"

#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/claim.h"
#include "shm/log/index.h"
#include "shm/log/protocol.h"
#include "shm/log/reaper.h"

#include <inttypes.h>
#include <stdio.h>

/* How long a full queue, and one that is shut down, wait for a writer in the middle of a step. */
#define SETTLE_PATIENCE (50 * MILLISECOND)
#define DRAIN_PATIENCE (500 * MILLISECOND)

uint64_t queue_chains_started(const pxr_ring *ring)
{
    return atomic_load(&ring->state->chains_started);
}

bool streams_are_arriving(const pxr_ring *ring, uint64_t expected)
{
    uint64_t opened = streams_opened(ring);
    uint64_t by_this_job = minus_or_zero(opened, peek(&ring->state->streams_before_job));
    /* With none of its own, the job may only be reading what the last one left. */
    return (by_this_job ? by_this_job : opened) < expected;
}

/* Keep each stream's earliest block. False if the first scan missed one of the streams. */
static bool keep_earliest(block_list *chains)
{
    listed_block *found = chains->found.items;
    size_t kept = 0;
    block_list_sort_by_stream(chains);
    for (size_t start = 0, end = 0; start < chains->found.count; start = end) {
        bool in_first_scan = false;
        for (; end < chains->found.count && found[end].at.stream == found[start].at.stream; end++)
            in_first_scan |= found[end].scan == 0;
        if (!in_first_scan)
            return false;
        found[kept++] = found[start];
    }
    chains->found.count = kept;
    return true;
}

bool queue_list_chains(const pxr_ring *ring, block_list *chains)
{
    /* Twice: one scan can miss a block claimed behind it, and then see that block's successor. */
    do {
        block_list_clear(chains);
        while (chains->scans < 2) {
            if (!blocks_list(ring, chains))
                return false;
        }
    } while (!keep_earliest(chains));
    return true;
}

bool queue_stream_of(const pxr_ring *ring, uint64_t ticket, uint64_t *stream)
{
    uint32_t number;
    uint32_t row;
    if (!index_lookup(ring, ticket, &number, &row))
        return false;
    *stream = peek(&ring->blocks[number].stream);
    return true;
}

bool queue_next_live_stream(const pxr_ring *ring, uint32_t *writer, uint64_t *stream)
{
    while (FIRST_WRITER_SEAT + *writer < seats_touched(ring)) {
        const seat_entry *who = &ring->seats[FIRST_WRITER_SEAT + (*writer)++];
        if (seat_is_live(who)) {
            *stream = atomic_load(&who->stream);
            return true;
        }
    }
    return false;
}

void queue_note_place(pxr_ring *ring, const cursor *step)
{
    index_install(ring, step->header.ticket, step->block, step->row);
}

static uint64_t count_steps(const pxr_ring *ring, uint32_t number, uint32_t begin, uint32_t end)
{
    block_view view = block_contents(ring, number);
    uint64_t steps = 0;
    for (uint32_t row = begin; row < end; row++)
        steps += view_header(&view, row).flags & ROW_STEP;
    return steps;
}

void queue_release(pxr_ring *ring, const cursor *last)
{
    _Atomic uint64_t *mark = &ring->blocks[last->block].released;
    uint32_t end = last->row + 1;
    for (uint64_t seen = atomic_load(mark);
         word_generation(seen) == last->generation && (uint32_t)seen < end;) {
        /* Counted first: once the mark moves, a writer may take the block. */
        uint64_t steps = count_steps(ring, last->block, (uint32_t)seen, end);
        if (atomic_compare_exchange_strong(mark, &seen, (uint64_t)last->generation << 32 | end)) {
            protocol_passed(RELEASE_1_MARKED);
            atomic_fetch_add(&ring->state->released, steps);
            return;
        }
    }
}

void queue_finish_clear(pxr_ring *ring)
{
    /* By ticket, so that what is left of each stream has no gap, though writers go on meanwhile. */
    uint64_t low = ring_window(ring).low;
    for (uint32_t number = 0, count = blocks_touched(ring); low && number < count; number++) {
        cursor at;
        if (!cursor_enter(ring, number, &at))
            continue;
        block_view view = block_contents(ring, number);
        uint32_t end = block_committed(ring, &ring->blocks[number]).step_end;
        for (uint32_t row = at.row + 1; row < end; row++) {
            row_header header = view_header(&view, row);
            if (header.flags & ROW_STEP && header.ticket < low)
                at.row = row;
        }
        queue_release(ring, &at);
    }
    atomic_fetch_add(&ring->state->recounts_due, 1);
}

void queue_announce_room(pxr_ring *ring)
{
    event_signal(&ring->state->on_room, WAKE_ALL);
}

bool queue_recount(pxr_ring *ring)
{
    uint64_t released = atomic_load(&ring->state->released);
    uint64_t head = atomic_load(&ring->state->head);
    if (!seats_settle(ring, 0))
        return false;
    /* Steps below `head` are now committed or lost for good, and later ones are left out. */
    uint64_t held = 0;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        cursor at;
        if (!cursor_enter(ring, number, &at))
            continue;
        block_view view = block_contents(ring, number);
        uint64_t steps = 0;
        for (uint32_t row = at.row + 1, end = block_committed(ring, &ring->blocks[number]).step_end;
             row < end; row++) {
            row_header header = view_header(&view, row);
            steps += header.flags & ROW_STEP && header.ticket < head;
        }
        held += cursor_intact(ring, number, at.generation) ? steps : 0;
    }
    bool counted = atomic_compare_exchange_strong(&ring->state->released, &released,
                                                  minus_or_zero(head, held));
    queue_announce_room(ring);
    return counted;
}

void queue_recount_if_due(pxr_ring *ring, uint64_t *recounts_done)
{
    uint64_t due = atomic_load(&ring->state->recounts_due);
    if (due != *recounts_done && queue_recount(ring))
        *recounts_done = due;
}

bool queue_is_final(pxr_ring *ring, bool *settled)
{
    bool shut_down = ring_is_shut_down(ring);
    if (shut_down && !*settled)
        seats_settle(ring, DRAIN_PATIENCE);
    *settled = shut_down;
    return shut_down;
}

bool queue_writers_blocked(pxr_ring *ring)
{
    bool for_room = false;
    bool for_block = false;
    for (uint32_t seat = FIRST_WRITER_SEAT, count = seats_touched(ring); seat < count; seat++) {
        uint32_t waiting = seat_is_live(&ring->seats[seat])
                               ? atomic_load(&ring->seats[seat].waiting)
                               : WAITING_NOT;
        for_room |= waiting == WAITING_ROOM;
        for_block |= waiting == WAITING_BLOCK;
    }
    /* A flag outlives its cause until the writer runs again, so check the cause too. */
    bool blocked = (for_room && pxr_ring_length(ring) >= ring->config.slots) ||
                   (for_block && !block_available(ring));
    /* The steps that filled the queue may be the ones that complete a batch. */
    if (blocked)
        seats_settle(ring, SETTLE_PATIENCE);
    return blocked;
}

bool queue_reader_is_every_writer(const pxr_ring *ring, uint32_t writers)
{
    census count = seats_count_for(ring, SEAT_WRITER, peek(&ring->seats[SEAT_CONSUMER].thread));
    return count.live == writers && count.mine == writers;
}

const char *queue_size_advice(const pxr_ring *ring, uint64_t steps, char text[QUEUE_ADVICE_BYTES])
{
    uint64_t held = max_u64(pxr_ring_length(ring), 1);
    if (held >= ring->config.slots && ring->config.slots == ring->config.capacity) {
        snprintf(text, QUEUE_ADVICE_BYTES, "capacity=%" PRIu64, steps);
    } else {
        double memory = (double)ring->config.memory * (double)steps / (double)held;
        snprintf(text, QUEUE_ADVICE_BYTES, "about memory=%s",
                 SIZE_TEXT(memory < PXR_MAX_MEMORY ? (uint64_t)memory : PXR_MAX_MEMORY));
    }
    return text;
}
