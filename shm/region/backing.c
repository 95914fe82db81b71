#include "shm/region/backing.h"

#include "lib/machine.h"
#include "lib/space.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* A ring that grows on demand stops this far short of the machine's last byte. */
#define MEMORY_MARGIN (32 * MIB)

/* Older headers lack these, and older kernels refuse them harmlessly. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

uint8_t *backing_map(int fd, const region_config *config, uint64_t bytes)
{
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
static void prefer_huge_pages(pxr_ring *ring, uint64_t offset, uint64_t end)
{
    for (uint64_t at = round_up(offset, HUGE_PAGE_BYTES); at + HUGE_PAGE_BYTES <= end;
         at += HUGE_PAGE_BYTES) {
        if (!file_allocate(ring->fd, at, 1) ||
            madvise(ring->base + at, HUGE_PAGE_BYTES, MADV_COLLAPSE) != 0)
            return;
    }
}

bool backing_commit(pxr_ring *ring, uint64_t offset, uint64_t bytes)
{
    if (ring->config.backing != PXR_BACKING_FILE)
        prefer_huge_pages(ring, offset, offset + bytes);
    return file_allocate(ring->fd, offset, bytes);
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
        errno = ENOMEM;
        if (ring->config.backing != PXR_BACKING_FILE &&
            machine_available_memory() < end - start + MEMORY_MARGIN)
            return false;
        if (!backing_commit(ring, start, end - start))
            return false;
    }
    raise_to(&ring->state->blocks_touched, uint32_t, count);
    return true;
}
