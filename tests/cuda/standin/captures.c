/*
 * Graph captures, by the rules in cuda.h under cuThreadExchangeStreamCaptureMode and in the CUDA
 * Programming Guide. Nothing is recorded: a capture only forbids calls, and is ruined by them.
 */
#include "tests/cuda/standin/internal.h"

#include <pthread.h>
#include <string.h>

#define CAPTURES 8

static struct capture {
    CUstream stream; /* NULL while unused */
    CUcontext context;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool ruined;
} captures[CAPTURES];

static _Thread_local CUstreamCaptureMode thread_mode;

static struct capture *find(CUstream stream)
{
    for (struct capture *each = captures; each < captures + CAPTURES; each++) {
        if (each->stream == stream)
            return each;
    }
    return NULL;
}

/* The manual does not list the unsafe calls, so these are all that may wait or move memory. */
static bool is_unsafe(const char *name)
{
    return strstr(name, "Synchronize") || strstr(name, "MemAlloc") || strstr(name, "MemFree") ||
           strstr(name, "MemHost") || strstr(name, "Module") || strstr(name, "CtxRetain");
}

static bool forbids(const struct capture *active, const char *name)
{
    /* No mode allows waiting for a context, as that includes the stream being captured. */
    if (strcmp(name, "cuCtxSynchronize") == 0 && active->context == current_context())
        return true;
    if (!is_unsafe(name) || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(active->thread, pthread_self()))
        return active->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return active->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

bool call_ruins_capture(const char *name)
{
    bool ruins = false;
    for (struct capture *each = captures; each < captures + CAPTURES; each++) {
        if (each->stream && forbids(each, name))
            ruins = each->ruined = true;
    }
    return ruins;
}

bool use_ruins_capture(CUstream stream)
{
    struct capture *active = find(stream);
    if (active)
        active->ruined = true;
    return active;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUresult result = enter(__func__, NEEDS_INIT);
    if (!result) {
        CUstreamCaptureMode previous = thread_mode;
        thread_mode = *mode;
        *mode = previous;
    }
    return leave(result);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    struct capture *unused = find(NULL);
    if (!stream || find_stream(&stream) || find(stream) || !unused)
        return leave(breach(CUDA_ERROR_ILLEGAL_STATE, "this stream cannot begin a capture"));
    *unused = (struct capture){stream, current_context(), pthread_self(), mode, false};
    return leave(CUDA_SUCCESS);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    struct capture *active = stream ? find(stream) : NULL;
    if (!active)
        return leave(breach(CUDA_ERROR_ILLEGAL_STATE, "ending a capture that has not begun"));
    active->stream = NULL;
    *graph = NULL;
    return leave(active->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!result)
        result = find_stream(&stream);
    if (result)
        return leave(result);
    const struct capture *active = find(stream);
    *status = !active          ? CU_STREAM_CAPTURE_STATUS_NONE
              : active->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                               : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return leave(CUDA_SUCCESS);
}
