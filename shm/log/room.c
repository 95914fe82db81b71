/* Finding out, before steps are written, whether a replay ring could take them and evict none. */
#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/claim.h"
#include "shm/log/ring.h"
#include "shm/log/seats.h"
#include "shm/region/birth.h"
#include "shm/region/division.h"
#include "shm/region/handles.h"
#include "shm/region/sizing.h"

#include <inttypes.h>

static uint64_t blocks_held(const pxr_ring *ring)
{
    uint64_t low = ring_window(ring).low, held = 0;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        const block_entry *entry = &ring->blocks[number];
        uint32_t state = word_state(block_word(entry));
        held += state != BLOCK_FREE && !(state == BLOCK_SEALED && block_is_spent(ring, entry, low));
    }
    return held;
}

/* A trial holds fewer than `steps` if the machine was short of memory. */
static uint64_t blocks_like(const pxr_ring *trial, uint64_t steps)
{
    uint64_t length = max_u64(pxr_ring_length(trial), 1);
    return (blocks_held(trial) * steps + length - 1) / length;
}

static int check_steps(uint64_t steps, pxr_error *error)
{
    if (steps && steps <= PXR_MAX_CAPACITY)
        return 0;
    return fail(error, -EINVAL, "%" PRIu64 " steps are out of range. Give 1 to %llu.", steps,
                PXR_MAX_CAPACITY);
}

int pxr_ring_check_room(pxr_ring *ring, uint64_t steps, const pxr_ring *trial, pxr_error *error)
{
    int status = check_steps(steps, error);
    if (status)
        return status;
    uint64_t block_bytes = ring->config.block_bytes;
    if (ring->config.mode != PXR_REPLAY || (trial && trial->config.block_bytes != block_bytes))
        return fail(error, -EINVAL, "give a replay ring, and a trial that was made from it.");
    window now = ring_window(ring);
    uint64_t length = now.head - now.low;
    block_forget_victims(ring);
    /* The first block may be cut short, or be one that an earlier stream has nearly filled. */
    uint64_t needed = trial ? blocks_like(trial, steps)
                            : sizing_most_blocks(&ring->config, ring->schema, steps) + 2;
    uint64_t end = now.head + steps + seats_touched(ring);
    /* The first spares a look at every block. */
    if (division_has_room(ring, blocks_touched(ring) + needed, end, length + steps) ||
        division_has_room(ring, blocks_held(ring) + needed, end, length + steps))
        return 0;
    return fail(error, -ENOBUFS,
                "the ring has no room for %" PRIu64 " more steps: they need about %s, and too "
                "little is left of its %s. Save it, and load it with more memory=.",
                steps, SIZE_TEXT(needed * block_bytes + steps * ring->layout.column_bytes),
                SIZE_TEXT(ring->config.memory));
}

int pxr_ring_create_trial(const pxr_ring *like, uint64_t steps, pxr_ring **trial, pxr_error *error)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    uint64_t room = 0;
    int status = check_steps(steps, error);
    if (!status)
        status = room_to_grow(&options, &room, error);
    if (status)
        return status;
    region_config config = like->config;
    config.features &= ~(uint64_t)FEATURE_DIVISION;
    config.backing = PXR_BACKING_SHM;
    config.reserved_at_once = false;
    config.replay_ratio = 0;
    config.capacity = steps;
    config.slots = config.block_count = 0;
    sizing_enlarge(&config, like->schema, room);
    if (!config.writer_seats || !config.block_count)
        return fail_no_memory(error, "a trial of whether the steps fit");
    unborn_ring *unborn = NULL;
    pxr_ring *ring = NULL;
    status = ring_prepare(&config, like->schema, &options, &unborn, &ring, error);
    return status ? status : ring_hand_over(ring_announce(unborn, ring, error), ring, trial);
}
