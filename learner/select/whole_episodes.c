#include "learner/select/whole_episodes.h"

#include "lib/error.h"
#include "shm/side/columns.h"

#include <inttypes.h>

static walk_outcome next_in_episode(const pxr_ring *ring, cursor *at)
{
    if (at->header.flags & (ROW_TERMINATED | ROW_TRUNCATED))
        return WALK_END;
    walk moved = cursor_next(ring, at);
    return moved.new_episode ? WALK_END : moved.outcome;
}

/* Ask after a walk, which passes over the steps that are evicted or released meanwhile. */
static bool is_still_held(const pxr_ring *ring, const cursor *first)
{
    return !cursor_was_released(ring, first) && first->header.ticket >= ring_window(ring).low;
}

bool episode_measure(pxr_ring *ring, uint64_t ticket, uint64_t newest, cursor *first,
                     pxr_episode *out)
{
    if (!cursor_find(ring, ticket, first) || !(first->header.flags & ROW_FIRST))
        return false;
    *out = (pxr_episode){.index = (int64_t)ticket, .stream = (int64_t)first->stream};
    walk_outcome moved = WALK_STEP;
    for (cursor at = *first; moved == WALK_STEP && at.header.ticket <= newest;
         moved = next_in_episode(ring, &at)) {
        out->length++;
        out->reward_sum += step_reward(ring, &at);
        out->terminated = (at.header.flags & ROW_TERMINATED) != 0;
    }
    return moved == WALK_END && is_still_held(ring, first);
}

int pxr_ring_episodes(pxr_ring *ring, pxr_episode *episodes, size_t capacity, size_t *count,
                      pxr_error *error)
{
    ticket_list held = {0};
    bool is_listed = tickets_held(ring, &held);
    *count = 0;
    for (size_t i = 0; is_listed && i < held.count; i++) {
        cursor first;
        pxr_episode found;
        if (episode_measure(ring, held.items[i], held.items[held.count - 1], &first, &found) &&
            (*count)++ < capacity)
            episodes[*count - 1] = found;
    }
    free(held.items);
    return is_listed ? 0 : fail_no_memory(error, "a list of steps");
}

int pxr_ring_episode_indices(pxr_ring *ring, const int64_t *starts, size_t start_count,
                             int64_t *index, size_t capacity, size_t *count, pxr_error *error)
{
    *count = 0;
    for (size_t i = 0; i < start_count; i++) {
        cursor first;
        if (starts[i] < 0 || !cursor_find(ring, (uint64_t)starts[i], &first))
            return fail_not_held(ring, starts[i], i, error);
        if (!(first.header.flags & ROW_FIRST))
            return fail(error, -EINVAL,
                        "no episode starts at index %" PRId64 ", at position %zu. Name each by the "
                        "index that the episode table gives, and not by its number.",
                        starts[i], i);
        cursor at = first;
        do {
            if ((*count)++ < capacity)
                index[*count - 1] = (int64_t)at.header.ticket;
        } while (next_in_episode(ring, &at) == WALK_STEP);
        if (!is_still_held(ring, &first))
            return fail_not_held(ring, starts[i], i, error);
    }
    return 0;
}
