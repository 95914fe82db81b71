/* The part of the CUDA driver API that pixring calls, declared so that no Toolkit is needed. */
#pragma once

#include <pixring.h>
#include <stdbool.h>

typedef unsigned cuda_result;
typedef unsigned long long cuda_address;
typedef struct CUctx_st *cuda_context;
typedef struct CUmod_st *cuda_module;
typedef struct CUfunc_st *cuda_function;
typedef struct CUstream_st *cuda_stream;
typedef struct CUevent_st *cuda_event;

/* X(name in cuda.h without its CU_ or CUDA_ERROR_ prefix, prefix, value) */
#define DRIVER_CONSTANTS(X)                                                                        \
    X(OUT_OF_MEMORY, CUDA_ERROR_, 2)                                                               \
    X(NOT_INITIALIZED, CUDA_ERROR_, 3)                                                             \
    X(INVALID_HANDLE, CUDA_ERROR_, 400)                                                            \
    X(NOT_SUPPORTED, CUDA_ERROR_, 801)                                                             \
    X(STREAM_CAPTURE_UNSUPPORTED, CUDA_ERROR_, 900)                                                \
    X(STREAM_CAPTURE_WRONG_THREAD, CUDA_ERROR_, 908)                                               \
    X(STREAM_NON_BLOCKING, CU_, 1)                                                                 \
    X(EVENT_BLOCKING_SYNC, CU_, 1)                                                                 \
    X(EVENT_DISABLE_TIMING, CU_, 2)                                                                \
    X(STREAM_CAPTURE_MODE_RELAXED, CU_, 2)                                                         \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_, 75)                                          \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, CU_, 76)

/*
 * X(member, symbol, parameters). Each symbol is the exact version that CUDA 11.0 and all later
 * drivers export: a bare name can be a legacy ABI, and the newest version may be missing.
 */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(init, cuInit, (unsigned))                                                                    \
    X(version, cuDriverGetVersion, (int *))                                                        \
    X(error_name, cuGetErrorName, (cuda_result, const char **))                                    \
    X(device_count, cuDeviceGetCount, (int *))                                                     \
    X(device_get, cuDeviceGet, (int *, int))                                                       \
    X(device_name, cuDeviceGetName, (char *, int, int))                                            \
    X(device_attribute, cuDeviceGetAttribute, (int *, unsigned, int))                              \
    X(device_memory, cuDeviceTotalMem_v2, (size_t *, int))                                         \
    X(context_retain, cuDevicePrimaryCtxRetain, (cuda_context *, int))                             \
    X(context_push, cuCtxPushCurrent_v2, (cuda_context))                                           \
    X(context_pop, cuCtxPopCurrent_v2, (cuda_context *))                                           \
    X(context_wait, cuCtxSynchronize, (void))                                                      \
    X(module_load, cuModuleLoadData, (cuda_module *, const void *))                                \
    X(module_unload, cuModuleUnload, (cuda_module))                                                \
    X(module_function, cuModuleGetFunction, (cuda_function *, cuda_module, const char *))          \
    X(allocate, cuMemAlloc_v2, (cuda_address *, size_t))                                           \
    X(deallocate, cuMemFree_v2, (cuda_address))                                                    \
    X(pin, cuMemHostRegister_v2, (void *, size_t, unsigned))                                       \
    X(unpin, cuMemHostUnregister, (void *))                                                        \
    X(allocate_pinned, cuMemHostAlloc, (void **, size_t, unsigned))                                \
    X(free_pinned, cuMemFreeHost, (void *))                                                        \
    X(upload, cuMemcpyHtoDAsync_v2, (cuda_address, const void *, size_t, cuda_stream))             \
    X(download, cuMemcpyDtoHAsync_v2, (void *, cuda_address, size_t, cuda_stream))                 \
    X(stream_create, cuStreamCreate, (cuda_stream *, unsigned))                                    \
    X(stream_destroy, cuStreamDestroy_v2, (cuda_stream))                                           \
    X(stream_wait, cuStreamSynchronize, (cuda_stream))                                             \
    X(stream_follow, cuStreamWaitEvent, (cuda_stream, cuda_event, unsigned))                       \
    X(stream_capturing, cuStreamIsCapturing, (cuda_stream, unsigned *))                            \
    X(capture_mode, cuThreadExchangeStreamCaptureMode, (unsigned *))                               \
    X(event_create, cuEventCreate, (cuda_event *, unsigned))                                       \
    X(event_destroy, cuEventDestroy_v2, (cuda_event))                                              \
    X(event_record, cuEventRecord, (cuda_event, cuda_stream))                                      \
    X(event_wait, cuEventSynchronize, (cuda_event))                                                \
    X(launch, cuLaunchKernel,                                                                      \
      (cuda_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
       cuda_stream, void **, void **))

#define DRIVER_CONSTANT(name, prefix, value) DRIVER_##name = (value),
enum { DRIVER_CONSTANTS(DRIVER_CONSTANT) };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these arguments are a declarator */
#define DRIVER_MEMBER(member, symbol, parameters) cuda_result(*member) parameters;
typedef struct driver_table {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} driver_table;

/* Usable once driver_load() has succeeded. */
extern driver_table driver;

/* Load and initialise the driver on first use, or fail with -ENODEV. */
int driver_load(pxr_error *error);

/* Whether this process was forked after the driver was loaded, and so must never call it. */
bool driver_inherited(void);

/* 0 for success; otherwise describe the failure to `action`, such as "upload a batch". */
int driver_check(cuda_result result, const char *action, pxr_error *error);

/* Such as "CUDA_ERROR_INVALID_PTX". */
const char *driver_error_name(cuda_result result);

/*
 * While any thread captures a CUDA graph, a call that waits or allocates fails and ruins the graph,
 * unless its own thread is in the relaxed capture mode. These enter and leave that mode, and nest.
 */
void driver_relax(void);
void driver_unrelax(void);

/*
 * Make `context` current on this thread, and relax. After success, driver_leave() undoes both.
 * Once a thread has begun exit(), it fails on every other.
 */
int driver_enter(cuda_context context, pxr_error *error);
void driver_leave(void);

/* Fail if work queued on `stream` would join a CUDA graph instead of running. */
int driver_refuse_capture(cuda_stream stream, pxr_error *error);

/* Copy to the host after the stream's work, and wait for it. */
int driver_read(void *host, cuda_address from, size_t bytes, cuda_stream stream, pxr_error *error);
