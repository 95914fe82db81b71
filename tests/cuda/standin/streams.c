/* Streams and events. Work runs only when the host waits for it, or for work that follows it. */
#include "tests/cuda/standin/internal.h"

#include <stdlib.h>
#include <string.h>

#define STREAMS 256
#define EVENTS 4096

struct CUstream_st {
    CUcontext context;
    bool live;
    uint64_t queued; /* these two only grow, so old marks stay true when the entry is reused */
    uint64_t finished;
    work *first;
    work *last;
};

struct CUevent_st {
    CUcontext context; /* NULL while unused */
    unsigned flags;
    mark recorded;
};

/* The first DEVICES are the default streams. */
static struct CUstream_st streams[STREAMS];
static struct CUevent_st events[EVENTS];
static work *spare_work; /* reused, so that tests can count the library's allocations */

static void run_until(mark goal) /* NOLINT(misc-no-recursion): marks lie in the past */
{
    CUstream stream = goal.stream;
    while (stream && stream->finished < goal.count) {
        work *item = stream->first;
        uint8_t *device = device_memory(stream->context, item->device, item->bytes);
        if (item->kind == WORK_FOLLOW)
            run_until(item->after);
        else if (item->kind == WORK_UPLOAD)
            memcpy(device, item->host, item->bytes);
        else if (item->kind == WORK_DOWNLOAD)
            memcpy(item->host, device, item->bytes);
        else
            run_kernel(stream->context, item);
        stream->first = item->next;
        stream->finished++;
        item->next = spare_work;
        spare_work = item;
    }
}

CUresult find_stream(CUstream *stream)
{
    CUcontext context = current_context();
    if (!*stream || *stream == CU_STREAM_LEGACY) {
        *stream = &streams[context - context_of(0)];
        (*stream)->context = context;
        return CUDA_SUCCESS;
    }
    if ((uintptr_t)*stream - (uintptr_t)streams >= sizeof streams || !(*stream)->live)
        return breach(CUDA_ERROR_INVALID_HANDLE, "using a stream that does not exist");
    if ((*stream)->context != context)
        return breach(CUDA_ERROR_INVALID_HANDLE, "using a stream of another context");
    return CUDA_SUCCESS;
}

static CUresult find_stream_to_use(CUstream *stream)
{
    CUresult result = find_stream(stream);
    if (!result && use_ruins_capture(*stream))
        return breach(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "using a stream during its capture");
    return result;
}

CUresult enqueue(CUstream handle, const work *item)
{
    CUresult result = find_stream_to_use(&handle);
    if (result)
        return result;
    work *added = spare_work ? spare_work : calloc(1, sizeof *added);
    if (!added)
        return CUDA_ERROR_OUT_OF_MEMORY;
    spare_work = added->next;
    *added = *item;
    added->next = NULL;
    *(handle->first ? &handle->last->next : &handle->first) = added;
    handle->last = added;
    handle->queued++;
    return CUDA_SUCCESS;
}

CUresult finish_stream(CUstream handle)
{
    CUresult result = find_stream_to_use(&handle);
    if (result)
        return result;
    run_until((mark){handle, handle->queued});
    return handle->context->fault;
}

/* Any word of a kernel's parameter may be an address. */
static bool uses(const work *item, uint64_t begin, size_t bytes)
{
    if (item->kind != WORK_KERNEL)
        return (uintptr_t)item->host - begin < bytes || item->device - begin < bytes;
    for (size_t i = 0; i < item->launch.kernel->parameter_bytes / 8; i++) {
        if (item->parameter[i] - begin < bytes)
            return true;
    }
    return false;
}

bool queued_work_uses(uint64_t begin, size_t bytes)
{
    for (CUstream stream = streams; stream < streams + STREAMS; stream++) {
        for (const work *item = stream->first; item; item = item->next) {
            if (uses(item, begin, bytes))
                return true;
        }
    }
    return false;
}

CUresult cuCtxSynchronize(void)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    for (CUstream stream = streams; stream < streams + STREAMS; stream++) {
        if (stream->context == current_context())
            run_until((mark){stream, stream->queued});
    }
    return leave(current_context()->fault);
}

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    if (flags != CU_STREAM_NON_BLOCKING)
        return leave(breach(CUDA_ERROR_NOT_SUPPORTED, "a stream would wait for the default one"));
    for (CUstream stream = streams + DEVICES; stream < streams + STREAMS; stream++) {
        if (!stream->live && !stream->first) {
            stream->live = true;
            stream->context = current_context();
            live_objects++;
            *out = stream;
            return leave(CUDA_SUCCESS);
        }
    }
    return leave(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuStreamDestroy(CUstream stream)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!result)
        result = stream ? find_stream(&stream)
                        : breach(CUDA_ERROR_INVALID_HANDLE, "destroying the default stream");
    if (!result && stream) {
        stream->live = false;
        live_objects--;
    }
    return leave(result);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    return leave(result ? result : finish_stream(stream));
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result)
        return leave(result);
    for (CUevent event = events; event < events + EVENTS; event++) {
        if (!event->context) {
            *event = (struct CUevent_st){.context = current_context(), .flags = flags};
            live_objects++;
            *out = event;
            return leave(CUDA_SUCCESS);
        }
    }
    return leave(CUDA_ERROR_OUT_OF_MEMORY);
}

static CUresult enter_for_event(const char *name, CUevent event)
{
    CUresult result = enter(name, NEEDS_CONTEXT);
    if (!result && ((uintptr_t)event - (uintptr_t)events >= sizeof events ||
                    event->context != current_context()))
        return breach(CUDA_ERROR_INVALID_HANDLE, "%s with no event of this context", name);
    return result;
}

CUresult cuEventDestroy(CUevent event)
{
    CUresult result = enter_for_event(__func__, event);
    if (!result) {
        event->context = NULL;
        live_objects--;
    }
    return leave(result);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    CUresult result = enter_for_event(__func__, event);
    if (!result)
        result = find_stream_to_use(&stream);
    if (!result)
        event->recorded = (mark){stream, stream->queued};
    return leave(result);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    CUresult result = enter_for_event(__func__, event);
    if (!result && flags)
        result = breach(CUDA_ERROR_INVALID_VALUE, "cuStreamWaitEvent with flags");
    if (!result)
        result = enqueue(stream, &(work){.kind = WORK_FOLLOW, .after = event->recorded});
    return leave(result);
}

static _Thread_local void (*during_wait)(void);

void standin_during_next_event_wait(void (*call)(void))
{
    during_wait = call;
}

CUresult cuEventSynchronize(CUevent event)
{
    void (*call)(void) = during_wait;
    during_wait = NULL;
    if (call)
        call();
    CUresult result = enter_for_event(__func__, event);
    if (result)
        return leave(result);
    if (!(event->flags & CU_EVENT_BLOCKING_SYNC))
        return leave(breach(CUDA_ERROR_INVALID_VALUE, "waiting for this event would spin"));
    run_until(event->recorded);
    return leave(event->context->fault);
}
