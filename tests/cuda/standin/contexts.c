/* The lock, fault injection, devices and contexts. */
#include "tests/cuda/standin/internal.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STACK_DEPTH 8
#define FUNCTIONS 64

long live_objects;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DEVICES];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;
static bool initialised;
static bool inherited;
static bool is_full;
static int device_count;
static long breaches;
static long fail_countdown;
static CUresult fail_result;
static const char *failed;
static struct {
    const char *name;
    long calls;
} counters[FUNCTIONS];

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

CUresult leave(CUresult result)
{
    pthread_mutex_unlock(&mutex);
    return result;
}

static void after_fork(void)
{
    inherited = initialised;
    breaches = 0;
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

__attribute__((destructor)) static void fail_on_breaches(void)
{
    if (standin_take_breaches())
        _exit(70);
}

CUresult breach(CUresult result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in CUDA driver: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    breaches++;
    return result;
}

static long *counter_for(const char *name)
{
    size_t i = 0;
    while (counters[i].name && strcmp(counters[i].name, name) != 0)
        i++;
    return &counters[i].calls;
}

static void count_call(const char *name)
{
    size_t i = 0;
    while (counters[i].name && counters[i].name != name)
        i++;
    counters[i].name = name;
    counters[i].calls++;
}

static bool takes_memory(const char *name)
{
    return strstr(name, "Alloc") || strstr(name, "Create") || strstr(name, "HostRegister");
}

CUresult enter(const char *name, enum needs needs)
{
    lock();
    count_call(name);
    if (needs != NEEDS_NOTHING && (inherited || !initialised))
        return breach(CUDA_ERROR_NOT_INITIALIZED, "%s before cuInit, or in a forked child", name);
    if (needs == NEEDS_CONTEXT && !depth)
        return breach(CUDA_ERROR_INVALID_CONTEXT, "%s with no current context", name);
    if (call_ruins_capture(name))
        return breach(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s during a graph capture", name);
    if (fail_countdown && --fail_countdown == 0) {
        failed = name;
        return fail_result;
    }
    if (is_full && takes_memory(name))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const char *always = getenv("STANDIN_FAIL");
    if (always && strcmp(always, name) == 0)
        return CUDA_ERROR_UNKNOWN;
    return needs == NEEDS_CONTEXT ? current_context()->fault : CUDA_SUCCESS;
}

CUcontext current_context(void)
{
    return stack[depth - 1];
}

CUcontext context_of(int device)
{
    return &contexts[device];
}

void standin_set_full(bool full)
{
    lock();
    is_full = full;
    leave(CUDA_SUCCESS);
}

void standin_fail_call(long countdown, unsigned result)
{
    lock();
    fail_countdown = countdown;
    fail_result = result;
    failed = NULL;
    leave(CUDA_SUCCESS);
}

const char *standin_failed_call(void)
{
    lock();
    const char *name = failed;
    leave(CUDA_SUCCESS);
    return name;
}

long standin_take_breaches(void)
{
    lock();
    long count = breaches;
    breaches = 0;
    leave(CUDA_SUCCESS);
    return count;
}

long standin_live_objects(void)
{
    lock();
    long count = live_objects;
    leave(CUDA_SUCCESS);
    return count;
}

long standin_calls(const char *name)
{
    lock();
    long count = *counter_for(name);
    leave(CUDA_SUCCESS);
    return count;
}

int standin_context_depth(void)
{
    return depth;
}

/* A real driver opens its device files as it starts, and more for each context. */
static void keep_a_descriptor(void)
{
    if (open("/dev/null", O_RDWR | O_CLOEXEC) < 0)
        abort();
}

CUresult cuInit(unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_NOTHING);
    if (result || inherited)
        return leave(result ? result : CUDA_ERROR_NOT_INITIALIZED);
    if (flags)
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "cuInit with flags"));
    const char *count = getenv("STANDIN_DEVICES");
    device_count = count && atoi(count) < DEVICES ? atoi(count) : DEVICES;
    if (!initialised)
        keep_a_descriptor();
    initialised = device_count > 0;
    return leave(initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return leave(enter(__func__, NEEDS_NOTHING));
}

#define NAMED(code)                                                                                \
    {                                                                                              \
        code, #code                                                                                \
    }

CUresult cuGetErrorName(CUresult code, const char **name)
{
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {NAMED(CUDA_ERROR_INVALID_VALUE),   NAMED(CUDA_ERROR_OUT_OF_MEMORY),
                 NAMED(CUDA_ERROR_NOT_INITIALIZED), NAMED(CUDA_ERROR_NO_DEVICE),
                 NAMED(CUDA_ERROR_INVALID_CONTEXT), NAMED(CUDA_ERROR_INVALID_HANDLE),
                 NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), NAMED(CUDA_ERROR_INVALID_IMAGE),
                 NAMED(CUDA_ERROR_UNKNOWN)};
    *name = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (names[i].code == code)
            *name = names[i].name;
    }
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = enter(__func__, NEEDS_INIT);
    *count = device_count;
    return leave(result);
}

static CUresult enter_for_device(const char *name, int device)
{
    CUresult result = enter(name, NEEDS_INIT);
    if (!result && (device < 0 || device >= device_count))
        return breach(CUDA_ERROR_INVALID_DEVICE, "%s for device %d", name, device);
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return leave(enter_for_device(__func__, ordinal));
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    snprintf(name, (size_t)length, "pixring stand-in (no real GPU)");
    return leave(enter_for_device(__func__, device));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    return leave(enter_for_device(__func__, device));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    *bytes = (size_t)8 << 30;
    return leave(enter_for_device(__func__, device));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CUresult result = enter_for_device(__func__, device);
    if (!result) {
        *context = &contexts[device];
        if (contexts[device].retained++ == 0)
            keep_a_descriptor();
    }
    return leave(result);
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    CUresult result = enter(__func__, NEEDS_INIT);
    if (result)
        return leave(result);
    if ((context != &contexts[0] && context != &contexts[1]) || !context->retained)
        return leave(breach(CUDA_ERROR_INVALID_CONTEXT, "pushing a context that is not retained"));
    if (depth == STACK_DEPTH)
        return leave(breach(CUDA_ERROR_INVALID_CONTEXT, "contexts are pushed and never popped"));
    stack[depth++] = context;
    return leave(CUDA_SUCCESS);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    CUresult result = enter(__func__, NEEDS_INIT);
    if (result)
        return leave(result);
    if (!depth)
        return leave(breach(CUDA_ERROR_INVALID_CONTEXT, "popping with no current context"));
    *context = stack[--depth];
    return leave(CUDA_SUCCESS);
}
