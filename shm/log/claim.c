#include "shm/log/claim.h"

#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/protocol.h"
#include "shm/log/ring.h"
#include "shm/log/seats.h"
#include "shm/region/backing.h"
#include "shm/region/division.h"

#include <inttypes.h>

#define NO_BLOCK UINT32_MAX

/* A scan keeps one victim for this many blocks, so a claim costs the same in a ring of any size. */
#define BLOCKS_PER_VICTIM 64

static const victim nobody = {.number = NO_BLOCK, .end_ticket = UINT64_MAX};

/* What claiming a block would cost: nothing, its steps, or more than a writer may take. */
static victim appraise(const pxr_ring *ring, uint32_t number, uint64_t low)
{
    const block_entry *entry = &ring->blocks[number];
    uint64_t word = block_word(entry);
    bool sealed = word_state(word) == BLOCK_SEALED;
    if (word_state(word) == BLOCK_FREE || (sealed && block_is_spent(ring, entry, low)))
        return (victim){number, word, 0};
    if (!sealed || ring->config.mode == PXR_QUEUE)
        return nobody;
    uint64_t end_ticket = peek(&entry->end_ticket);
    /* Pairs with the fences in try_claim() and block_reopen(): a later owner's ticket would raise
     * `low` past everything. */
    atomic_thread_fence(memory_order_acquire);
    return peek(&entry->word) == word ? (victim){number, word, end_ticket} : nobody;
}

/* Put `new` in the place of the worst in a heap that has its worst first. */
static void replace_worst(victim *heap, uint32_t count, victim new)
{
    uint32_t at = 0;
    for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].end_ticket > heap[child].end_ticket;
        if (heap[child].end_ticket <= new.end_ticket)
            break;
        heap[at] = heap[child];
    }
    heap[at] = new;
}

/* Find the `wanted` best victims, and leave the best first. */
static void scan(const pxr_ring *ring, victim *found, uint32_t wanted)
{
    uint64_t low = ring_window(ring).low;
    for (uint32_t i = 0; i < wanted; i++)
        found[i] = nobody;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count && found->end_ticket;
         number++) {
        victim each = appraise(ring, number, low);
        if (each.end_ticket < found->end_ticket)
            replace_worst(found, wanted, each);
    }
    /* A heap sort, because qsort() may allocate. */
    for (uint32_t left = wanted - 1; left; left--) {
        victim worst = found[0];
        replace_worst(found, left, found[left]);
        found[left] = worst;
    }
}

/* Only a ring that is short of memory evicts without first looking for a block that is spent. */
static victim next_kept(pxr_ring *ring)
{
    uint64_t low = ring_window(ring).low;
    while (ring->victims_used < ring->victims_found) {
        victim kept = ring->victims[ring->victims_used++];
        if (kept.number == NO_BLOCK)
            break;
        victim now = appraise(ring, kept.number, low);
        if (now.word == kept.word && now.number != NO_BLOCK)
            return now.end_ticket == 0 || ring_is_memory_limited(ring) ? now : nobody;
    }
    return nobody;
}

/* A block that nobody needs or, in replay mode, the sealed one with the smallest last ticket. */
static victim choose(pxr_ring *ring, bool rescan)
{
    victim best;
    /* Pairs with the clear below, in whichever thread of this process chose last. */
    if (atomic_flag_test_and_set(&ring->choosing)) {
        scan(ring, &best, 1);
        return best;
    }
    best = rescan ? nobody : next_kept(ring);
    if (best.number == NO_BLOCK) {
        ring->victims_found =
            (uint32_t)min_u64(blocks_touched(ring) / BLOCKS_PER_VICTIM + 1, VICTIMS_KEPT);
        scan(ring, ring->victims, ring->victims_found);
        best = ring->victims[0];
        ring->victims_used = 1;
    }
    atomic_flag_clear(&ring->choosing);
    return best;
}

void block_forget_victims(pxr_ring *ring)
{
    /* Pairs with the clear in choose(). */
    if (atomic_flag_test_and_set(&ring->choosing))
        return;
    ring->victims_found = 0;
    atomic_flag_clear(&ring->choosing);
}

static bool grow(pxr_ring *ring)
{
    uint32_t touched = blocks_touched(ring);
    uint32_t count = division_add_blocks(ring, blocks_after_growing(ring, touched));
    errno = ENOBUFS;
    return touched < count && backing_extend(ring, count);
}

void report_memory_limit(pxr_ring *ring)
{
    if (peek(&ring->state->memory_limited) || atomic_exchange(&ring->state->memory_limited, 1) ||
        !ring->config.capacity || ring->config.mode == PXR_QUEUE)
        return;
    ring_post_notice(
        ring, NOTICE_MEMORY,
        "ring \"%s\" ran out of memory at %s, so it holds about %" PRIu64
        " steps rather than capacity=%" PRIu64
        ". Give it more memory, or try codec=\"zstd\" or frame_stack=.",
        ring->name,
        SIZE_TEXT(ring->config.reserved_at_once || blocks_touched(ring) == ring->config.block_count
                      ? ring->config.memory
                      : block_offset(ring, blocks_touched(ring))),
        pxr_ring_length(ring), ring->config.capacity);
}

static bool is_short_of_cells(const pxr_ring *ring)
{
    uint64_t head = atomic_load(&ring->state->head);
    uint64_t cells = ring_cells(ring);
    return cells < ring->config.slots &&
           minus_or_zero(head, atomic_load(&ring->state->low)) > cells;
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
    for (bool rescan = false;;) {
        victim chosen = choose(ring, rescan);
        rescan = false;
        if (chosen.end_ticket && grow(ring)) {
            rescan = true;
            protocol_passed(CLAIM_1_GREW);
            continue;
        }
        if (chosen.number == NO_BLOCK && errno != ENOBUFS &&
            blocks_touched(ring) <= 2 * seats_count(ring, SEAT_WRITER).live)
            return fail(error, -ENOSPC,
                        "ring \"%s\" cannot get %s more for its writers: the memory or the disk "
                        "behind it is full. Free some, or reserve it at the start with memory=.",
                        ring->name, SIZE_TEXT(ring->config.block_bytes));
        if (chosen.end_ticket || is_short_of_cells(ring))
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
    victim best;
    scan(ring, &best, 1);
    return best.number != NO_BLOCK;
}

bool block_reopen(pxr_ring *ring, uint64_t link, uint32_t owner)
{
    if (link_block(link) >= blocks_touched(ring))
        return false;
    _Atomic uint64_t *word = &ring->blocks[link_block(link)].word;
    uint64_t seen = atomic_load(word);
    uint64_t generation = word_generation(link);
    /* Not once the epoch has wrapped, or a stopped claimer could take this life for an earlier one.
     */
    if (word_generation(seen) != generation || word_state(seen) != BLOCK_SEALED ||
        owner <= word_owner(seen) ||
        !atomic_compare_exchange_strong(word, &seen, generation << 32 | owner << 2 | BLOCK_OPEN))
        return false;
    /* Pairs with the fence in appraise(): whoever sees a new ticket sees the new owner. */
    atomic_thread_fence(memory_order_release);
    protocol_passed(REOPEN_1_TOOK);
    return true;
}
