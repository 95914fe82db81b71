/*
 * Runs PTX that translate.py has turned into C, one launch at a time.
 *
 * Blocks run in a shuffled order. So do a block's warps between barriers, and a warp's lanes within
 * each stretch of code that has no branch. The first of these faults ends the launch:
 *
 *   - an access that is misaligned, or outside its allocation, shared or local memory, or parameter
 *   - a load of shared memory that the block never stored
 *   - a store to shared memory that no barrier parts from another thread's use of that byte
 *   - a byte of global memory that one launch both loads and stores: a GPU's caches may be stale
 *   - a barrier that some of the block's threads miss, or a shuffle that some of the warp's do
 *   - a division by zero
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTX_MOST_THREADS 1024

typedef struct ptx_kernel {
    const char *name;
    uint32_t parameter_bytes; /* it has one */
    uint32_t shared_bytes;
    uint32_t local_bytes;
    uint32_t thread_bytes;
    const struct ptx_block *blocks;
} ptx_kernel;

typedef struct ptx_module {
    const ptx_kernel *kernels;
    size_t count;
    const char *text; /* that was translated */
} ptx_module;

/* The library's kernels as each compiler made them, where the build has that compiler. */
extern const ptx_module translated_ptx __attribute__((weak));
extern const ptx_module translated_nvcc __attribute__((weak));

/* An allocation of global memory. */
typedef struct ptx_range {
    uint64_t begin;
    size_t bytes;
    uint8_t *backing;
} ptx_range;

/* Instructions are those of the PTX. A warp runs each once for all the lanes that are at it. */
typedef struct ptx_counts {
    uint64_t blocks;
    uint64_t warp_instructions;
    uint64_t thread_instructions;
    uint64_t passes;  /* of warps' accesses: 128-byte lines, or words in one shared bank */
    uint64_t sectors; /* of 32 bytes, that each warp's access to global memory touches */
    /* These two are summed over the slowest warp between each two barriers of each block. */
    uint64_t serial_instructions;
    uint64_t serial_waits; /* stretches of code that load from global memory */
} ptx_counts;

typedef struct ptx_launch {
    const ptx_kernel *kernel;
    const void *parameter;
    uint32_t columns; /* of the grid */
    uint32_t rows;
    uint32_t threads;                          /* in a block: whole warps */
    ptx_range (*allocation)(uint64_t address); /* that holds it, or an empty one */
    ptx_counts *counts;                        /* to add to, or NULL, which is faster */
    uint8_t flipped_bits;                      /* of each global store, to make the kernel wrong */
} ptx_launch;

/* NULL if the module has none of that name. */
const ptx_kernel *ptx_find(const ptx_module *module, const char *name);

/* NULL, or the fault in words, which last until the next launch. */
const char *ptx_run(const ptx_launch *launch);
