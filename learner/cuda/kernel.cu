/* The kernels' entry points. nvcc compiles this, and so does clang with no CUDA headers. */
#include "learner/cuda/arguments.h"
#include "lib/simd/element.h"

#ifdef __NVCC__
#define SPECIAL(nvcc, clang) nvcc
#else
#define SPECIAL(nvcc, clang) clang
#endif

#define KERNEL extern "C" __attribute__((global))

/* Nothing writes what these read while their kernel runs, so they can use the read-only cache. */
SHARED_INLINE uint32_t device_load8(uint64_t address)
{
    return SPECIAL(__ldg, __nvvm_ldg_uc)((const unsigned char *)address);
}

SHARED_INLINE uint32_t device_load32(uint64_t address)
{
    return SPECIAL(__ldg, __nvvm_ldg_ui)((const unsigned *)address);
}

SHARED_INLINE uint64_t device_load64(uint64_t address)
{
    return SPECIAL(__ldg, __nvvm_ldg_ull)((const unsigned long long *)address);
}

SHARED_INLINE void device_store8(uint64_t address, uint8_t byte)
{
    *(uint8_t *)address = byte;
}

SHARED_INLINE void device_store32(uint64_t address, uint32_t bits)
{
    *(uint32_t *)address = bits;
}

SHARED_INLINE void device_store64(uint64_t address, uint64_t bits)
{
    *(uint64_t *)address = bits;
}

SHARED_INLINE void device_store128(uint64_t address, uint64_t low, uint64_t high)
{
    asm volatile("st.v2.u64 [%0], {%1, %2};" : : "l"(address), "l"(low), "l"(high) : "memory");
}

/* It is written before the barrier and read after it, so its types may differ between the two. */
static __attribute__((shared, aligned(16))) uint8_t tile_memory[TILE_MEMORY];

SHARED_INLINE void tile_store32(uint32_t at, uint32_t bits)
{
    *(uint32_t *)(tile_memory + at) = bits;
}

SHARED_INLINE void tile_store64(uint32_t at, uint64_t bits)
{
    *(uint64_t *)(tile_memory + at) = bits;
}

SHARED_INLINE uint32_t tile_load8(uint32_t at)
{
    return tile_memory[at];
}

SHARED_INLINE uint32_t tile_load32(uint32_t at)
{
    return *(const uint32_t *)(tile_memory + at);
}

SHARED_INLINE uint32_t count_ones(uint32_t bits)
{
    return SPECIAL(__popc, __builtin_popcount)(bits);
}

/* Each nibble of `choices` picks one of the 8 bytes of `low` and `high`. */
SHARED_INLINE uint32_t permute(uint32_t low, uint32_t high, uint32_t choices)
{
    return SPECIAL(__byte_perm, __nvvm_prmt)(low, high, choices);
}

/* With the low byte of `value` as its byte `number`. */
SHARED_INLINE uint32_t with_byte(uint32_t word, uint32_t number, uint32_t value)
{
    return permute(word, value, 0x3210 + ((4 - number) << 4 * number));
}

#define LANES 32

/* All lanes of the warp must come to these. */
SHARED_INLINE uint32_t from_lane_below(uint32_t mine, uint32_t distance)
{
    return SPECIAL(__shfl_up_sync(~0U, mine, distance),
                   __nvvm_shfl_sync_up_i32(~0U, mine, distance, 0));
}

SHARED_INLINE uint32_t from_lane(uint32_t mine, uint32_t lane)
{
    return SPECIAL(__shfl_sync(~0U, mine, lane),
                   __nvvm_shfl_sync_idx_i32(~0U, mine, lane, LANES - 1));
}

#define BLOCK SPECIAL(blockIdx.x, __nvvm_read_ptx_sreg_ctaid_x())
#define BLOCKS SPECIAL(gridDim.x, __nvvm_read_ptx_sreg_nctaid_x())
#define THREAD SPECIAL(threadIdx.x, __nvvm_read_ptx_sreg_tid_x())

#include "learner/cuda/kernel.h"
#include "learner/cuda/lossy.h"
#include "learner/cuda/tiles.h"
#include "learner/cuda/unpack.h"

/* NULL if this block has no band. */
SHARED_INLINE const band_job *find_band(const band_arguments *a, uint32_t *band)
{
    uint32_t number = BLOCK;
    *band = divide(&number, a->bands);
    const band_job *job = (const band_job *)a->jobs + number;
    return *band < job->bands ? job : nullptr;
}

KERNEL void pxr_unpack(const band_arguments arguments)
{
    static __attribute__((shared)) packed_memory memory;
    uint32_t band;
    const band_job *job = find_band(&arguments, &band);
    if (job && job->size == 1)
        unpack_band<1>(job, arguments.staged, band, &memory);
    else if (job)
        unpack_band<2>(job, arguments.staged, band, &memory);
}

KERNEL void pxr_lossy(const band_arguments arguments)
{
    static __attribute__((shared)) lossy_memory memory;
    uint32_t band;
    const band_job *job = find_band(&arguments, &band);
    if (job)
        decode_lossy_band(job, arguments.staged, band, &memory);
}

KERNEL void pxr_decode(const decode_arguments arguments)
{
    decode_thread(&arguments, BLOCK, THREAD);
}

KERNEL void pxr_tiles(const tile_arguments arguments)
{
    tile t = tile_of(&arguments, BLOCK);
    tile_fill(&arguments, t, THREAD);
    __syncthreads();
    tile_write(&arguments, t, THREAD);
}

KERNEL void pxr_expand(const expand_arguments arguments)
{
    expand_thread(&arguments, BLOCK * BLOCK_THREADS + THREAD);
}

KERNEL void pxr_copy(const copy_arguments arguments)
{
    copy_thread(arguments.jobs[SPECIAL(blockIdx.y, __nvvm_read_ptx_sreg_ctaid_y())],
                BLOCK * BLOCK_THREADS + THREAD, BLOCKS * BLOCK_THREADS);
}
