#include "learner/host/pages.h"

#include "lib/codec/stored.h"
#include "lib/error.h"

#include <sys/mman.h>
#include <unistd.h>

size_t pages_bytes(size_t capacity)
{
    return capacity ? capacity + PIECE_SLACK : 0;
}

int pages_map(size_t *capacity, uint8_t **pages, pxr_error *error)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t alignment = *capacity >= HUGE_PAGE_BYTES / 2 ? HUGE_PAGE_BYTES : page;
    size_t bytes = round_up(*capacity + PIECE_SLACK, alignment);
    size_t spare = alignment - page;
    uint8_t *base = MAP_FAILED;
    if (*capacity <= PXR_MAX_MEMORY)
        base =
            mmap(NULL, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return fail(error, -ENOMEM,
                    "cannot map %s to stage a batch. Lower batch_size or prefetch, or free some "
                    "memory.",
                    SIZE_TEXT(*capacity));
    size_t before = round_up((uintptr_t)base, alignment) - (uintptr_t)base;
    uint8_t *start = base + before;
    if (before)
        munmap(base, before);
    if (before < spare)
        munmap(start + bytes, spare - before);

    /* Only a hint: small pages work too. */
    if (alignment == HUGE_PAGE_BYTES)
        madvise(start, bytes, MADV_HUGEPAGE);
    /* Otherwise a write after a fork could move a page away from the device that reads it. */
    if (madvise(start, bytes, MADV_DONTFORK)) {
        int status = fail_errno(error, "cannot keep staging memory from forked children");
        munmap(start, bytes);
        return status;
    }
    for (size_t at = 0; at < bytes; at += page)
        start[at] = 0;
    *pages = start;
    *capacity = bytes - PIECE_SLACK;
    return 0;
}

void pages_unmap(uint8_t *pages, size_t capacity)
{
    if (pages)
        munmap(pages, pages_bytes(capacity));
}
