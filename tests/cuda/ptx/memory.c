/* The checks of each access, and what it would cost a GPU. */
#include "tests/cuda/ptx/memory.h"

#include <inttypes.h>

#define MOST_SHARED_BYTES (48 * 1024)
#define MOST_SITES 1024
#define BANKS 32
#define LINE_BYTES 128
#define SECTOR_BYTES 32

/* A stamp is a round, which a barrier ends, plus the number of a thread or SEVERAL. */
#define SEVERAL PTX_MOST_THREADS
#define ROUND (2 * PTX_MOST_THREADS)

static struct {
    uint8_t bytes[MOST_SHARED_BYTES];
    uint64_t stored[MOST_SHARED_BYTES]; /* the stamps of each byte's last uses */
    uint64_t loaded[MOST_SHARED_BYTES];
    uint64_t first_round; /* of this block */
    uint64_t round;
} shared;

/* A kernel goes back and forth between its staging and its output. */
static ptx_range recent[2];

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
    if (ptx.launch->kernel->shared_bytes > MOST_SHARED_BYTES)
        ptx_fault(NULL, "more shared memory than every GPU gives a block");
    for (size_t i = 0; ptx.launch->counts && i < MOST_SITES; i++)
        sites[i].count = 0;
}

void memory_begin_block(void)
{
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
    note(site, false, address, stores);
    return range->backing + (address - range->begin);
}

uint8_t *ptx_shared(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                    uint32_t site)
{
    check_bounds(thread, "shared", address, bytes, stores,
                 (ptx_range){.bytes = ptx.launch->kernel->shared_bytes});
    note(site, true, address, stores);
    uint64_t round = shared.round;
    uint64_t mine = round + thread->number;
    for (uint64_t at = address; at < address + bytes; at++) {
        bool others_stored = shared.stored[at] >= round && shared.stored[at] != mine;
        bool others_loaded = shared.loaded[at] >= round && shared.loaded[at] != mine;
        if (others_stored || (stores && others_loaded))
            ptx_fault(thread, "a race for byte %#" PRIx64 " of shared memory", at);
        if (stores)
            shared.stored[at] = mine;
        else if (shared.stored[at] >= shared.first_round)
            shared.loaded[at] = others_loaded ? round + SEVERAL : mine;
        else
            ptx_fault(thread, "byte %#" PRIx64 " of shared memory was never stored", at);
    }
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
