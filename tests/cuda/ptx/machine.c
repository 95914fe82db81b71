/* The order in which blocks, warps and lanes run. */
#include "tests/cuda/ptx/memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#define ALL_LANES UINT32_MAX
#define RETURNED UINT32_MAX
#define NOWHERE (UINT32_MAX - 1)
#define REGISTER_FILE_BYTES (4 << 20)

struct ptx_running ptx;

static jmp_buf on_fault;
static char fault[256];
static uint64_t random_state;
static uint32_t offers[PTX_LANES];

/* Static, so that tests can count the library's allocations. */
static _Alignas(16) uint8_t register_file[REGISTER_FILE_BYTES];
static ptx_thread *warps[PTX_MOST_THREADS / PTX_LANES][PTX_LANES];

void ptx_fault(const ptx_thread *thread, const char *format, ...)
{
    int used =
        snprintf(fault, sizeof fault, "%s, block %u: ", ptx.launch->kernel->name, ptx.column);
    if (thread)
        used += snprintf(fault + used, sizeof fault - used, "thread %u: ", thread->number);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault + used, sizeof fault - used, format, arguments);
    va_end(arguments);
    longjmp(on_fault, 1);
}

const ptx_kernel *ptx_find(const ptx_module *module, const char *name)
{
    for (size_t i = 0; i < module->count; i++) {
        if (strcmp(module->kernels[i].name, name) == 0)
            return &module->kernels[i];
    }
    return NULL;
}

/* ---- Orders ---- */

static uint64_t below(uint64_t limit)
{
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (random_state >> 32) * limit >> 32;
}

/* Goes through the numbers below `count` once each, by a stride that shares no factor with it. */
typedef struct order {
    uint64_t count;
    uint64_t stride;
    uint64_t last;
} order;

static order random_order(uint64_t count)
{
    for (;;) {
        uint64_t stride = 1 + below(count);
        uint64_t factor = count;
        for (uint64_t rest = stride; rest;) {
            uint64_t remainder = factor % rest;
            factor = rest;
            rest = remainder;
        }
        if (factor == 1)
            return (order){count, stride, below(count)};
    }
}

static uint64_t next_of(order *self)
{
    self->last += self->stride;
    return self->last -= self->last < self->count ? 0 : self->count;
}

static void shuffle_lanes(ptx_thread **warp)
{
    for (size_t last = PTX_LANES - 1; last > 0; last--) {
        size_t other = below(last + 1);
        ptx_thread *moved = warp[other];
        warp[other] = warp[last];
        warp[last] = moved;
    }
}

/* ---- Warps ---- */

uint64_t ptx_shuffle(const ptx_thread *thread, enum ptx_shuffle_mode mode, uint32_t distance,
                     uint32_t limits, uint32_t members)
{
    if (members != ALL_LANES)
        ptx_fault(thread, "a shuffle names only part of its warp");
    int lane = (int)thread->number % PTX_LANES;
    int by = (int)(distance % PTX_LANES);
    int segment = (int)(limits >> 8) % PTX_LANES;
    int limit = (lane & segment) | ((int)(limits % PTX_LANES) & ~segment);
    int from = mode == PTX_UP     ? lane - by
               : mode == PTX_DOWN ? lane + by
               : mode == PTX_BFLY ? lane ^ by
                                  : (lane & segment) | (by & ~segment);
    bool in_range = mode == PTX_UP ? from >= limit : from <= limit;
    return offers[in_range ? from : lane] | (uint64_t)in_range << 32;
}

/* The lanes that have parted, by the basic block that each group is at. The earliest is last. */
typedef struct paths {
    uint32_t count;
    struct path {
        uint32_t at;
        uint32_t slots;
    } each[PTX_LANES];
} paths;

static inline void join(paths *self, uint32_t at, uint32_t slots)
{
    if (!slots)
        return;
    uint32_t place = self->count;
    while (place && self->each[place - 1].at < at)
        place--;
    if (place && self->each[place - 1].at == at) {
        self->each[place - 1].slots |= slots;
        return;
    }
    for (uint32_t i = self->count++; i > place; i--)
        self->each[i] = self->each[i - 1];
    self->each[place] = (struct path){at, slots};
}

/* Every thread of a block must stop at the same barrier, or return. */
static void agree(uint32_t *stop, uint32_t mine)
{
    if (*stop != NOWHERE && *stop != mine)
        ptx_fault(NULL, "some threads miss a barrier");
    *stop = mine;
}

typedef struct effort {
    uint64_t instructions;
    uint64_t waits;
} effort;

/* Run from basic block `start` until all lanes have stopped. */
static effort run_warp(ptx_thread **warp, uint32_t start, uint32_t *stop)
{
    ptx_counts *counts = ptx.launch->counts;
    effort spent = {0};
    paths left;
    left.count = 0;
    join(&left, start, ALL_LANES);
    shuffle_lanes(warp);
    while (left.count) {
        struct path now = left.each[--left.count];
        const ptx_block *block = &ptx.launch->kernel->blocks[now.at];
        uint32_t taken = block->run(warp, now.slots);
        if (counts) {
            spent.instructions += block->instructions;
            spent.waits += memory_count(counts, block->accesses);
            counts->warp_instructions += block->instructions;
            counts->thread_instructions +=
                (uint64_t)block->instructions * __builtin_popcount(now.slots);
        }
        if (block->ending == PTX_SHUFFLE) {
            if (now.slots != ALL_LANES)
                ptx_fault(NULL, "some lanes miss a shuffle");
            for (size_t slot = 0; slot < PTX_LANES; slot++)
                offers[warp[slot]->number % PTX_LANES] = warp[slot]->offer;
        }
        if (block->ending == PTX_BARRIER || block->ending == PTX_RETURN) {
            agree(stop, block->ending == PTX_RETURN ? RETURNED : now.at);
        } else {
            join(&left, block->taken, taken);
            join(&left, block->following, now.slots & ~taken);
        }
    }
    return spent;
}

/* ---- Blocks ---- */

static void run_block(void)
{
    ptx_counts *counts = ptx.launch->counts;
    memory_begin_block();
    for (uint32_t start = 0;; memory_pass_barrier()) {
        uint32_t stop = NOWHERE;
        effort slowest = {0};
        order turns = random_order(ptx.threads / PTX_LANES);
        for (uint64_t i = 0; i < turns.count; i++) {
            effort spent = run_warp(warps[next_of(&turns)], start, &stop);
            slowest = spent.instructions > slowest.instructions ? spent : slowest;
        }
        if (counts) {
            counts->serial_instructions += slowest.instructions;
            counts->serial_waits += slowest.waits;
            counts->blocks += stop == RETURNED;
        }
        if (stop == RETURNED)
            return;
        start = ptx.launch->kernel->blocks[stop].following;
    }
}

/* Registers keep what they held, as a GPU's do. */
static void place_threads(const ptx_kernel *kernel)
{
    size_t bytes = ((size_t)kernel->thread_bytes + kernel->local_bytes + 15) / 16 * 16;
    if (!ptx.threads || ptx.threads % PTX_LANES || ptx.threads > PTX_MOST_THREADS ||
        ptx.threads * bytes > sizeof register_file)
        ptx_fault(NULL, "cannot run blocks of %u threads", ptx.threads);
    for (uint32_t i = 0; i < ptx.threads; i++) {
        uint8_t *memory = register_file + i * bytes;
        ptx_thread *thread = warps[i / PTX_LANES][i % PTX_LANES] = (ptx_thread *)memory;
        *thread = (ptx_thread){.number = i, .local = memory + kernel->thread_bytes};
    }
}

const char *ptx_run(const ptx_launch *launch)
{
    ptx = (struct ptx_running){.launch = launch,
                               .threads = launch->threads,
                               .columns = launch->columns,
                               .flipped_bits = launch->flipped_bits};
    if (setjmp(on_fault))
        return fault;
    place_threads(launch->kernel);
    memory_begin_launch();
    order turns = random_order((uint64_t)launch->columns * launch->rows);
    for (uint64_t i = 0; i < turns.count; i++) {
        uint64_t block = next_of(&turns);
        ptx.column = (uint32_t)(block % launch->columns);
        ptx.row = (uint32_t)(block / launch->columns);
        run_block();
    }
    return NULL;
}
