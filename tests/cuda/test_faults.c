/*
 * Failures that only the stand-in can stage, and the stand-in's own strictness. A process checks
 * each GPU once, so every case runs in a child of a parent that never starts CUDA.
 */
#include "learner/cuda/device.h"
#include "tests/cuda/standin/standin.h"
#include "tests/expand/batches.h"
#include "tests/expand/check.h"

#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAME_TYPE(member, symbol, parameters)                                                      \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&(symbol)), __typeof__(driver.member)), \
                   #symbol " differs from cuda.h");
DRIVER_FUNCTIONS(SAME_TYPE)
#define SAME_VALUE(name, prefix, value)                                                            \
    _Static_assert(prefix##name == (value), #name " differs from cuda.h");
DRIVER_CONSTANTS(SAME_VALUE)

#define NOT_REACHED 9

static workers *pool;
static const char *wrong_kernel;
static long failing_call;
static unsigned failing_result;

static int in_child(void (*body)(void))
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        assert_ok(workers_create(1, &pool, &error));
        body();
        assert_int_equal(standin_take_breaches(), 0);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void run_in_child(void **state)
{
    assert_int_equal(in_child((void (*)(void)) * state), 0);
}

/* A loader's whole life. Whatever fails, it cleans up, and a batch that arrives is right. */
static int read_batches(int32_t device, int count, bool *fell_back, pxr_error *error)
{
    backend *end = NULL;
    int status = cuda_backend_open(device, pool, &end, error);
    if (status)
        return status;
    *fell_back = end->fallback;
    staging staged = {0};
    test_batch batch;
    batch_init(&batch, 1, end);
    batch_add_observations(
        &batch, (expand_shape){2, 64, 64, 2, 8, 8, 1, 0, PXR_UINT8, 0, 0, 0, 8, 8}, 2, 1, NULL);
    for (size_t i = 0; i < 3; i++)
        batch_add_ready(&batch, 2000);
    status = batch_allocate(&batch, device, false, error);
    for (int i = 0; i < count && !status; i++) {
        status = batch_stage(&batch, end, &staged, error);
        if (!status)
            status = batch_expand(&batch, end, &staged, NULL, error);
    }
    if (!status)
        status = batch_check(&batch, NULL, error);
    assert_true(status <= 0);
    end->ops->release(end, &staged);
    end->ops->close(end);
    batch_free(&batch);
    return status;
}

static bool is_one_of(const char *name, const char *names)
{
    return strstr(names, name) != NULL;
}

static void fail_one_call(void)
{
    bool fell_back = false;
    pxr_error error = {0};
    standin_fail_call(failing_call, failing_result);
    int status = read_batches(0, 2, &fell_back, &error);
    const char *name = standin_failed_call();
    if (!name)
        _exit(status ? 1 : NOT_REACHED);
    if (status) {
        assert_int_equal(error.code, status);
        assert_non_null(strstr(error.message, driver_error_name(failing_result)));
    }
    /* After these a real context is lost, and what could not be given back stays. */
    if (is_one_of(name, "cuInit cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize "
                        "cuMemFree_v2 cuMemFreeHost cuMemHostUnregister cuStreamDestroy_v2 "
                        "cuEventDestroy_v2")) {
        standin_take_breaches();
        return;
    }
    assert_int_equal(standin_live_objects(), 0);
    assert_int_equal(standin_context_depth(), 0);
    assert_int_equal(read_batches(0, 1, &fell_back, NULL), 0);
    if (failing_result == CUDA_ERROR_OUT_OF_MEMORY && !getenv("PIXRING_KERNEL") &&
        !getenv("STANDIN_FAIL"))
        assert_false(fell_back);
}

static void fail_each_call(unsigned result)
{
    failing_result = result;
    for (failing_call = 1;; failing_call++) {
        int status = in_child(fail_one_call);
        if (status == NOT_REACHED)
            break;
        if (status)
            fail_msg("failing call %ld with %u", failing_call, result);
    }
    assert_true(failing_call > 50);
}

static void any_call_can_run_out_of_memory(void **state)
{
    (void)state;
    fail_each_call(CUDA_ERROR_OUT_OF_MEMORY);
}

static void unsupported_calls_and_captures_get_their_own_remedy(void **state)
{
    (void)state;
    pxr_error refusal;
    assert_int_equal(driver_check(CUDA_ERROR_NOT_SUPPORTED, "pin host memory", &refusal), -ENODEV);
    assert_non_null(strstr(refusal.message, "device=\"cpu\""));
    assert_int_equal(driver_check(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "wait", &refusal), -EINVAL);
    assert_non_null(strstr(refusal.message, "before the capture"));
}

static void any_call_can_fail_without_kernels(void **state)
{
    (void)state;
    setenv("PIXRING_KERNEL", "none", 1);
    fail_each_call(CUDA_ERROR_UNKNOWN);
    unsetenv("PIXRING_KERNEL");
}

static void any_call_can_fail_when_the_driver_allocates_staging(void **state)
{
    (void)state;
    setenv("STANDIN_FAIL", "cuMemHostRegister_v2", 1);
    fail_each_call(CUDA_ERROR_OUT_OF_MEMORY);
    unsetenv("STANDIN_FAIL");
}

static void expect_fallback(const char *variable, const char *value, const char *reason)
{
    setenv(variable, value, 1);
    pxr_device_info info = {.size = sizeof info};
    bool fell_back = false;
    assert_ok(pxr_probe_device(0, &info, &error));
    assert_non_null(strstr(info.fallback, reason));
    assert_non_null(strstr(info.fallback, "expanded on the host"));
    assert_ok(read_batches(0, 2, &fell_back, &error));
    assert_true(fell_back);
    assert_int_equal(standin_live_objects(), 0);
}

static void a_wrong_kernel_falls_back(void)
{
    expect_fallback("STANDIN_WRONG", wrong_kernel, "differs from the CPU's");
}

static void only_unpacking_falls_back(void)
{
    setenv("STANDIN_WRONG", wrong_kernel, 1);
    backend *end = NULL;
    assert_ok(cuda_backend_open(0, pool, &end, &error));
    assert_non_null(strstr(end->fallback, "decoded on the host"));
    assert_string_equal(end->expand_name, "cuda");
    assert_int_equal(end->most_band_bytes, 0);
    end->ops->close(end);
}

static void any_wrong_kernel_falls_back_and_says_so(void **state)
{
    (void)state;
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        wrong_kernel = (const char *[]){KERNEL_NAMES}[i];
        assert_int_equal(
            in_child(i >= KERNEL_UNPACK ? only_unpacking_falls_back : a_wrong_kernel_falls_back),
            0);
    }
}

static void a_module_that_does_not_load_falls_back_and_says_so(void)
{
    expect_fallback("STANDIN_FAIL", "cuModuleLoadData", "CUDA_ERROR_UNKNOWN");
}

static void a_kernel_that_does_not_launch_falls_back_and_says_so(void)
{
    expect_fallback("STANDIN_FAIL", "cuLaunchKernel", "would not launch");
}

static void a_system_that_pins_none_of_our_pages_keeps_its_kernels_and_says_so(void)
{
    setenv("STANDIN_FAIL", "cuMemHostRegister_v2", 1);
    pxr_device_info info = {.size = sizeof info};
    bool fell_back = false;
    assert_ok(pxr_probe_device(0, &info, &error));
    assert_non_null(strstr(info.fallback, "the driver allocates staging"));
    assert_null(strstr(info.fallback, "expanded on the host"));
    assert_ok(read_batches(0, 2, &fell_back, &error));
    assert_true(fell_back);
    assert_int_equal(standin_live_objects(), 0);
}

static void two_fallbacks_at_once_are_both_reported(void)
{
    setenv("STANDIN_FAIL", "cuMemHostRegister_v2", 1);
    expect_fallback("STANDIN_WRONG", "pxr_expand", "needs no action.");
}

static void *use_the_gpu_for_ever(void *unused)
{
    for (;; usleep(100))
        pxr_device_read(0, NULL, NULL, 0, NULL, NULL);
    return unused;
}

static void play_the_drivers_shutdown(void)
{
    long calls = standin_calls("cuCtxPopCurrent_v2");
    usleep(100000);
    bool others_are_out = standin_calls("cuCtxPopCurrent_v2") == calls;
    bool fell_back;
    _exit(others_are_out && read_batches(0, 1, &fell_back, NULL) == 0 ? 0 : 1);
}

static void only_the_exiting_thread_calls_a_driver_that_is_shutting_down(void)
{
    pthread_t thread;
    atexit(play_the_drivers_shutdown);
    assert_ok(pxr_probe_device(0, NULL, &error));
    assert_int_equal(pthread_create(&thread, NULL, use_the_gpu_for_ever, NULL), 0);
    usleep(20000);
    exit(1);
}

static void an_unknown_kernel_choice_is_refused(void)
{
    setenv("PIXRING_KERNEL", "fast", 1);
    bool fell_back;
    pxr_error error;
    assert_int_equal(read_batches(0, 1, &fell_back, &error), -EINVAL);
    assert_non_null(strstr(error.message, "PIXRING_KERNEL must be"));
}

static void a_driver_with_no_gpu_gives_the_remedy(void)
{
    setenv("STANDIN_DEVICES", "0", 1);
    void *buffer;
    pxr_error error;
    assert_int_equal(pxr_device_alloc(0, 1, &buffer, &error), -ENODEV);
    assert_non_null(strstr(error.message, "CUDA_ERROR_NO_DEVICE"));
    assert_non_null(strstr(error.message, "CUDA_VISIBLE_DEVICES"));
}

static void the_driver_never_gets_a_standard_descriptor(void)
{
    bool fell_back;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    assert_ok(read_batches(0, 1, &fell_back, &error));
    assert_ok(read_batches(1, 1, &fell_back, &error));
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void expect_to_be_told_to_spawn(void)
{
    pxr_error error;
    assert_int_equal(pxr_probe_device(0, NULL, &error), -ENODEV);
    assert_non_null(strstr(error.message, "spawn"));
}

static void a_child_of_a_parent_that_used_cuda_elsewhere_is_told_to_spawn(void)
{
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(in_child(expect_to_be_told_to_spawn), 0);
}

static long calls_for(const char *name, int batches)
{
    bool fell_back = true;
    long before = standin_calls(name);
    assert_ok(read_batches(0, batches, &fell_back, &error));
    assert_false(fell_back);
    return standin_calls(name) - before;
}

static void a_batch_costs_one_upload_two_launches_and_no_allocation(void)
{
    calls_for("cuInit", 1);
    assert_int_equal(calls_for("cuModuleLoadData", 1), 0);
    const char *names[] = {"cuMemcpyHtoDAsync_v2", "cuLaunchKernel",       "cuMemAlloc_v2",
                           "cuEventCreate",        "cuMemHostRegister_v2", "cuStreamSynchronize"};
    const long each[] = {1, 2, 0, 0, 0, 0};
    for (size_t i = 0; i < sizeof each / sizeof *each; i++)
        assert_int_equal(calls_for(names[i], 11) - calls_for(names[i], 1), 10 * each[i]);
}

static cuda_context context_of_gpu(int32_t device)
{
    const gpu *found = NULL;
    assert_ok(gpu_get(device, true, &found, &error));
    return found->context;
}

static void an_encoded_frame_is_decoded_once_however_often_it_is_expanded(void)
{
    backend *end = NULL;
    staging staged = {0};
    test_batch batch;
    CUstream streams[2];
    assert_ok(cuda_backend_open(0, pool, &end, &error));
    assert_ok(driver_enter(context_of_gpu(0), &error));
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING), 0);
    driver_leave();
    batch_init(&batch, 1, end);
    batch_add_packed(&batch, (frame_planes){1, 400, 3, 20, 1, 8}, 2, 8);
    batch_add_lossy(&batch, (frame_planes){1, 400, 3, 20, 1, 0}, 2, 2);
    assert_ok(batch_allocate(&batch, 0, false, &error));
    assert_ok(batch_stage(&batch, end, &staged, &error));
    long allocations = standin_calls("cuMemAlloc_v2");
    long launches = standin_launches("pxr_unpack");
    long lossy_launches = standin_launches("pxr_lossy");
    assert_ok(batch_stage(&batch, end, &staged, &error));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(batch_expand(&batch, end, &staged, streams[i], &error));
        assert_ok(batch_check(&batch, streams[i], &error));
    }
    assert_int_equal(standin_launches("pxr_unpack"), launches + 2);
    assert_int_equal(standin_launches("pxr_lossy"), lossy_launches + 1);
    assert_int_equal(standin_calls("cuMemAlloc_v2"), allocations);
}

static void common_images_take_the_specialised_kernels(void)
{
    static const struct {
        expand_shape shape;
        int shift;
        const char *kernel;
    } cases[] = {
        {{4, 7056, 7056, 4, 84, 84, 1, 0, PXR_UINT8, 0, 0, 0, 84, 84}, 0, "pxr_decode"},
        {{1, 4096, 4096, 1, 64, 64, 1, 0, PXR_UINT16, 0, 0, 0, 64, 64}, 0, "pxr_decode"},
        {{4, 7056, 7056, 4, 84, 84, 1, 0, PXR_UINT8, PXR_BFLOAT16, 1, 0, 84, 84}, 0, "pxr_tiles"},
        {{4, 1, 7056, 1, 84, 84, 4, 0, PXR_UINT8, 0, 0, 0, 84, 84}, 4, "pxr_tiles"},
        {{1, 49152, 49152, 1, 128, 128, 3, 3, PXR_UINT8, PXR_FLOAT32, 1, 1, 115, 116},
         0,
         "pxr_tiles"},
        {{1, 4096, 4096, 1, 64, 64, 1, 0, PXR_UINT8, 0, 0, 0, 61, 61}, 0, "pxr_expand"},
    };
    backend *end = NULL;
    staging staged = {0};
    assert_ok(cuda_backend_open(0, pool, &end, &error));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_batch batch;
        batch_init(&batch, i, end);
        batch_add_observations(&batch, cases[i].shape, 2, cases[i].shift, NULL);
        assert_ok(batch_allocate(&batch, 0, false, &error));
        assert_ok(batch_stage(&batch, end, &staged, &error));
        long before = standin_launches(cases[i].kernel);
        assert_ok(batch_expand(&batch, end, &staged, NULL, &error));
        assert_int_equal(standin_launches(cases[i].kernel), before + 1);
        assert_ok(batch_check(&batch, NULL, &error));
        batch_free(&batch);
    }
    end->ops->release(end, &staged);
    end->ops->close(end);
}

static bool other_loader_finished;

static void *run_a_loader(void *unused)
{
    bool fell_back;
    assert_ok(read_batches(0, 1, &fell_back, &error));
    other_loader_finished = true;
    return unused;
}

static void run_a_loader_on_another_thread(void)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_a_loader, NULL), 0);
    pthread_join(thread, NULL);
}

static void loaders_open_and_close_while_a_free_waits_for_the_gpu(void)
{
    backend *end = NULL;
    staging staged = {0};
    void *buffer = NULL;
    alarm(20);
    assert_ok(cuda_backend_open(0, pool, &end, &error));
    assert_ok(end->ops->reserve(end, &staged, 100, 0, &error));
    assert_ok(pxr_device_alloc(0, 100, &buffer, &error));
    standin_during_next_event_wait(run_a_loader_on_another_thread);
    pxr_device_free(0, buffer);
    assert_true(other_loader_finished);
    end->ops->release(end, &staged);
    end->ops->close(end);
}

static CUcontext make_current(int device)
{
    CUcontext context;
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, device), 0);
    assert_int_equal(cuCtxPushCurrent(context), 0);
    return context;
}

static void a_second_gpu_works_and_the_callers_context_is_kept(void)
{
    CUcontext mine = make_current(0);
    CUcontext after;
    bool fell_back;
    assert_ok(read_batches(1, 2, &fell_back, &error));
    assert_int_equal(standin_context_depth(), 1);
    assert_int_equal(cuCtxPopCurrent(&after), 0);
    assert_ptr_equal(after, mine);
}

static void a_first_use_of_a_gpu_leaves_a_graph_capture_whole(void)
{
    CUstream stream;
    CUgraph graph;
    bool fell_back = true;
    make_current(0);
    assert_int_equal(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), 0);
    assert_int_equal(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
    for (int32_t device = 0; device < 2; device++) {
        assert_ok(read_batches(device, 2, &fell_back, &error));
        assert_false(fell_back);
    }
    assert_int_equal(cuStreamEndCapture(stream, &graph), 0);
}

static CUcontext capturing_context;

static void *allocate_in_mode(void *mode)
{
    CUdeviceptr buffer;
    cuCtxPushCurrent(capturing_context);
    cuThreadExchangeStreamCaptureMode(mode);
    cuMemAlloc(&buffer, 1);
    cuThreadExchangeStreamCaptureMode(mode);
    cuCtxPopCurrent(&(CUcontext){0});
    return NULL;
}

static void the_standin_follows_the_rules_of_each_capture_mode(void)
{
    /* By whether another thread captures, by the capture's mode, and by the caller's. */
    static const bool ruins[2][3][3] = {{{1, 1, 0}, {1, 1, 0}, {0, 0, 0}},
                                        {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}}};
    CUstream stream;
    CUgraph graph;
    capturing_context = make_current(0);
    assert_int_equal(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), 0);
    for (unsigned i = 0; i < 2 * 3 * 3; i++) {
        unsigned elsewhere = i / 9;
        CUstreamCaptureMode capture = i / 3 % 3;
        CUstreamCaptureMode caller = i % 3;
        pthread_t thread;
        assert_int_equal(cuStreamBeginCapture(stream, capture), 0);
        if (elsewhere) {
            assert_int_equal(pthread_create(&thread, NULL, allocate_in_mode, &caller), 0);
            pthread_join(thread, NULL);
        } else {
            allocate_in_mode(&caller);
        }
        assert_int_equal(cuStreamEndCapture(stream, &graph) != 0,
                         ruins[elsewhere][capture][caller]);
        assert_int_equal(standin_take_breaches(), ruins[elsewhere][capture][caller]);
    }
    assert_int_equal(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), 0);
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_int_equal(standin_take_breaches(), 1);
}

static void the_standin_rejects_what_a_gpu_would_punish(void)
{
    static uint8_t host[4096];
    CUdeviceptr buffer;
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(cuMemAlloc(&buffer, 100), CUDA_ERROR_INVALID_CONTEXT);
    make_current(0);
    assert_int_equal(cuMemAlloc(&buffer, 100), 0);
    assert_int_not_equal(cuMemcpyHtoDAsync(buffer, host, 100, NULL), 0);
    assert_int_equal(cuMemHostRegister(host, sizeof host, 0), 0);
    assert_int_not_equal(cuMemcpyHtoDAsync(buffer + 1, host, 100, NULL), 0);
    assert_int_equal(cuMemcpyHtoDAsync(buffer, host, 100, NULL), 0);
    assert_int_not_equal(cuMemFree(buffer), 0);
    assert_int_not_equal(cuMemHostUnregister(host), 0);
    assert_int_equal(standin_take_breaches(), 5);

    uint8_t seen = 0;
    host[0] = 7;
    assert_int_equal(cuMemcpyDtoHAsync(&seen, buffer, 1, NULL), 0);
    assert_int_equal(seen, 7);
}

static void the_standin_catches_a_kernel_that_writes_out_of_bounds(void)
{
    backend *end;
    staging staged = {0};
    void *buffer;
    pxr_error fault;
    assert_ok(cuda_backend_open(0, pool, &end, &error));
    assert_ok(pxr_device_alloc(0, 99, &buffer, &error));
    assert_ok(end->ops->reserve(end, &staged, 100, 0, &error));
    assert_ok(
        end->ops->expand(end, &staged, &(staged_output){.bytes = 100}, 1, &buffer, NULL, &error));
    assert_int_equal(end->ops->acquire(end, &staged, &fault), -EIO);
    assert_non_null(strstr(fault.message, "CUDA_ERROR_ILLEGAL_ADDRESS"));
    assert_int_equal(standin_take_breaches(), 1);
}

#define IN_CHILD(body)                                                                             \
    {                                                                                              \
        .name = #body, .test_func = run_in_child, .initial_state = (void *)(body)                  \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_call_can_run_out_of_memory),
        cmocka_unit_test(any_call_can_fail_without_kernels),
        cmocka_unit_test(any_call_can_fail_when_the_driver_allocates_staging),
        cmocka_unit_test(unsupported_calls_and_captures_get_their_own_remedy),
        cmocka_unit_test(any_wrong_kernel_falls_back_and_says_so),
        IN_CHILD(a_module_that_does_not_load_falls_back_and_says_so),
        IN_CHILD(a_kernel_that_does_not_launch_falls_back_and_says_so),
        IN_CHILD(a_system_that_pins_none_of_our_pages_keeps_its_kernels_and_says_so),
        IN_CHILD(two_fallbacks_at_once_are_both_reported),
        IN_CHILD(only_the_exiting_thread_calls_a_driver_that_is_shutting_down),
        IN_CHILD(an_unknown_kernel_choice_is_refused),
        IN_CHILD(a_driver_with_no_gpu_gives_the_remedy),
        IN_CHILD(the_driver_never_gets_a_standard_descriptor),
        IN_CHILD(a_child_of_a_parent_that_used_cuda_elsewhere_is_told_to_spawn),
        IN_CHILD(a_batch_costs_one_upload_two_launches_and_no_allocation),
        IN_CHILD(an_encoded_frame_is_decoded_once_however_often_it_is_expanded),
        IN_CHILD(common_images_take_the_specialised_kernels),
        IN_CHILD(loaders_open_and_close_while_a_free_waits_for_the_gpu),
        IN_CHILD(a_second_gpu_works_and_the_callers_context_is_kept),
        IN_CHILD(a_first_use_of_a_gpu_leaves_a_graph_capture_whole),
        IN_CHILD(the_standin_follows_the_rules_of_each_capture_mode),
        IN_CHILD(the_standin_rejects_what_a_gpu_would_punish),
        IN_CHILD(the_standin_catches_a_kernel_that_writes_out_of_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
