/* The checks of each access, and what it would cost a GPU. */
#include "tests/cuda/ptx/memory.h"

#include <inttypes.h>

#define MOST_SHARED_BYTES (48 * 1024)
#define MOST_SITES 1024
#define BANKS 32
#define LINE_BYTES 128
#define SECTOR_BYTES 32
#define SPAN_BYTES 64
#define SPANS (1 << 16)

/* A stamp is a round, which a barrier ends, plus the number of a thread or SEVERAL. */
#define SEVERAL PTX_MOST_THREADS
#define ROUND (2 * PTX_MOST_THREADS)

static struct {
    uint8_t bytes[MOST_SHARED_BYTES];
    uint32_t stored[MOST_SHARED_BYTES]; /* the stamps of each byte's last uses */
    uint32_t loaded[MOST_SHARED_BYTES];
    uint32_t first_round; /* of this block */
    uint32_t round;
} shared;

/* A kernel goes back and forth between its staging and its output. */
static ptx_range recent[2];

/* This launch's uses of global memory. A span pushes out another in its place, and hides those. */
static struct span {
    uint64_t number;
    uint64_t launch;
    uint64_t used[2]; /* a bit for each byte that was loaded, and stored */
} spans[SPANS];
static uint64_t launches;

/* One instruction's accesses, by the lanes of a warp. */
static struct site {
    bool is_shared;
    bool stores;
    uint32_t count;
    uint64_t addresses[PTX_LANES];
} sites[MOST_SITES];

void memory_begin_launch(void)
{
    recent[0] = recent[1] = (ptx_range){0};
    launches++;
    if (ptx.launch->kernel->shared_bytes > MOST_SHARED_BYTES)
        ptx_fault(NULL, "more shared memory than every GPU gives a block");
    for (size_t i = 0; ptx.launch->counts && i < MOST_SITES; i++)
        sites[i].count = 0;
}

void memory_begin_block(void)
{
    /* Which leaves a block a million barriers. */
    if (shared.round > INT32_MAX)
        memset(&shared, 0, sizeof shared);
    shared.first_round = shared.round += ROUND;
}

void memory_pass_barrier(void)
{
    shared.round += ROUND;
}

static inline void check_bounds(const ptx_thread *thread, const char *space, uint64_t address,
                                uint32_t bytes, bool stores, ptx_range within)
{
    bool misaligned = address & (bytes - 1);
    if (misaligned || bytes > within.bytes || address - within.begin > within.bytes - bytes)
        ptx_fault(thread, "a %u-byte %s at %#" PRIx64 " of %s memory is %s", bytes,
                  stores ? "store" : "load", address, space,
                  misaligned ? "misaligned" : "out of bounds");
}

static inline void note(uint32_t site, bool is_shared, uint64_t address, bool stores)
{
    if (!ptx.launch->counts)
        return;
    if (site >= MOST_SITES)
        ptx_fault(NULL, "too many accesses without a branch to count them");
    struct site *it = &sites[site];
    it->is_shared = is_shared;
    it->stores = stores;
    it->addresses[it->count++] = address;
}

static inline void check_one_way(const ptx_thread *thread, uint64_t address, uint32_t bytes,
                                 bool stores)
{
    uint64_t number = address / SPAN_BYTES;
    struct span *it = &spans[number % SPANS];
    if (it->number != number || it->launch != launches)
        *it = (struct span){number, launches, {0, 0}};
    uint64_t mine = ptx_ones(bytes) << address % SPAN_BYTES;
    if (it->used[!stores] & mine)
        ptx_fault(thread, "one launch both loads and stores %#" PRIx64 " of global memory",
                  address);
    it->used[stores] |= mine;
}

uint8_t *ptx_global(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                    uint32_t site)
{
    const ptx_range *range = &recent[address - recent[0].begin >= recent[0].bytes];
    if (address - range->begin >= range->bytes) {
        recent[1] = recent[0];
        recent[0] = ptx.launch->allocation(address);
        range = &recent[0];
    }
    check_bounds(thread, "global", address, bytes, stores, *range);
    check_one_way(thread, address, bytes, stores);
    note(site, false, address, stores);
    return range->backing + (address - range->begin);
}

/* This is where the time goes, so the commonest access has a copy of its own. */
static inline __attribute__((always_inline)) void stamp(const ptx_thread *thread, uint64_t address,
                                                        uint32_t bytes, bool stores)
{
    uint32_t round = shared.round;
    uint32_t first_round = shared.first_round;
    uint32_t mine = round + thread->number;
    uint32_t *restrict stored = shared.stored + address;
    uint32_t *restrict loaded = shared.loaded + address;
    uint32_t races = 0;
    uint32_t is_new = 0;
    for (size_t i = 0; i < bytes; i++) {
        uint32_t others_loaded = (loaded[i] >= round) & (loaded[i] != mine);
        races |= ((stored[i] >= round) & (stored[i] != mine)) | (stores & others_loaded);
        is_new |= stored[i] < first_round;
        if (stores)
            stored[i] = mine;
        else
            loaded[i] = others_loaded ? round + SEVERAL : mine;
    }
    if (races)
        ptx_fault(thread, "a race for %u bytes at %#" PRIx64 " of shared memory", bytes, address);
    if (is_new && !stores)
        ptx_fault(thread, "some of %u bytes at %#" PRIx64 " of shared memory were never stored",
                  bytes, address);
}

uint8_t *ptx_shared(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                    uint32_t site)
{
    check_bounds(thread, "shared", address, bytes, stores,
                 (ptx_range){.bytes = ptx.launch->kernel->shared_bytes});
    note(site, true, address, stores);
    if (bytes == 4 && !stores)
        stamp(thread, address, 4, false);
    else
        stamp(thread, address, bytes, stores);
    return shared.bytes + address;
}

uint8_t *ptx_local(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                   uint32_t site)
{
    (void)site;
    check_bounds(thread, "local", address, bytes, stores,
                 (ptx_range){.bytes = ptx.launch->kernel->local_bytes});
    return thread->local + address;
}

uint8_t *ptx_param(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                   uint32_t site)
{
    (void)site;
    check_bounds(thread, "parameter", address, bytes, stores,
                 (ptx_range){.bytes = ptx.launch->kernel->parameter_bytes});
    return (uint8_t *)ptx.launch->parameter + address;
}

/* Whether no earlier lane's access lies in the same aligned unit. */
static bool is_first(const struct site *it, uint32_t lane, uint64_t unit_bytes)
{
    for (uint32_t other = 0; other < lane; other++) {
        if ((it->addresses[other] ^ it->addresses[lane]) < unit_bytes)
            return false;
    }
    return true;
}

static uint32_t units_touched(const struct site *it, uint64_t unit_bytes)
{
    uint32_t count = 0;
    for (uint32_t lane = 0; lane < it->count; lane++)
        count += is_first(it, lane, unit_bytes);
    return count;
}

/* A wide access is aligned, so its other words load their banks as its first does. */
static uint32_t most_words_in_a_bank(const struct site *it)
{
    uint32_t words[BANKS] = {0};
    uint32_t most = 0;
    for (uint32_t lane = 0; lane < it->count; lane++) {
        uint32_t *bank = &words[it->addresses[lane] / 4 % BANKS];
        *bank += is_first(it, lane, 4);
        most = *bank > most ? *bank : most;
    }
    return most;
}

bool memory_count(ptx_counts *counts, uint32_t count)
{
    bool waits = false;
    for (struct site *it = sites; it < sites + count; it->count = 0, it++) {
        counts->passes += it->is_shared ? most_words_in_a_bank(it) : units_touched(it, LINE_BYTES);
        counts->sectors += it->is_shared ? 0 : units_touched(it, SECTOR_BYTES);
        waits |= it->count && !it->is_shared && !it->stores;
    }
    return waits;
}
