#include "learner/cuda/pinned.h"

#include "learner/host/pages.h"

#include <string.h>

#define ACTION "pin host memory"

static int pin_our_pages(pinned *memory, cuda_result *result, pxr_error *error)
{
    int status = pages_map(&memory->capacity, &memory->pages, error);
    if (status)
        return status;
    *result = driver.pin(memory->pages, pages_bytes(memory->capacity), 0);
    if (*result)
        pages_unmap(memory->pages, memory->capacity);
    return 0;
}

int pinned_probe(cuda_result *refusal, pxr_error *error)
{
    pinned probe = {.capacity = 1};
    int status = pin_our_pages(&probe, refusal, error);
    if (!status && !*refusal)
        pinned_free(PIN_OUR_PAGES, probe);
    /* A lack of memory may pass, so it is no reason to fall back for good. */
    if (!status && *refusal == DRIVER_OUT_OF_MEMORY)
        status = driver_check(*refusal, ACTION, error);
    return status;
}

int pinned_create(pinning pins, size_t capacity, pinned *out, pxr_error *error)
{
    pinned memory = {.capacity = capacity ? capacity : 1};
    cuda_result result = 0;
    int status = 0;
    if (pins == PIN_BY_DRIVER) {
        void *pages = NULL;
        result = driver.allocate_pinned(&pages, pages_bytes(memory.capacity), 0);
        if (!result)
            memory.pages = memset(pages, 0, pages_bytes(memory.capacity));
    } else {
        status = pin_our_pages(&memory, &result, error);
    }
    if (!status)
        status = driver_check(result, ACTION, error);
    if (!status)
        *out = memory;
    return status;
}

bool pinned_free(pinning pins, pinned memory)
{
    if (!memory.pages)
        return false;
    if (pins == PIN_BY_DRIVER)
        return driver.free_pinned(memory.pages) == 0;
    /* Pages that stay pinned must stay mapped, or the driver would refuse their address later. */
    if (driver.unpin(memory.pages))
        return false;
    pages_unmap(memory.pages, memory.capacity);
    return true;
}
