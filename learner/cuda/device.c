#include "learner/cuda/device.h"

#include "learner/cuda/selfcheck.h"
#include "lib/descriptors.h"
#include "lib/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_DEVICES 128

/* Fatbins want 8-byte alignment, and PTX is text that ends in a zero. */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n.balign 16\n.globl " #name "\n.hidden " #name "\n" #name        \
            ":\n.incbin \"" path "\"\n.byte 0\n.popsection");                                      \
    extern const char name[] __attribute__((visibility("hidden"))) /* NOLINT: a declarator */

#ifdef KERNEL_FATBIN
EMBED(kernel_fatbin, KERNEL_FATBIN);
#endif
#ifdef KERNEL_PTX
EMBED(kernel_ptx, KERNEL_PTX);
#endif

/* In order of preference. Portable PTX also loads on drivers and GPUs that nvcc has dropped. */
static const struct image {
    const char *name;
    const void *bytes;
} images[] = {
#ifdef KERNEL_FATBIN
    {"nvcc", kernel_fatbin},
#endif
#ifdef KERNEL_PTX
    {"ptx", kernel_ptx},
#endif
    {NULL, NULL}};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static gpu devices[MAX_DEVICES];

static int retain_context(int32_t device, pxr_error *error)
{
    int count = 0;
    cuda_result result = driver.device_count(&count);
    if (!result && (device < 0 || device >= count || device >= MAX_DEVICES))
        return fail(error, -ENODEV,
                    "there is no GPU %d: this process sees %d, numbered from 0. Choose one of "
                    "those, or check CUDA_VISIBLE_DEVICES.",
                    device, count);
    int handle = 0;
    cuda_context context = NULL;
    if (!result)
        result = driver.device_get(&handle, device);
    if (!result)
        result = driver.context_retain(&context, handle);
    if (result)
        return fail(error, -ENODEV,
                    "cannot use GPU %d: %s. Check in nvidia-smi that it has free memory and that "
                    "no other process holds it exclusively.",
                    device, driver_error_name(result));
    devices[device].handle = handle;
    devices[device].context = context;
    return 0;
}

/* If only a decoder of packed or lossy frames is at fault, go on without both. */
static int check_kernels(gpu *device, const char *name, const char **fault, pxr_error *error)
{
    const char *first = NULL;
    int status = gpu_self_check(device, &first, error);
    if (status || !first)
        return status;
    device->code.functions[KERNEL_UNPACK] = device->code.functions[KERNEL_LOSSY] = NULL;
    status = gpu_self_check(device, fault, error);
    if (!status && !*fault)
        snprintf(device->fallback, sizeof device->fallback,
                 "the GPU's decoders of packed and lossy frames failed their self-check (%s: %s), "
                 "so those are "
                 "decoded on the host and uploaded whole. Update the NVIDIA driver, or build "
                 "pixring with this machine's nvcc.",
                 name, first);
    return status;
}

/* Keep the image's kernels in `device` if they work. If not, `*fault` says why. */
static int try_image(gpu *device, const struct image *image, const char **fault, pxr_error *error)
{
    int status = driver_enter(device->context, error);
    if (status)
        return status;
    cuda_module module = NULL;
    cuda_result result = driver.module_load(&module, image->bytes);
    bool loaded = !result;
    static const char *const names[KERNEL_COUNT] = {KERNEL_NAMES};
    for (size_t i = 0; i < KERNEL_COUNT && !result; i++)
        result = driver.module_function(&device->code.functions[i], module, names[i]);
    /* A lack of memory may pass, so it is no reason to fall back for good. */
    if (result == DRIVER_OUT_OF_MEMORY)
        status = driver_check(result, "load the GPU kernels", error);
    else if (result)
        *fault = driver_error_name(result);
    else
        status = check_kernels(device, image->name, fault, error);
    if (status || *fault) {
        device->code = (kernels){0};
        if (loaded)
            driver.module_unload(module);
    }
    driver_leave();
    return status;
}

static int choose_kernels(gpu *device, pxr_error *error)
{
    const char *wanted = getenv("PIXRING_KERNEL");
    if (wanted && (!*wanted || strcasecmp(wanted, "auto") == 0))
        wanted = NULL;
    if (wanted && strcasecmp(wanted, "nvcc") != 0 && strcasecmp(wanted, "ptx") != 0 &&
        strcasecmp(wanted, "none") != 0)
        return fail(error, -EINVAL, "PIXRING_KERNEL must be auto, nvcc, ptx or none, or be unset.");

    char faults[256] = "";
    for (const struct image *image = images; image->name; image++) {
        if (wanted && strcasecmp(wanted, image->name) != 0)
            continue;
        const char *fault = NULL;
        int status = try_image(device, image, &fault, error);
        if (status || !fault)
            return status;
        size_t used = strlen(faults);
        snprintf(faults + used, sizeof faults - used, "%s%s: %s", used ? "; " : "", image->name,
                 fault);
    }

    char *text = device->fallback;
    size_t room = sizeof device->fallback;
#define ON_THE_HOST ", so batches are expanded on the host and uploaded whole. "
    if (*faults)
        snprintf(text, room,
                 "the GPU kernel failed its self-check (%s)" ON_THE_HOST
                 "Update the NVIDIA driver, or build pixring with this machine's nvcc.",
                 faults);
    else if (wanted)
        snprintf(text, room,
                 "PIXRING_KERNEL=%s selects no GPU kernel of this build" ON_THE_HOST "Unset it.",
                 wanted);
    else
        snprintf(text, room,
                 "this build has no GPU kernel" ON_THE_HOST
                 "Install nvcc or clang, and build pixring again.");
    return 0;
}

static int check_device(gpu *device, pxr_error *error)
{
    cuda_result refusal = 0;
    int status = driver_enter(device->context, error);
    if (status)
        return status;
    status = pinned_probe(&refusal, error);
    driver_leave();
    device->pins = refusal ? PIN_BY_DRIVER : PIN_OUR_PAGES;
    if (!status)
        status = choose_kernels(device, error);
    size_t used = strlen(device->fallback);
    if (!status && refusal)
        snprintf(device->fallback + used, sizeof device->fallback - used,
                 "%sThis system cannot pin a program's own pages (%s), so the driver allocates "
                 "staging. It is pinned all the same, and needs no action.",
                 used ? " " : "", driver_error_name(refusal));
    return status;
}

static bool has_context(int32_t device)
{
    return device >= 0 && device < MAX_DEVICES && devices[device].context;
}

static int set_up(int32_t device, bool with_kernels, pxr_error *error)
{
    /* A new context opens descriptors of its own. */
    unsigned plugged = standard_descriptors_plug();
    driver_relax();
    int status = has_context(device) ? 0 : retain_context(device, error);
    if (!status && with_kernels) {
        status = check_device(&devices[device], error);
        devices[device].checked = !status;
    }
    driver_unrelax();
    standard_descriptors_unplug(plugged);
    return status;
}

int gpu_get(int32_t device, bool with_kernels, const gpu **out, pxr_error *error)
{
    /* First, because a forked child may have inherited the mutex locked. */
    int status = driver_load(error);
    if (status)
        return status;
    pthread_mutex_lock(&mutex);
    if (!has_context(device) || (with_kernels && !devices[device].checked))
        status = set_up(device, with_kernels, error);
    pthread_mutex_unlock(&mutex);
    if (!status)
        *out = &devices[device];
    return status;
}

int cuda_backend_open(int32_t device, workers *pool, backend **out, pxr_error *error)
{
    const gpu *found = NULL;
    int status = gpu_get(device, true, &found, error);
    return status ? status : gpu_backend_open(found, pool, out, error);
}
