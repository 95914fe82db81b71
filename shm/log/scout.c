#include "shm/log/scout.h"

#include "shm/log/index.h"

#include <sys/mman.h>
#include <unistd.h>

#define LINE 64

/* GCC takes a function that only prefetches to do nothing, and drops its calls. */
#define PREFETCHES static inline __attribute__((always_inline))

/* In turns. Rows are fetched at most a group ahead, and entries a whole number of groups. */
#define ROWS_LEAD 8
#define ENTRIES_LEAD 32

/* Of wider rows only the header is fetched. The CPU follows a long copy or walk by itself. */
#define WIDEST_ROW KIB
#define MOST_BYTES_EACH_WAY (2 * KIB)

/* Rows before a step that its frame stack usually reaches. */
#define ROWS_BEHIND 4

/* All of the index is needed soon, so it comes off a disk in fewer, larger reads. */
#define INDEX_READ_BYTES (64 * KIB)

static inline sighting *sighting_of(scout *self, size_t turn)
{
    return &self->ahead[turn % (2ULL * SCOUT_GROUP)];
}

/* A prefetch holds up the CPU until its page is looked up. Back to back, look-ups overlap. */
PREFETCHES void fetch_entries(const scout *self, size_t first)
{
    size_t count = min_u64(minus_or_zero(self->count, first), SCOUT_GROUP);
    const void *entries[SCOUT_GROUP];
    for (size_t i = 0; i < count; i++)
        entries[i] = index_slot(self->ring, self->tickets[first + i]);
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(entries[i]);
}

static void fetch_headers(scout *self, size_t first)
{
    const pxr_ring *ring = self->ring;
    size_t count = min_u64(minus_or_zero(self->count, first), SCOUT_GROUP);
    sighting *group = sighting_of(self, first);
    for (size_t i = 0; i < count; i++) {
        sighting *seen = &group[i];
        if (!index_lookup(ring, self->tickets[first + i], &seen->block, &seen->row))
            seen->block = seen->row = 0;
        block_view view = block_contents(ring, seen->block);
        seen->header = view_row(&view, seen->row);
    }
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(group[i].header);
        __builtin_prefetch(group[i].header + self->bytes_above - 1);
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(&ring->blocks[group[i].block]);
}

PREFETCHES void fetch_rows(scout *self, size_t turn)
{
    uintptr_t header = (uintptr_t)sighting_of(self, turn)->header;
    for (uintptr_t line = (header - self->bytes_below) / LINE * LINE;
         line < header + self->bytes_above; line += LINE)
        __builtin_prefetch((const void *)line);
}

void scout_start(scout *self, pxr_ring *ring, const uint64_t *tickets, size_t count,
                 row_reach needed)
{
    uint64_t row = ring->layout.row.bytes;
    self->ring = ring;
    self->tickets = tickets;
    self->count = count;
    self->taken = self->bytes_below = 0;
    self->bytes_above = sizeof(row_header);
    if (row <= WIDEST_ROW) {
        self->bytes_above = (uint32_t)min_u64(row * (needed.behind + 1), MOST_BYTES_EACH_WAY);
        self->bytes_below = (uint32_t)min_u64(row * needed.ahead, MOST_BYTES_EACH_WAY);
    }
    for (size_t turn = 0; turn < min_u64(count, ENTRIES_LEAD); turn += SCOUT_GROUP)
        fetch_entries(self, turn);
    fetch_headers(self, 0);
    for (size_t turn = 0; turn < min_u64(count, ROWS_LEAD); turn++)
        fetch_rows(self, turn);
}

void scout_pass(scout *self)
{
    size_t turn = self->taken++;
    if (turn % SCOUT_GROUP == 0) {
        fetch_headers(self, turn + SCOUT_GROUP);
        fetch_entries(self, turn + ENTRIES_LEAD);
    }
    if (turn + ROWS_LEAD < self->count)
        fetch_rows(self, turn + ROWS_LEAD);
}

bool scout_next(scout *self, cursor *found)
{
    uint64_t ticket = self->tickets[self->taken];
    const sighting *seen = sighting_of(self, self->taken);
    scout_pass(self);
    return (seen->row && cursor_find_at(self->ring, ticket, seen->block, seen->row, found)) ||
           cursor_find(self->ring, ticket, found);
}

static void start_reading(const pxr_ring *ring, uint64_t offset, size_t bytes, size_t unit)
{
    uint64_t start = offset - offset % unit;
    uint64_t end = min_u64(round_up(offset + bytes, unit), ring->layout.total_bytes);
    madvise(ring->base + start, end - start, MADV_WILLNEED);
}

void scout_read_entry(const pxr_ring *ring, uint64_t ticket)
{
    start_reading(ring, (uint64_t)((uint8_t *)index_slot(ring, ticket) - ring->base), 1,
                  INDEX_READ_BYTES);
}

size_t scout_rows_around(const pxr_ring *ring, uint64_t ticket, uint64_t *offset)
{
    uint32_t number;
    uint32_t row;
    if (!index_lookup(ring, ticket, &number, &row))
        return 0;
    block_view view = block_contents(ring, number);
    uint32_t after = (uint32_t)min_u64(row + 1, ring->layout.rows_per_block - 1);
    uint32_t before = (uint32_t)minus_or_zero(row, ring->layout.row.bytes > 256 ? 1 : ROWS_BEHIND);
    *offset = (uint64_t)(view_row(&view, after) - ring->base);
    return (size_t)(after - before + 1) * view.layout->bytes;
}

void scout_read_rows(const pxr_ring *ring, uint64_t ticket)
{
    uint64_t offset;
    size_t bytes = scout_rows_around(ring, ticket, &offset);
    if (bytes)
        start_reading(ring, offset, bytes, (size_t)getpagesize());
}
