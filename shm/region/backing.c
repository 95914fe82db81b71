#include "shm/region/backing.h"

#include "lib/machine.h"
#include "lib/space.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A ring that grows on demand stops this far short of the machine's last byte. */
#define MEMORY_MARGIN (32 * MIB)

/* An index up to this size is committed at once, so that a full disk can never stop a writer. */
#define SMALL_INDEX_BYTES (16 * MIB)

/* Older headers lack these, and older kernels refuse them harmlessly. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

uint8_t *backing_map(int fd, const region_config *config, uint64_t bytes)
{
    bytes = round_up(bytes, (uint64_t)getpagesize());
    /* Huge pages need the address aligned like the file offset. */
    uint64_t span = bytes + HUGE_PAGE_BYTES;
    uint8_t *area = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED)
        return NULL;
    uint8_t *base = area + (-(uintptr_t)area & (HUGE_PAGE_BYTES - 1));
    if (mmap(base, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(area, span);
        return NULL;
    }
    munmap(area, (size_t)(base - area));
    munmap(base + bytes, (size_t)(area + span - (base + bytes)));
    /* A core dump would touch, and so commit, all of it. */
    madvise(base, bytes, MADV_DONTDUMP);
    if (config->backing == PXR_BACKING_FILE)
        madvise(base, bytes, MADV_RANDOM);
    return base;
}

/* Collapsing a range that has one page fills in the rest, whatever shmem_enabled says. */
static void prefer_huge_pages(int fd, uint8_t *base, uint64_t offset, uint64_t end)
{
    for (uint64_t at = round_up(offset, HUGE_PAGE_BYTES); at + HUGE_PAGE_BYTES <= end;
         at += HUGE_PAGE_BYTES) {
        if (!file_allocate(fd, at, 1) || madvise(base + at, HUGE_PAGE_BYTES, MADV_COLLAPSE) != 0)
            return;
    }
}

static bool commit(pxr_ring *ring, uint64_t offset, uint64_t bytes)
{
    if (ring->config.backing != PXR_BACKING_FILE)
        prefer_huge_pages(ring->fd, ring->base, offset, offset + bytes);
    return file_allocate(ring->fd, offset, bytes);
}

bool backing_append(pxr_ring *ring, uint64_t bytes)
{
    uint64_t start = ring->layout.total_bytes;
    uint64_t end = start + bytes;
    /* Only a mapped range that lies within the file can be collapsed. */
    bool is_huge = ring->config.backing != PXR_BACKING_FILE && bytes >= HUGE_PAGE_BYTES &&
                   file_allocate(ring->fd, end - 1, 1);
    uint8_t *base = is_huge ? backing_map(ring->fd, &ring->config, end) : NULL;
    if (base) {
        prefer_huge_pages(ring->fd, base, start, end);
        munmap(base, end);
    }
    return file_allocate(ring->fd, start, bytes);
}

static bool has_memory_for(const pxr_ring *ring, uint64_t bytes)
{
    bool enough = ring->config.backing == PXR_BACKING_FILE || machine_available_memory() >= bytes;
    errno = ENOMEM;
    return enough;
}

static uint64_t backed_bytes(const lazy_table *table)
{
    return min_u64(atomic_load(table->backed), table->entries) * table->entry_bytes;
}

bool backing_grow_table(pxr_ring *ring, const lazy_table *table, uint64_t end)
{
    if (end == 0 || table_backs(table, end - 1))
        return true;
    uint64_t done = backed_bytes(table);
    uint64_t least = min_u64(end, table->entries) * table->entry_bytes;
    /* Up to a huge page ahead, but in proportion while the table is small. */
    uint64_t unit = least > HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 64 * KIB;
    uint64_t bytes = min_u64(round_up(table->offset + least, unit) - table->offset,
                             table->entries * table->entry_bytes);
    uint64_t more = minus_or_zero(bytes, done);
    if (!has_memory_for(ring, more) || !commit(ring, table->offset + done, more))
        return false;
    uint64_t entries = bytes / table->entry_bytes;
    /* Pairs with table_backs(). */
    raise_to(table->backed, uint64_t, entries == table->entries ? UINT64_MAX : entries);
    return true;
}

uint64_t backing_upfront_bytes(const region_config *config, const region_layout *layout)
{
    if (config->reserved_at_once)
        return layout->total_bytes;
    return has_feature(config, FEATURE_LAZY_TABLES) ? layout->log_offset : layout->mailboxes_offset;
}

/* A queue's cells go with its blocks. */
static bool cells_go_with_slots(const pxr_ring *ring)
{
    return ring->config.mode == PXR_REPLAY;
}

bool backing_cover_tickets(pxr_ring *ring, uint64_t end)
{
    return (!cells_go_with_slots(ring) || backing_grow_table(ring, &ring->column_table, end)) &&
           backing_grow_table(ring, &ring->index_table, end);
}

static uint64_t bytes_missing(const lazy_table *table)
{
    return table->entries * table->entry_bytes - backed_bytes(table);
}

static uint64_t slot_bytes_missing(const pxr_ring *ring)
{
    return bytes_missing(&ring->index_table) +
           (cells_go_with_slots(ring) ? bytes_missing(&ring->column_table) : 0);
}

bool backing_commit_upfront(pxr_ring *ring)
{
    const region_layout *layout = &ring->layout;
    return commit(ring, 0, backing_upfront_bytes(&ring->config, layout)) &&
           commit(ring, layout->columns_offset, layout->spares * layout->column_bytes) &&
           backing_cover_tickets(
               ring, slot_bytes_missing(ring) <= SMALL_INDEX_BYTES ? ring->config.slots : 1);
}

static bool fill_table(const pxr_ring *ring, const lazy_table *table, uint64_t from)
{
    return file_fill_holes(ring->fd, from, table->offset + backed_bytes(table));
}

bool backing_fill_holes(pxr_ring *ring)
{
    const region_layout *layout = &ring->layout;
    return file_fill_holes(ring->fd, 0, backing_upfront_bytes(&ring->config, layout)) &&
           fill_table(ring, &ring->log_table, layout->log_offset) &&
           fill_table(ring, &ring->index_table, layout->index_offset) &&
           fill_table(ring, &ring->column_table, layout->columns_offset) &&
           file_fill_holes(ring->fd, block_offset(ring, 0),
                           block_offset(ring, blocks_touched(ring)));
}

/* A ring can do with fewer blocks but not with fewer slots, so those get the last of the room. */
static void secure_slots(pxr_ring *ring, uint64_t block_bytes)
{
    uint64_t missing = slot_bytes_missing(ring);
    uint64_t wanted = missing + block_bytes + MEMORY_MARGIN;
    struct statvfs space;
    if (missing &&
        (!has_memory_for(ring, wanted) || (fstatvfs(ring->fd, &space) == 0 && space.f_blocks &&
                                           space.f_bavail * space.f_frsize < wanted)))
        backing_cover_tickets(ring, ring->config.slots);
}

bool backing_recycle(pxr_ring *ring, uint32_t number)
{
    uint64_t offset = block_offset(ring, number);
    uint64_t page = (uint64_t)getpagesize();
    uint64_t start = round_up(offset, page);
    uint64_t bytes = minus_or_zero((offset + ring->config.block_bytes) / page * page, start);
    /* Otherwise each first write to a page would read its old contents from the disk. */
    if (ring->config.backing == PXR_BACKING_FILE)
        return file_write_zeros(ring->fd, start, bytes);
    if (bytes)
        madvise(ring->base + start, bytes, MADV_POPULATE_WRITE);
    return true;
}

bool backing_extend(pxr_ring *ring, uint32_t count)
{
    uint32_t touched = blocks_touched(ring);
    if (!ring->config.reserved_at_once && count > touched) {
        uint64_t start = block_offset(ring, touched);
        uint64_t end = block_offset(ring, count);
        if (end > 4 * HUGE_PAGE_BYTES) {
            start = max_u64(start / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, block_offset(ring, 0));
            end = min_u64(round_up(end, HUGE_PAGE_BYTES), ring->layout.total_bytes);
        }
        secure_slots(ring, end - start);
        if (!has_memory_for(ring, end - start + MEMORY_MARGIN) || !commit(ring, start, end - start))
            return false;
        if (!cells_go_with_slots(ring) &&
            !backing_grow_table(ring, &ring->column_table,
                                (uint64_t)count * ring->layout.rows_per_block))
            return false;
    }
    raise_to(&ring->state->blocks_touched, uint32_t, count);
    return true;
}
