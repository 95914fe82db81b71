#include "learner/cuda/driver.h"

#include "lib/descriptors.h"
#include "lib/error.h"
#include "lib/wait.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define USE_THE_HOST "read on the host (device=None, --device cpu or PXR_HOST)."
#define FORK_REMEDY                                                                                \
    "Start this process with \"spawn\" or \"forkserver\", or fork before the first use of a GPU."
#define CAPTURE_ADVICE "Read it before the capture, and copy it into the graph's inputs."

/* A call that waits for a hung GPU must not keep the process from ending. */
#define EXIT_PATIENCE_MS 1000

#define DRIVER_SYMBOL(member, symbol, parameters) {#symbol, offsetof(driver_table, member)},
static const struct {
    const char *name;
    size_t offset;
} symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};

driver_table driver;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pxr_error load_error;
static atomic_bool in_use;
static bool inherited;

/* Sequentially consistent: stop_other_threads() sees a thread inside, or that sees `exiting`. */
static atomic_bool exiting;
static atomic_int entries; /* driver_enter() calls not yet left */
static _Thread_local int own_entries;
static _Thread_local bool is_exiting_thread;

static _Thread_local int relaxations; /* driver_relax() calls not yet undone */
static _Thread_local unsigned callers_mode;

static void count_entries(int change)
{
    own_entries += change;
    atomic_fetch_add(&entries, change);
}

/* A loader left open has a prefetch thread, which must be out before the driver shuts down. */
static void stop_other_threads(void)
{
    is_exiting_thread = true;
    atomic_store(&exiting, true);
    for (int i = 0; !inherited && atomic_load(&entries) > own_entries && i < EXIT_PATIENCE_MS; i++)
        clock_sleep(MILLISECOND);
}

static void note_fork(void)
{
    inherited = in_use;
}

static int open_library(pxr_error *error)
{
    /* Never closed: the driver starts threads of its own. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(error, -ENODEV,
                    "no GPU: cannot load the NVIDIA driver (%s). Install it (start a container "
                    "with --gpus all), or " USE_THE_HOST,
                    dlerror());
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return fail(error, -ENODEV,
                        "the NVIDIA driver lacks %s. Install one for CUDA 11.0 or later, "
                        "or " USE_THE_HOST,
                        symbols[i].name);
        memcpy((char *)&driver + symbols[i].offset, &function, sizeof function);
    }
    return 0;
}

static int initialise(pxr_error *error)
{
    if (pthread_atfork(NULL, NULL, note_fork))
        return fail_no_memory(error, "a fork handler");
    in_use = true;
    cuda_result result = driver.init(0);
    /* After cuInit, so that it runs before the handlers that the driver has registered. */
    if (!result)
        return atexit(stop_other_threads) ? fail_no_memory(error, "an exit handler") : 0;
    in_use = false;
    /* What the driver answers when the parent used CUDA through another library. */
    if (result == DRIVER_NOT_INITIALIZED)
        return fail(error, -ENODEV,
                    "CUDA cannot start (%s), which usually means that this process was forked "
                    "after its parent used a GPU. " FORK_REMEDY,
                    driver_error_name(result));
    return fail(error, -ENODEV,
                "no GPU: the NVIDIA driver cannot start (%s). Check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES, or " USE_THE_HOST,
                driver_error_name(result));
}

static void load_once(void)
{
    /* The driver opens device files, and keeps them. */
    unsigned plugged = standard_descriptors_plug();
    if (open_library(&load_error) == 0)
        initialise(&load_error);
    standard_descriptors_unplug(plugged);
}

static int refuse_if_inherited(pxr_error *error)
{
    if (!inherited)
        return 0;
    return fail(error, -ENODEV,
                "CUDA cannot be used in a process that was forked after its parent used a "
                "GPU. " FORK_REMEDY);
}

int driver_load(pxr_error *error)
{
    int status = refuse_if_inherited(error);
    if (status)
        return status;
    pthread_once(&once, load_once);
    if (load_error.code && error)
        *error = load_error;
    return load_error.code;
}

bool driver_inherited(void)
{
    return inherited;
}

const char *driver_error_name(cuda_result result)
{
    const char *name = NULL;
    return driver.error_name && driver.error_name(result, &name) == 0 && name
               ? name
               : "an unknown CUDA error";
}

int driver_check(cuda_result result, const char *action, pxr_error *error)
{
    if (!result)
        return 0;
    const char *name = driver_error_name(result);
    if (result == DRIVER_OUT_OF_MEMORY)
        return fail(error, -ENOMEM,
                    "cannot %s: %s. Lower batch_size or prefetch, or free some memory.", action,
                    name);
    if (result == DRIVER_NOT_SUPPORTED)
        return fail(error, -ENODEV,
                    "cannot %s: %s on this GPU. Read to the host with device=\"cpu\", and move "
                    "each batch yourself.",
                    action, name);
    if (result >= DRIVER_STREAM_CAPTURE_UNSUPPORTED && result <= DRIVER_STREAM_CAPTURE_WRONG_THREAD)
        return fail(
            error, -EINVAL,
            "a batch cannot be read while a CUDA graph is being captured (%s). " CAPTURE_ADVICE,
            name);
    if (result == DRIVER_INVALID_HANDLE)
        return fail(error, -EINVAL,
                    "cannot %s: %s. Pass a live stream of the same device's primary context.",
                    action, name);
    return fail(error, -EIO,
                "cannot %s: %s. Earlier work on this GPU may be the cause: run again with "
                "CUDA_LAUNCH_BLOCKING=1 to find it, and check the GPU with `pixring doctor`.",
                action, name);
}

int driver_refuse_capture(cuda_stream stream, pxr_error *error)
{
    unsigned capturing = 0;
    int status = driver_check(driver.stream_capturing(stream, &capturing), "use the stream", error);
    if (status || !capturing)
        return status;
    return fail(
        error, -EINVAL,
        "a batch cannot be read while its stream is capturing a CUDA graph. " CAPTURE_ADVICE);
}

/* The exchange fails only in a driver that has shut down, which the next call will report. */
void driver_relax(void)
{
    if (relaxations++ == 0) {
        callers_mode = DRIVER_STREAM_CAPTURE_MODE_RELAXED;
        driver.capture_mode(&callers_mode);
    }
}

void driver_unrelax(void)
{
    if (--relaxations == 0 && callers_mode != DRIVER_STREAM_CAPTURE_MODE_RELAXED)
        driver.capture_mode(&callers_mode);
}

int driver_enter(cuda_context context, pxr_error *error)
{
    int status = refuse_if_inherited(error);
    if (status)
        return status;
    count_entries(1);
    status = atomic_load(&exiting) && !is_exiting_thread
                 ? fail(error, -ESHUTDOWN, "the process is exiting. Close its loaders first.")
                 : driver_check(driver.context_push(context), "use the GPU's context", error);
    if (status)
        count_entries(-1);
    else
        driver_relax();
    return status;
}

void driver_leave(void)
{
    cuda_context context;
    driver_unrelax();
    driver.context_pop(&context);
    count_entries(-1);
}

int driver_read(void *host, cuda_address from, size_t bytes, cuda_stream stream, pxr_error *error)
{
    cuda_result result = bytes ? driver.download(host, from, bytes, stream) : 0;
    return driver_check(result ? result : driver.stream_wait(stream), "read from the GPU", error);
}
