/* Modules and launches. A launch executes the module's PTX. */
#include "tests/cuda/standin/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODULES 16
#define MOST_KERNELS 16
#define MOST_ROWS 65535
#define FATBIN_MAGIC "\x50\xED\x55\xBA"

struct CUfunc_st {
    CUcontext context; /* NULL unless it is in use */
    const ptx_kernel *kernel;
};

struct CUmod_st {
    const ptx_module *code; /* NULL unless loaded */
    struct CUfunc_st functions[MOST_KERNELS];
};

static struct CUmod_st modules[MODULES];
static CUcontext running;
static struct launched {
    const char *name;
    long count;
} launched[MOST_KERNELS];

static ptx_range running_allocation(uint64_t address)
{
    return allocation_at(running, address);
}

static void append_counts(const char *path, const ptx_launch *launch)
{
    const ptx_counts *counts = launch->counts;
    FILE *file = fopen(path, "ae");
    if (!file) {
        breach(CUDA_ERROR_UNKNOWN, "cannot append to STANDIN_COUNTS");
        return;
    }
    fprintf(file, "{\"kernel\": \"%s\", \"threads\": %u", launch->kernel->name, launch->threads);
#define PRINT(member) fprintf(file, ", \"" #member "\": %" PRIu64, counts->member)
    PRINT(blocks);
    PRINT(warp_instructions);
    PRINT(thread_instructions);
    PRINT(passes);
    PRINT(sectors);
    PRINT(serial_instructions);
    PRINT(serial_waits);
    fputs("}\n", file);
    fclose(file);
}

void run_kernel(CUcontext context, const work *item)
{
    if (context->fault)
        return;
    const char *wrong = getenv("STANDIN_WRONG");
    const char *path = getenv("STANDIN_COUNTS");
    ptx_counts counts = {0};
    ptx_launch launch = item->launch;
    launch.parameter = item->parameter;
    launch.allocation = running_allocation;
    launch.counts = path ? &counts : NULL;
    launch.flipped_bits = wrong && strcmp(wrong, launch.kernel->name) == 0;
    running = context;
    const char *fault = ptx_run(&launch);
    if (fault)
        context->fault = breach(CUDA_ERROR_ILLEGAL_ADDRESS, "%s", fault);
    else if (path)
        append_counts(path, &launch);
}

/* The entry with this name, or else the first that is free. */
static struct launched *launches_of(const char *name)
{
    struct launched *each = launched;
    while (each->name && strcmp(each->name, name) != 0)
        each++;
    return each;
}

long standin_launches(const char *name)
{
    lock();
    long count = launches_of(name)->count;
    leave(CUDA_SUCCESS);
    return count;
}

/* Machine code cannot run here, so a fatbin plays the PTX that nvcc makes on its way there. */
static const ptx_module *translation_of(const void *image)
{
    if ((uintptr_t)image % 8 == 0 && memcmp(image, FATBIN_MAGIC, 4) == 0)
        return &translated_nvcc;
    const ptx_module *portable = &translated_ptx;
    return portable && strcmp(image, portable->text) == 0 ? portable : NULL;
}

CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    const ptx_module *code = translation_of(image);
    if (!code || code->count >= MOST_KERNELS)
        return leave(breach(CUDA_ERROR_INVALID_IMAGE,
                            "these are not the kernels that it was built with. Build both again"));
    for (CUmodule module = modules; module < modules + MODULES; module++) {
        if (!module->code) {
            module->code = code;
            for (size_t i = 0; i < code->count; i++)
                module->functions[i] = (struct CUfunc_st){current_context(), &code->kernels[i]};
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
    const ptx_kernel *kernel = ptx_find(module->code, name);
    if (!kernel)
        return leave(breach(CUDA_ERROR_NOT_FOUND, "the module has no %s", name));
    *function = &module->functions[kernel - module->code->kernels];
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
    const ptx_kernel *kernel = function->kernel;
    work item = {
        .kind = WORK_KERNEL,
        .launch = {.kernel = kernel, .columns = grid_x, .rows = grid_y, .threads = block_x}};
    if (!grid_x || grid_x > INT32_MAX || !grid_y || grid_y > MOST_ROWS || grid_z != 1 ||
        block_y != 1 || block_z != 1 || shared_bytes || !parameters || extra ||
        kernel->parameter_bytes > sizeof item.parameter)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "a launch that the kernel does not expect"));
    memcpy(item.parameter, parameters[0], kernel->parameter_bytes);
    struct launched *entry = launches_of(kernel->name);
    *entry = (struct launched){kernel->name, entry->count + 1};
    return leave(enqueue(stream, &item));
}
