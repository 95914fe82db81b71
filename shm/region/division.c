#include "shm/region/division.h"

/* Blocks leave one part in this many for more cells, in case later frames compress better. */
#define SPARED_PART 20

/* Cells are added this share ahead, so that writers seldom change the word. */
#define AHEAD_PART 64

static uint64_t most_blocks(const pxr_ring *ring, uint64_t division)
{
    const region_layout *layout = &ring->layout;
    if (!has_feature(&ring->config, FEATURE_DIVISION))
        return ring->config.block_count;
    uint64_t for_cells =
        min_u64((uint32_t)division * layout->column_bytes + layout->divided_bytes / SPARED_PART,
                layout->cells * layout->column_bytes);
    uint64_t fitting = (layout->divided_bytes - for_cells) / ring->config.block_bytes;
    return min_u64(max_u64(fitting, division >> 32), ring->config.block_count);
}

static uint64_t most_cells(const pxr_ring *ring, uint64_t division)
{
    const region_layout *layout = &ring->layout;
    uint64_t room =
        minus_or_zero(layout->divided_bytes, (division >> 32) * ring->config.block_bytes);
    return min_u64(room / layout->column_bytes, layout->cells);
}

uint32_t ring_most_blocks(const pxr_ring *ring)
{
    return (uint32_t)most_blocks(ring, atomic_load(&ring->state->division));
}

bool division_has_room(const pxr_ring *ring, uint64_t blocks, uint64_t end, uint64_t steps)
{
    uint64_t now = atomic_load(&ring->state->division);
    if (!has_feature(&ring->config, FEATURE_DIVISION))
        return blocks <= ring->config.block_count && steps <= ring->config.slots;
    uint64_t cells = max_u64(min_u64(end + end / AHEAD_PART, most_cells(ring, now)), (uint32_t)now);
    uint64_t grown =
        max_u64(min_u64(blocks_after_growing(ring, blocks), most_blocks(ring, now)), now >> 32);
    return blocks <= most_blocks(ring, now >> 32 << 32 | cells) &&
           steps <= max_u64(most_cells(ring, grown << 32), (uint32_t)now);
}

uint32_t division_add_blocks(pxr_ring *ring, uint64_t wanted)
{
    _Atomic uint64_t *word = &ring->state->division;
    /* Pairs with division_add_cells(): each sees what the other has taken, or tries again. */
    for (uint64_t seen = atomic_load(word);;) {
        uint64_t blocks = min_u64(wanted, most_blocks(ring, seen));
        if (!has_feature(&ring->config, FEATURE_DIVISION) || blocks <= seen >> 32 ||
            atomic_compare_exchange_weak(word, &seen, blocks << 32 | (uint32_t)seen))
            return (uint32_t)blocks;
    }
}

void division_add_cells(pxr_ring *ring, uint64_t end)
{
    _Atomic uint64_t *word = &ring->state->division;
    if (!has_feature(&ring->config, FEATURE_DIVISION))
        return;
    /* Pairs with division_add_blocks(), and with ring_cells(). */
    for (uint64_t seen = atomic_load(word); (uint32_t)seen < end;) {
        uint64_t cells = min_u64(end + end / AHEAD_PART, most_cells(ring, seen));
        if (cells <= (uint32_t)seen ||
            atomic_compare_exchange_weak(word, &seen, seen >> 32 << 32 | cells))
            return;
    }
}
