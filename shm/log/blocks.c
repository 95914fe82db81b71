#include "shm/log/blocks.h"

#include "shm/log/index.h"
#include "shm/log/protocol.h"
#include "shm/log/seats.h"

bool block_is_spent(const pxr_ring *ring, const block_entry *entry, uint64_t low)
{
    if (ring->config.mode == PXR_REPLAY)
        return peek(&entry->end_ticket) <= low;
    /* Pairs with the exchange in queue_release(): the consumer has finished reading. */
    return (uint32_t)atomic_load(&entry->released) >= block_committed(ring, entry).step_end;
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

void blocks_abandon(pxr_ring *ring, uint32_t seat, uint64_t dead)
{
    uint32_t owner = seat_owner(ring, seat, dead);
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        uint64_t word = block_word(&ring->blocks[number]);
        bool open = word_state(word) == BLOCK_OPEN;
        if (word_owner(word) != owner || (!open && word_state(word) != BLOCK_CLAIMED))
            continue;
        /* An owner has few bits for the epoch, and we may have been stopped for many of them. */
        if (atomic_load(&ring->seats[seat].word) != dead)
            return;
        if (open)
            index_last_step(ring, number, word);
        protocol_passed(REAP_3_INDEXED);
        atomic_compare_exchange_strong(&ring->blocks[number].word, &word,
                                       word_with_state(word, open ? BLOCK_SEALED : BLOCK_FREE));
        protocol_passed(REAP_4_SEALED);
    }
}
