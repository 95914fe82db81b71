#include "shm/log/cursor.h"

#include "shm/log/blocks.h"
#include "shm/log/index.h"
#include "shm/log/seats.h"

bool cursor_intact(const pxr_ring *ring, uint32_t number, uint32_t generation)
{
    return block_unchanged(&ring->blocks[number], generation);
}

uint32_t cursor_block_count(const pxr_ring *ring)
{
    return ring->config.block_count;
}

block_view cursor_view(const pxr_ring *ring, uint32_t number)
{
    return block_contents(ring, number);
}

bool cursor_enter(const pxr_ring *ring, uint32_t number, cursor *at)
{
    const block_entry *entry = &ring->blocks[number];
    uint64_t word = block_word(entry);
    if (!word_has_rows(word))
        return false;
    at->block = number;
    at->generation = word_generation(word);
    at->stream = peek(&entry->stream);
    at->sequence = peek(&entry->sequence);
    at->row = (uint32_t)peek(&entry->released) - 1;
    return block_unchanged(entry, at->generation);
}

bool cursor_was_released(const pxr_ring *ring, const cursor *at)
{
    /* The fence in block_unchanged() pairs with queue_release(): a stream's marks move in order,
     * so whoever saw a later block's mark move sees this one's. */
    cursor now;
    return ring->config.mode == PXR_QUEUE &&
           (!cursor_enter(ring, at->block, &now) || now.generation != at->generation ||
            at->row < now.row + 1);
}

bool cursor_stand(const pxr_ring *ring, uint32_t row, cursor *at)
{
    const block_entry *entry = &ring->blocks[at->block];
    block_rows rows = block_committed(ring, entry);
    if (row >= rows.count)
        return false;
    block_view view = block_contents(ring, at->block);
    at->row = row;
    at->header = view_header(&view, row);
    if (rows.shared) {
        /* The row that the episode, or this block's part of it, starts from names the stream. */
        uint32_t back = at->header.flags & ROW_STEP ? row_position(at->header) + 1 : 0;
        at->stream = view_header(&view, (uint32_t)minus_or_zero(row, back)).stream;
    }
    return block_unchanged(entry, at->generation);
}

#define PLACE_ROW_BITS 27
#define PLACE_GENERATION_BITS 12
_Static_assert(MAX_BLOCK_BYTES / sizeof(row_header) <= 1U << PLACE_ROW_BITS, "rows fit a place");
_Static_assert(MAX_BLOCKS <= 1ULL << (63 - PLACE_ROW_BITS - PLACE_GENERATION_BITS), "blocks too");

int64_t cursor_place(uint32_t number, uint32_t generation, uint32_t row)
{
    uint64_t life =
        (uint64_t)number << PLACE_GENERATION_BITS | generation % (1U << PLACE_GENERATION_BITS);
    return (int64_t)(life << PLACE_ROW_BITS | row);
}

bool cursor_find_place(const pxr_ring *ring, int64_t place, cursor *found)
{
    uint64_t number = (uint64_t)place >> (PLACE_ROW_BITS + PLACE_GENERATION_BITS);
    uint32_t row = (uint32_t)place % (1U << PLACE_ROW_BITS);
    return number < blocks_touched(ring) && cursor_enter(ring, (uint32_t)number, found) &&
           cursor_place(found->block, found->generation, row) == place &&
           cursor_stand(ring, row, found);
}

/* Move `at`, which has just entered its block, to `row` if that is the held step `ticket`. */
static bool settle_on(const pxr_ring *ring, uint32_t row, uint64_t ticket, cursor *at)
{
    return row >= at->row + 1 && cursor_stand(ring, row, at) && at->header.ticket == ticket &&
           at->header.flags & ROW_STEP;
}

/* The first step from row `begin` on whose ticket is no less than this one. Or else `end`. */
static uint32_t bisect_rows(const block_view *view, uint32_t begin, uint32_t end, uint64_t ticket)
{
    uint32_t found = end;
    while (begin < end) {
        uint32_t middle = begin + (end - begin) / 2;
        uint32_t row = middle;
        while (row < end && !(view_header(view, row).flags & ROW_STEP))
            row++;
        if (row < end && view_header(view, row).ticket < ticket) {
            begin = row + 1;
        } else {
            found = row < end ? row : found;
            end = middle;
        }
    }
    return found;
}

/* A queue's index is only a hint: a slow stream's steps may be laps behind the others'. */
static bool search_blocks(pxr_ring *ring, uint64_t ticket, cursor *found)
{
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        const block_entry *entry = &ring->blocks[number];
        if (ticket < peek(&entry->first_ticket) || ticket >= peek(&entry->end_ticket) ||
            !cursor_enter(ring, number, found))
            continue;
        block_view view = block_contents(ring, number);
        uint32_t end = block_committed(ring, entry).step_end;
        if (settle_on(ring, bisect_rows(&view, found->row + 1, end, ticket), ticket, found)) {
            index_install(ring, ticket, number, found->row);
            return true;
        }
    }
    return false;
}

__attribute__((flatten)) bool cursor_find_at(const pxr_ring *ring, uint64_t ticket, uint32_t number,
                                             uint32_t row, cursor *found)
{
    return cursor_enter(ring, number, found) && settle_on(ring, row, ticket, found);
}

bool cursor_find(pxr_ring *ring, uint64_t ticket, cursor *found)
{
    uint32_t number;
    uint32_t row;
    if (index_lookup(ring, ticket, &number, &row) &&
        cursor_find_at(ring, ticket, number, row, found))
        return true;
    return ring->config.mode == PXR_QUEUE && search_blocks(ring, ticket, found);
}

/* The stream's earliest block after `from`, if it comes before `best` or `found` is false. */
static bool find_earlier_successor(const pxr_ring *ring, const cursor *from, bool found,
                                   cursor *best)
{
    bool improved = false;
    cursor each = *from;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        if (cursor_enter(ring, number, &each) && each.stream == from->stream &&
            each.sequence > from->sequence && (!found || each.sequence < best->sequence)) {
            *best = each;
            found = improved = true;
        }
    }
    return improved;
}

/*
 * For when a link leads nowhere: a block with no steps left to hold is reused at once. A scan can
 * miss a block claimed behind it, but the next scan finds any block older than one already seen.
 */
static walk_outcome seek_successor(const pxr_ring *ring, cursor *at)
{
    bool live = stream_is_live(ring, at->stream);
    cursor best;
    bool found = false;
    while (find_earlier_successor(ring, at, found, &best))
        found = true;
    if (ring->config.mode == PXR_REPLAY && at->header.ticket < ring_window(ring).low)
        return WALK_LOST;
    if (found)
        *at = best;
    return found ? WALK_STEP : live ? WALK_PENDING : WALK_END;
}

/* WALK_STEP if `at` has moved to the start of the stream's next block. */
static walk_outcome follow_link(const pxr_ring *ring, cursor *at)
{
    const block_entry *entry = &ring->blocks[at->block];
    uint64_t link = atomic_load(&entry->next);
    if (!block_unchanged(entry, at->generation))
        return seek_successor(ring, at);
    if (link == 0)
        return WALK_END;
    cursor next = *at;
    uint32_t number = link_block(link);
    if (number >= ring->config.block_count || !cursor_enter(ring, number, &next) ||
        next.generation != word_generation(link) || next.stream != at->stream ||
        next.sequence <= at->sequence)
        return seek_successor(ring, at);
    *at = next;
    return WALK_STEP;
}

walk cursor_next(const pxr_ring *ring, cursor *at)
{
    walk result = {.outcome = WALK_STEP};
    while (result.outcome == WALK_STEP) {
        const block_entry *entry = &ring->blocks[at->block];
        /* The word before the count, so that the count of a sealed block is final. */
        uint64_t word = block_word(entry);
        block_rows rows = block_committed(ring, entry);
        uint32_t row = at->row + 1;
        block_view view = block_contents(ring, at->block);
        row_header header = row < rows.count ? view_header(&view, row) : (row_header){0};

        if (!block_unchanged(entry, at->generation)) {
            result.outcome = seek_successor(ring, at);
        } else if (row < rows.count
                       ? rows.shared && !(header.flags & ROW_STEP) && header.stream != at->stream
                       : rows.closed) {
            result.outcome = WALK_END;
        } else if (row < rows.count) {
            at->row = row;
            result.new_episode |= (header.flags & ROW_FIRST) != 0;
            if (header.flags & ROW_STEP) {
                at->header = header;
                result.flushed = header.flags & ROW_AFTER_FLUSH;
                return result;
            }
        } else if (word_state(word) == BLOCK_SEALED) {
            result.outcome = follow_link(ring, at);
        } else {
            result.outcome = WALK_PENDING;
            result.flushed = rows.flushed;
        }
    }
    result.new_episode |= result.outcome == WALK_END;
    return result;
}

uint32_t cursor_steps_after(const pxr_ring *ring, const cursor *at, uint32_t most,
                            row_header *headers)
{
    const block_entry *entry = &ring->blocks[at->block];
    block_view view = block_contents(ring, at->block);
    uint64_t end = min_u64(most, minus_or_zero(block_committed(ring, entry).count, at->row + 1));
    uint32_t count = 0;
    for (uint32_t flags = at->header.flags;
         count < end && !(flags & (ROW_TERMINATED | ROW_TRUNCATED)); count++) {
        validated_copy(&headers[count], view_row(&view, at->row + 1 + count), sizeof *headers);
        flags = headers[count].flags;
        if ((flags & (ROW_STEP | ROW_FIRST)) != ROW_STEP)
            break;
    }
    return block_unchanged(entry, at->generation) ? count : 0;
}

static bool find_block_before(const pxr_ring *ring, const cursor *from, cursor *before)
{
    if (has_feature(&ring->config, FEATURE_HISTORY)) {
        block_view view = block_contents(ring, from->block);
        uint64_t link = view_header(&view, 0).previous;
        return link_block(link) < ring->config.block_count &&
               cursor_enter(ring, link_block(link), before) &&
               before->generation == word_generation(link);
    }
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        if (cursor_enter(ring, number, before) && before->stream == from->stream &&
            before->sequence + 1 == from->sequence)
            return true;
    }
    return false;
}

/* Move to the step in this earlier row. Row 0 stands for the last step of the block before. */
static walk_outcome move_back_to(const pxr_ring *ring, uint32_t row, cursor *at)
{
    cursor before = *at;
    if (row == 0 && find_block_before(ring, at, &before))
        row = block_committed(ring, &ring->blocks[before.block]).step_end - 1;
    if (!cursor_stand(ring, row, &before) || !(before.header.flags & ROW_STEP) ||
        !cursor_intact(ring, at->block, at->generation) || cursor_was_released(ring, &before) ||
        before.header.ticket < ring_window(ring).low || before.header.ticket >= at->header.ticket ||
        before.stream != at->stream)
        return WALK_LOST;
    *at = before;
    return WALK_STEP;
}

walk_outcome cursor_previous(const pxr_ring *ring, cursor *at)
{
    return at->header.flags & ROW_FIRST ? WALK_END : move_back_to(ring, at->row - 1, at);
}

bool cursor_previous_episode(const pxr_ring *ring, cursor *at)
{
    block_view view = block_contents(ring, at->block);
    uint32_t row = at->row - 1;
    while (row && !(view_header(&view, row).flags & ROW_STEP))
        row--;
    return move_back_to(ring, row, at) == WALK_STEP;
}

bool cursor_skip(const pxr_ring *ring, cursor *at, uint64_t most)
{
    block_view view = block_contents(ring, at->block);
    uint32_t step_end = block_committed(ring, &ring->blocks[at->block]).step_end;
    uint32_t far = at->row + (uint32_t)min_u64(most, minus_or_zero(step_end, at->row + 1));
    /* Bisect, trying the furthest row first. A later episode's positions are all too small. */
    for (uint32_t row = far; at->row < far; row = far - (far - at->row) / 2) {
        row_header header = view_header(&view, row);
        uint64_t position = (uint64_t)row_position(at->header) + row - at->row;
        if (header.flags & ROW_STEP &&
            row_position(header) == min_u64(position, ROW_LAST_POSITION)) {
            at->row = row;
            at->header = header;
        } else {
            far = row - 1;
        }
    }
    return cursor_intact(ring, at->block, at->generation);
}

bool cursor_skip_back(const pxr_ring *ring, cursor *at, uint64_t most)
{
    cursor released = *at;
    if (!cursor_enter(ring, at->block, &released))
        return false;
    block_view view = block_contents(ring, at->block);
    uint64_t low = ring_window(ring).low;
    uint32_t first_held = (uint32_t)max_u64(released.row + 1, 1);
    uint64_t steps = min_u64(row_position(at->header), minus_or_zero(at->row, first_held));
    uint32_t far = at->row - (uint32_t)min_u64(most, steps);
    for (uint32_t row = far; far < at->row; row = far + (at->row - far) / 2) {
        row_header header = view_header(&view, row);
        if (header.flags & ROW_STEP && header.ticket >= low) {
            at->row = row;
            at->header = header;
        } else {
            far = row + 1;
        }
    }
    return cursor_intact(ring, at->block, at->generation);
}
