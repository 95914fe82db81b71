/* Device memory, pinned memory and copies between them. */
#include "tests/cuda/standin/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* No process can map these addresses, and none is handed out twice. */
#define FIRST_ADDRESS 0x0D00000000000000ULL
#define ALIGNMENT 256

typedef struct range {
    struct range *next;
    uint64_t begin;
    size_t bytes;
    uint8_t *backing;
    CUcontext context;
} range;

static range *allocations;
static range *pinned;
static range *host_allocations;
static uint64_t next_address = FIRST_ADDRESS;

static void add(range **list, range value)
{
    value.next = *list;
    *list = malloc(sizeof value);
    if (!*list)
        abort();
    **list = value;
    live_objects++;
}

static bool holds(const range *r, uint64_t begin, size_t bytes)
{
    return r && begin >= r->begin && bytes <= r->bytes && begin - r->begin <= r->bytes - bytes;
}

static range *find(range *list, uint64_t begin, size_t bytes)
{
    while (list && !holds(list, begin, bytes))
        list = list->next;
    return list;
}

ptx_range allocation_at(CUcontext context, CUdeviceptr address)
{
    const range *r = find(allocations, address, 1);
    return r && r->context == context ? (ptx_range){r->begin, r->bytes, r->backing}
                                      : (ptx_range){0};
}

uint8_t *device_memory(CUcontext context, CUdeviceptr address, size_t bytes)
{
    const range *r = find(allocations, address, bytes);
    return r && r->context == context ? r->backing + (address - r->begin) : NULL;
}

static CUresult remove_range(range **list, uint64_t begin, const char *name)
{
    while (*list && (*list)->begin != begin)
        list = &(*list)->next;
    range *r = *list;
    if (!r)
        return breach(CUDA_ERROR_INVALID_VALUE, "%s of an unknown address", name);
    if (queued_work_uses(r->begin, r->bytes))
        return breach(CUDA_ERROR_INVALID_VALUE, "%s of memory that queued work uses", name);
    *list = r->next;
    if ((uintptr_t)r->backing != r->begin)
        free(r->backing);
    free(r);
    live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (!bytes)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "allocating 0 bytes"));
    uint8_t *backing = bytes <= (size_t)8 << 30 ? malloc(bytes) : NULL;
    if (!backing)
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    memset(backing, 0xDD, bytes);
    *address = next_address;
    next_address += (bytes / ALIGNMENT + 4096) * ALIGNMENT;
    add(&allocations, (range){NULL, *address, bytes, backing, current_context()});
    return leave(CUDA_SUCCESS);
}

void standin_adopt(int device, void *memory, size_t bytes)
{
    lock();
    add(&allocations, (range){NULL, (uintptr_t)memory, bytes, memory, context_of(device)});
    leave(CUDA_SUCCESS);
}

CUresult cuMemFree(CUdeviceptr address)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    return leave(result ? result : remove_range(&allocations, address, __func__));
}

static bool is_mapped(void *memory, size_t bytes)
{
    size_t into_page = (uintptr_t)memory % (size_t)sysconf(_SC_PAGESIZE);
    return msync((char *)memory - into_page, bytes + into_page, MS_ASYNC) == 0;
}

CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (!bytes || flags > CU_MEMHOSTREGISTER_PORTABLE || !is_mapped(memory, bytes))
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "pinning a bad range"));
    uint64_t begin = (uintptr_t)memory;
    for (const range *r = pinned; r; r = r->next) {
        if (begin < r->begin + r->bytes && r->begin < begin + bytes)
            return leave(breach(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "pinning twice"));
    }
    add(&pinned, (range){NULL, begin, bytes, memory, NULL});
    return leave(CUDA_SUCCESS);
}

CUresult cuMemHostUnregister(void *memory)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!result && !is_mapped(memory, 1))
        result = breach(CUDA_ERROR_INVALID_VALUE, "memory was unmapped while pinned");
    return leave(result ? result : remove_range(&pinned, (uintptr_t)memory, __func__));
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (!bytes || flags > CU_MEMHOSTALLOC_PORTABLE)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "a bad pinned allocation"));
    if (posix_memalign(memory, ALIGNMENT, bytes))
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    add(&host_allocations,
        (range){NULL, (uintptr_t)*memory, bytes, memset(*memory, 0xDD, bytes), NULL});
    return leave(CUDA_SUCCESS);
}

CUresult cuMemFreeHost(void *memory)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!result)
        result = remove_range(&host_allocations, (uintptr_t)memory, __func__);
    if (!result)
        free(memory);
    return leave(result);
}

static CUresult copy(const char *name, work item, CUstream stream)
{
    CUresult result = enter(name, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (!device_memory(current_context(), item.device, item.bytes))
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "%s outside any device allocation", name));
    bool is_pinned = find(pinned, (uintptr_t)item.host, item.bytes) ||
                     find(host_allocations, (uintptr_t)item.host, item.bytes);
    if (item.kind == WORK_UPLOAD && !is_pinned)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "%s from memory that is not pinned", name));
    result = enqueue(stream, &item);
    /* A download into pageable memory returns only when it is done. */
    if (!result && !is_pinned)
        result = finish_stream(stream);
    return leave(result);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    work item = {.kind = WORK_UPLOAD, .host = (uint8_t *)from, .device = to, .bytes = bytes};
    return copy(__func__, item, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    work item = {.kind = WORK_DOWNLOAD, .host = to, .device = from, .bytes = bytes};
    return copy(__func__, item, stream);
}
