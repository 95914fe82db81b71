/* Modules and launches. The kernels are the real per-thread code, with every access checked. */
#include "tests/cuda/standin/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODULES 16
#define FATBIN_MAGIC "\x50\xED\x55\xBA"

struct CUfunc_st {
    CUcontext context; /* NULL unless loaded */
    enum work_kind kind;
};

struct CUmod_st {
    const char *ptx; /* NULL for a fatbin */
    struct CUfunc_st expand;
    struct CUfunc_st copy;
};

static struct CUmod_st modules[MODULES];
static CUcontext running;
static uint64_t flipped_bits;

static uint8_t *checked(uint64_t address, size_t bytes)
{
    static uint8_t nowhere[VECTOR_BYTES];
    uint8_t *memory = address % bytes ? NULL : device_memory(running, address, bytes);
    if (!memory && !running->fault)
        running->fault = breach(CUDA_ERROR_ILLEGAL_ADDRESS,
                                "a kernel's %zu-byte access is misaligned or out of bounds", bytes);
    return memory ? memory : nowhere;
}

static uint32_t device_load32(uint64_t address)
{
    uint32_t value;
    memcpy(&value, checked(address, sizeof value), sizeof value);
    return value;
}

static uint64_t device_load64(uint64_t address)
{
    uint64_t value;
    memcpy(&value, checked(address, sizeof value), sizeof value);
    return value;
}

static void device_store8(uint64_t address, uint8_t byte)
{
    *checked(address, 1) = byte;
}

static void device_store128(uint64_t address, uint64_t low, uint64_t high)
{
    memcpy(checked(address, VECTOR_BYTES), (uint64_t[]){low ^ flipped_bits, high}, VECTOR_BYTES);
}

static uint32_t count_ones(uint32_t bits)
{
    return (uint32_t)__builtin_popcount(bits);
}

#include "learner/cuda/kernel.h"

void run_kernel(CUcontext context, const work *item)
{
    uint32_t threads = item->columns * BLOCK_THREADS;
    running = context;
    flipped_bits = item->kind == WORK_EXPAND && getenv("STANDIN_WRONG");
    /* Backwards, as a GPU promises no order. */
    for (unsigned row = item->rows; row-- > 0;) {
        for (uint32_t thread = threads; thread-- > 0 && !context->fault;) {
            if (item->kind == WORK_EXPAND)
                expand_thread(&item->arguments.expand, thread);
            else
                copy_thread(item->arguments.copy.jobs[row], thread, threads);
        }
    }
}

CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    bool fatbin = (uintptr_t)image % 8 == 0 && memcmp(image, FATBIN_MAGIC, 4) == 0;
    if (!fatbin && !strstr(image, "\n.address_size 64"))
        return leave(breach(CUDA_ERROR_INVALID_IMAGE, "neither an aligned fatbin nor 64-bit PTX"));
    for (CUmodule module = modules; module < modules + MODULES; module++) {
        if (!module->expand.context) {
            *module = (struct CUmod_st){fatbin ? NULL : image,
                                        {current_context(), WORK_EXPAND},
                                        {current_context(), WORK_COPY}};
            *out = module;
            return leave(CUDA_SUCCESS);
        }
    }
    return leave(breach(CUDA_ERROR_OUT_OF_MEMORY, "modules are loaded and never unloaded"));
}

CUresult cuModuleUnload(CUmodule module)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!result)
        *module = (struct CUmod_st){0};
    return leave(result);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    bool expand = strcmp(name, EXPAND_KERNEL) == 0;
    /* PTX shows whether the GPU's compiler laid the arguments out as the host's did. */
    char parameter[128];
    snprintf(parameter, sizeof parameter, ".b8 %s_param_0[%zu]", name,
             expand ? sizeof(expand_arguments) : sizeof(copy_arguments));
    if ((!expand && strcmp(name, COPY_KERNEL) != 0) ||
        (module->ptx && !strstr(module->ptx, parameter)))
        return leave(breach(CUDA_ERROR_NOT_FOUND, "the module has no %s", parameter));
    *function = expand ? &module->expand : &module->copy;
    return leave(CUDA_SUCCESS);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (!function || function->context != current_context())
        return leave(breach(CUDA_ERROR_INVALID_HANDLE, "launching no function of this context"));
    bool expand = function->kind == WORK_EXPAND;
    if (!grid_x || grid_x > UINT32_MAX / BLOCK_THREADS || !grid_y ||
        grid_y > (expand ? 1 : COPY_JOBS) || grid_z != 1 || block_x != BLOCK_THREADS ||
        block_y != 1 || block_z != 1 || shared_bytes || !parameters || extra)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "a launch that the kernel does not expect"));
    work item = {.kind = function->kind, .columns = grid_x, .rows = grid_y};
    memcpy(&item.arguments, parameters[0],
           expand ? sizeof(expand_arguments) : sizeof(copy_arguments));
    return leave(enqueue(stream, &item));
}
