/* What the stand-in's files share. All of it is used with the one lock held. */
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "tests/cuda/ptx/machine.h"
#include "tests/cuda/standin/standin.h"

#define DEVICES 2
#define PARAMETER_WORDS 512

struct CUctx_st {
    int retained;
    CUresult fault; /* sticky, as on a real GPU */
};

enum work_kind { WORK_FOLLOW, WORK_UPLOAD, WORK_DOWNLOAD, WORK_KERNEL };

/* The moment when a stream has finished this many operations. */
typedef struct mark {
    CUstream stream;
    uint64_t count;
} mark;

typedef struct work {
    struct work *next;
    enum work_kind kind;
    mark after;
    uint8_t *host;
    CUdeviceptr device;
    size_t bytes;
    ptx_launch launch;
    uint64_t parameter[PARAMETER_WORDS];
} work;

enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

/* Take the lock and say whether the call may go on. Either way, leave() must follow. */
CUresult enter(const char *name, enum needs needs);
CUresult leave(CUresult result);
void lock(void);

/* Report a breach of the rules, and return `result`. */
__attribute__((format(printf, 2, 3))) CUresult breach(CUresult result, const char *format, ...);

CUcontext current_context(void);
CUcontext context_of(int device);
extern long live_objects;

/* Whether a graph capture forbids this call now, or any use of this stream. If so it is ruined. */
bool call_ruins_capture(const char *name);
bool use_ruins_capture(CUstream stream);

/* The allocation of `context` that holds an address, or an empty one. */
ptx_range allocation_at(CUcontext context, CUdeviceptr address);

/* The host memory behind a range that lies within one allocation of `context`, or NULL. */
uint8_t *device_memory(CUcontext context, CUdeviceptr address, size_t bytes);

/* Check a handle, and replace that of the default stream by the stream itself. */
CUresult find_stream(CUstream *stream);
CUresult enqueue(CUstream handle, const work *item);
CUresult finish_stream(CUstream handle);

/* Whether any work that is still queued refers to this range of host or device addresses. */
bool queued_work_uses(uint64_t begin, size_t bytes);

void run_kernel(CUcontext context, const work *item);
