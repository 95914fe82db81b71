#include "shm/log/blocks.h"

#include "lib/error.h"
#include "shm/log/index.h"
#include "shm/log/protocol.h"
#include "shm/log/ring.h"
#include "shm/log/seats.h"
#include "shm/region/backing.h"

#include <inttypes.h>

typedef struct victim {
    uint32_t number;
    uint64_t word;
    uint64_t end_ticket; /* 0 if taking it evicts nothing */
} victim;

bool block_is_spent(const pxr_ring *ring, const block_entry *entry, uint64_t low)
{
    if (ring->config.mode == PXR_REPLAY)
        return peek(&entry->end_ticket) <= low;
    /* Pairs with the exchange in queue_release(): the consumer has finished reading. */
    return (uint32_t)atomic_load(&entry->released) >= block_committed(ring, entry).step_end;
}

/* A block that nobody needs or, in replay mode, the sealed one with the smallest last ticket. */
static victim choose(const pxr_ring *ring)
{
    victim best = {.number = NO_BLOCK, .end_ticket = UINT64_MAX};
    uint64_t low = ring_window(ring).low;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        const block_entry *entry = &ring->blocks[number];
        uint64_t word = block_word(entry);
        if (word_state(word) == BLOCK_FREE)
            return (victim){number, word, 0};
        if (word_state(word) != BLOCK_SEALED)
            continue;
        if (block_is_spent(ring, entry, low))
            return (victim){number, word, 0};
        uint64_t end_ticket = peek(&entry->end_ticket);
        /* A ticket from the block's next life would raise `low` past everything. */
        if (ring->config.mode == PXR_REPLAY && end_ticket < best.end_ticket &&
            block_unchanged(entry, word_generation(word)))
            best = (victim){number, word, end_ticket};
    }
    return best;
}

static bool grow(pxr_ring *ring)
{
    uint32_t touched = blocks_touched(ring);
    uint64_t step = max_u64(min_u64(HUGE_PAGE_BYTES / ring->config.block_bytes, touched / 8), 1);
    errno = ENOBUFS;
    return touched < ring->config.block_count &&
           backing_extend(ring, (uint32_t)min_u64(touched + step, ring->config.block_count));
}

static void report_memory_limit(pxr_ring *ring)
{
    if (peek(&ring->state->memory_limited) || atomic_exchange(&ring->state->memory_limited, 1) ||
        !ring->config.capacity || ring->config.mode == PXR_QUEUE)
        return;
    ring_post_notice(ring, NOTICE_MEMORY,
                     "ring \"%s\" ran out of memory at %s, so it holds about %" PRIu64
                     " steps rather than capacity=%" PRIu64
                     ". Give it more memory, or try codec=\"zstd\" or frame_stack=.",
                     ring->name,
                     SIZE_TEXT(blocks_touched(ring) == ring->config.block_count
                                   ? ring->config.memory
                                   : block_offset(ring, blocks_touched(ring))),
                     pxr_ring_length(ring), ring->config.capacity);
}

static bool try_claim(pxr_ring *ring, victim chosen, uint32_t owner)
{
    protocol_passed(CLAIM_2_CHOSE);
    /* First, so that no step in the window ever lies in a block that is being reused. */
    raise_to(&ring->state->low, uint64_t, chosen.end_ticket);
    protocol_passed(CLAIM_3_RAISED_LOW);
    uint64_t generation = (uint32_t)(word_generation(chosen.word) + 1);
    if (!atomic_compare_exchange_strong(&ring->blocks[chosen.number].word, &chosen.word,
                                        generation << 32 | owner << 2 | BLOCK_CLAIMED))
        return false;
    /* Pairs with the fence in block_unchanged(): whoever sees a new byte sees this generation. */
    atomic_thread_fence(memory_order_release);
    protocol_passed(CLAIM_4_TOOK);
    return true;
}

int block_claim(pxr_ring *ring, uint32_t owner, uint32_t *number, pxr_error *error)
{
    for (;;) {
        victim chosen = choose(ring);
        if (chosen.end_ticket && grow(ring)) {
            protocol_passed(CLAIM_1_GREW);
            continue;
        }
        if (chosen.number == NO_BLOCK && errno != ENOBUFS &&
            blocks_touched(ring) <= 2 * seats_count(ring, SEAT_WRITER).live)
            return fail(error, -ENOSPC,
                        "ring \"%s\" cannot get %s more for its writers: the memory or the disk "
                        "behind it is full. Free some, or reserve it at the start with memory=.",
                        ring->name, SIZE_TEXT(ring->config.block_bytes));
        if (chosen.end_ticket)
            report_memory_limit(ring);
        if (chosen.number == NO_BLOCK)
            return -EAGAIN;
        if (try_claim(ring, chosen, owner)) {
            *number = chosen.number;
            return 0;
        }
    }
}

bool block_available(const pxr_ring *ring)
{
    return choose(ring).number != NO_BLOCK;
}

/* The owner may have died between committing its last step and indexing it. */
static void index_last_step(pxr_ring *ring, uint32_t number, uint64_t word)
{
    uint32_t step_end = block_committed(ring, &ring->blocks[number]).step_end;
    if (ring->config.mode != PXR_REPLAY || step_end == 0)
        return;
    block_view view = block_contents(ring, number);
    row_header last = view_header(&view, step_end - 1);
    if (block_unchanged(&ring->blocks[number], word_generation(word)))
        index_install(ring, last.ticket, number, step_end - 1);
}

void blocks_abandon(pxr_ring *ring, uint32_t owner)
{
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        uint64_t word = block_word(&ring->blocks[number]);
        bool open = word_state(word) == BLOCK_OPEN;
        if (word_owner(word) != owner || (!open && word_state(word) != BLOCK_CLAIMED))
            continue;
        if (open)
            index_last_step(ring, number, word);
        protocol_passed(REAP_3_INDEXED);
        atomic_compare_exchange_strong(&ring->blocks[number].word, &word,
                                       word_with_state(word, open ? BLOCK_SEALED : BLOCK_FREE));
        protocol_passed(REAP_4_SEALED);
    }
}
