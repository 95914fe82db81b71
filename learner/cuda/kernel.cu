/* The kernels' entry points. nvcc compiles this, and so does clang with no CUDA headers. */
#include "lib/simd/element.h"

#ifdef __NVCC__
#define SPECIAL(nvcc, clang) nvcc
#else
#define SPECIAL(nvcc, clang) clang
#endif

#define KERNEL extern "C" __attribute__((global))

/* Nothing writes to staging while a kernel runs, so loads can use the read-only cache. */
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

SHARED_INLINE void device_store128(uint64_t address, uint64_t low, uint64_t high)
{
    asm volatile("st.v2.u64 [%0], {%1, %2};" : : "l"(address), "l"(low), "l"(high) : "memory");
}

SHARED_INLINE uint32_t count_ones(uint32_t bits)
{
    return SPECIAL(__popc, __builtin_popcount)(bits);
}

#include "learner/cuda/kernel.h"

SHARED_INLINE uint32_t thread_number()
{
    return SPECIAL(blockIdx.x, __nvvm_read_ptx_sreg_ctaid_x()) * BLOCK_THREADS +
           SPECIAL(threadIdx.x, __nvvm_read_ptx_sreg_tid_x());
}

KERNEL void pxr_expand(const expand_arguments arguments)
{
    expand_thread(&arguments, thread_number());
}

KERNEL void pxr_copy(const copy_arguments arguments)
{
    copy_thread(arguments.jobs[SPECIAL(blockIdx.y, __nvvm_read_ptx_sreg_ctaid_y())],
                thread_number(),
                SPECIAL(gridDim.x, __nvvm_read_ptx_sreg_nctaid_x()) * BLOCK_THREADS);
}
