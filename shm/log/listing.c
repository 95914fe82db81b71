#include "shm/log/listing.h"

#include "shm/log/blocks.h"

bool blocks_list(const pxr_ring *ring, block_list *list)
{
    uint64_t low = ring_window(ring).low;
    for (uint32_t number = 0, count = blocks_touched(ring); number < count; number++) {
        const block_entry *entry = &ring->blocks[number];
        listed_block each = {.scan = list->scans};
        if (!cursor_enter(ring, number, &each.at))
            continue;
        bool sealed = word_state(block_word(entry)) == BLOCK_SEALED;
        block_rows rows = block_committed(ring, entry);
        each.rows = rows.count;
        each.data_bytes = peek(&entry->data_bytes);
        each.first_ticket = peek(&entry->first_ticket);
        each.end_ticket = peek(&entry->end_ticket);
        each.idle = !rows.flushed && block_is_spent(ring, entry, low);
        if ((sealed && each.idle) || !block_unchanged(entry, each.at.generation))
            continue;
        if (!array_reserve(&list->found, list->found.count + 1))
            return false;
        list->found.items[list->found.count++] = each;
    }
    list->scans++;
    return true;
}

static int by_stream(const void *left, const void *right)
{
    const cursor *a = &((const listed_block *)left)->at;
    const cursor *b = &((const listed_block *)right)->at;
    return a->stream != b->stream ? compare_u64(a->stream, b->stream)
                                  : compare_u64(a->sequence, b->sequence);
}

static int newest_first(const void *left, const void *right)
{
    return compare_u64(((const listed_block *)right)->end_ticket,
                       ((const listed_block *)left)->end_ticket);
}

void block_list_sort_by_stream(block_list *list)
{
    array_sort(&list->found, by_stream);
}

void block_list_sort_by_age(block_list *list)
{
    array_sort(&list->found, newest_first);
}
