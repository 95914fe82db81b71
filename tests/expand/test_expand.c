/* Every back end against the plain reference. The argument "cuda" selects GPU 0. */
#include "learner/host/expand.h"
#include "lib/simd/simd.h"
#include "tests/expand/batches.h"
#include "tests/expand/check.h"

#include <stdlib.h>
#include <string.h>

static int32_t device = PXR_HOST;
static workers *pool;
static backend *end;
static staging staged;

static int open_backend(void **state)
{
    (void)state;
    assert_ok(workers_create(3, &pool, &error));
    assert_ok(device == PXR_HOST ? host_backend_open(pool, &end, &error)
                                 : cuda_backend_open(device, pool, &end, &error));
    return 0;
}

static int close_backend(void **state)
{
    (void)state;
    end->ops->release(end, &staged);
    end->ops->close(end);
    workers_free(pool);
    return 0;
}

static void run(test_batch *batch, bool scatter)
{
    assert_ok(batch_allocate(batch, device, scatter, &error));
    assert_ok(batch_stage(batch, end, &staged, &error));
    assert_ok(batch_expand(batch, end, &staged, NULL, &error));
    assert_ok(batch_check(batch, NULL, &error));
    batch_free(batch);
}

static void the_chosen_code_is_the_one_reported(void **state)
{
    (void)state;
    const char *kernel = getenv("PIXRING_KERNEL");
    bool falls_back = device != PXR_HOST && kernel && strcmp(kernel, "none") == 0;
    if (end->fallback)
        print_message("%s\n", end->fallback);
    assert_int_equal(end->fallback != NULL, falls_back);
    if (device != PXR_HOST && !falls_back)
        assert_string_equal(end->expand_name, "cuda");
    else
        assert_string_equal(end->expand_name, simd_choose()->name);
}

static void random_batches_match_the_reference(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < (device == PXR_HOST ? 1500 : 500); seed++) {
        test_batch batch;
        batch_init(&batch, seed, end);
        batch_add_random(&batch);
        run(&batch, true);
    }
}

static void large_images_match_the_reference(void **state)
{
    (void)state;
    const char *wanted = getenv("PIXRING_TEST_IMAGES");
    for (uint64_t seed = 0; seed < (wanted ? strtoull(wanted, NULL, 10) : 48); seed++) {
        test_batch batch;
        batch_init(&batch, seed, end);
        batch_add_large(&batch);
        run(&batch, seed % 4 == 0);
    }
}

static void check_encoded_frames(void (*add)(test_batch *))
{
    if (!end->most_band_bytes) {
        print_message("this back end leaves packed and lossy frames to the loader\n");
        skip();
    }
    const char *wanted = getenv("PIXRING_TEST_IMAGES");
    for (uint64_t seed = 0; seed < (wanted ? strtoull(wanted, NULL, 10) : 48); seed++) {
        test_batch batch;
        batch_init(&batch, seed, end);
        for (size_t i = 0; i <= seed % 2; i++)
            add(&batch);
        run(&batch, seed % 4 == 3);
    }
}

static void packed_frames_match_the_reference(void **state)
{
    (void)state;
    check_encoded_frames(batch_add_random_packed);
}

static void lossy_frames_match_the_reference(void **state)
{
    (void)state;
    check_encoded_frames(batch_add_random_lossy);
}

/* Only batches of many megabytes would take this path by themselves. */
static void stores_past_the_cache_match_the_reference(void **state)
{
    (void)state;
    expander streaming;
    atomic_size_t scratch_bytes = 0;
    expander_init(&streaming, pool, &scratch_bytes);
    streaming.stream_above = 0;
    for (uint64_t seed = 0; seed < 500; seed++) {
        test_batch batch;
        batch_init(&batch, ~seed, end);
        batch_add_random(&batch);
        assert_ok(batch_allocate(&batch, PXR_HOST, true, &error));
        assert_ok(batch_stage(&batch, end, &staged, &error));
        assert_ok(expander_run(&streaming, staged.host, batch.outputs, batch.count,
                               batch.destinations, &error));
        assert_ok(batch_check(&batch, NULL, &error));
        batch_free(&batch);
    }
    expander_destroy(&streaming);
}

static void convert_to_each_float(const void *values, uint32_t count, uint8_t dtype)
{
    test_batch batch;
    batch_init(&batch, 1, end);
    for (size_t i = 0; i < 3; i++) {
        uint8_t output = (uint8_t[]){PXR_FLOAT32, PXR_FLOAT16, PXR_BFLOAT16}[i];
        expand_shape shape = {1, count, count, 1, 1, count, 1, 0, dtype, output, 1, 0, 1, count};
        batch_add_observations(&batch, shape, 1, 0, values);
    }
    run(&batch, false);
}

static void every_byte_is_divided_by_255_exactly(void **state)
{
    (void)state;
    uint8_t bytes[4096];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)i;
    /* Long runs take other code than short ones. */
    convert_to_each_float(bytes, 256, PXR_UINT8);
    convert_to_each_float(bytes, sizeof bytes, PXR_UINT8);
}

static void every_half_widens_exactly(void **state)
{
    (void)state;
    static uint16_t halves[1 << 16];
    for (size_t i = 0; i < 1 << 16; i++)
        halves[i] = (uint16_t)i;
    convert_to_each_float(halves, 1 << 16, PXR_FLOAT16);
}

static void ties_round_to_even_at_every_exponent(void **state)
{
    (void)state;
    static uint32_t floats[512 * 23 * 4];
    size_t count = 0;
    for (uint32_t top = 0; top < 512; top++) {
        for (uint32_t tie = 1; tie < 1 << 23; tie *= 2) {
            floats[count++] = (top << 23) + tie - 1;
            floats[count++] = (top << 23) + tie;
            floats[count++] = (top << 23) + tie + 1;
            floats[count++] = (top << 23) - tie;
        }
    }
    convert_to_each_float(floats, (uint32_t)count, PXR_FLOAT32);
}

static void more_outputs_than_one_pass_takes_all_arrive(void **state)
{
    (void)state;
    test_batch batch;
    batch_init(&batch, 2, end);
    for (size_t i = 0; i < 68; i++)
        batch_add_ready(&batch, 37 * i);
    for (uint32_t i = 1; i <= 11; i++)
        batch_add_observations(
            &batch, (expand_shape){2, i, i, 1, 1, 2 * i, 1, 0, PXR_INT16, 0, 0, 0, 1, 2 * i}, 3, 0,
            NULL);
    run(&batch, false);
}

static void large_ready_bytes_arrive_whole(void **state)
{
    (void)state;
    test_batch batch;
    batch_init(&batch, 3, end);
    batch_add_ready(&batch, (4 << 20) + 4099);
    batch_add_ready(&batch, 1);
    run(&batch, false);
}

static void atari_stacks_are_shared_among_threads(void **state)
{
    (void)state;
    expand_shape plain = {4, 7056, 7056, 4, 84, 84, 1, 0, PXR_UINT8, 0, 0, 0, 84, 84};
    expand_shape floats = {4, 7056, 7056, 4, 84, 84, 1, 4, PXR_UINT8, PXR_FLOAT32, 1, 0, 84, 84};
    test_batch batch;
    batch_init(&batch, 4, end);
    batch_add_observations(&batch, plain, 12, 0, NULL);
    batch_add_observations(&batch, floats, 12, 4, NULL);
    run(&batch, false);
}

static void memory_is_counted_and_stops_growing(void **state)
{
    (void)state;
    uint64_t host[3];
    uint64_t on_device[3];
    for (size_t i = 0; i < 2; i++) {
        for (uint64_t seed = 0; seed < 10; seed++) {
            test_batch batch;
            batch_init(&batch, seed, end);
            batch_add_random(&batch);
            run(&batch, false);
        }
        host[i] = end->host_bytes;
        on_device[i] = end->device_bytes;
    }
    assert_int_equal(host[1], host[0]);
    assert_int_equal(on_device[1], on_device[0]);
    assert_int_equal(on_device[0] >= staged.capacity, end->wants_ranks);
    size_t capacity = staged.capacity;
    end->ops->release(end, &staged);
    host[2] = end->host_bytes;
    on_device[2] = end->device_bytes;
    assert_true(host[2] + capacity <= host[1]);
    assert_int_equal(on_device[2], 0);
}

static void a_refused_reserve_leaves_the_staging_as_it_was(void **state)
{
    (void)state;
    assert_ok(end->ops->reserve(end, &staged, 100, 0, &error));
    staging before = staged;
    staged.host[99] = 42;
    pxr_error error;
    assert_int_equal(end->ops->reserve(end, &staged, SIZE_MAX, 100, &error), -ENOMEM);
    assert_non_null(strstr(error.message, "batch_size"));
    assert_memory_equal(&staged, &before, sizeof staged);
    assert_int_equal(staged.host[99], 42);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_backend, close_backend)

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "cuda") == 0)
        device = 0;
    if (device != PXR_HOST && find_gpu())
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        TEST(the_chosen_code_is_the_one_reported),
        TEST(random_batches_match_the_reference),
        TEST(large_images_match_the_reference),
        TEST(packed_frames_match_the_reference),
        TEST(lossy_frames_match_the_reference),
        TEST(stores_past_the_cache_match_the_reference),
        TEST(every_byte_is_divided_by_255_exactly),
        TEST(every_half_widens_exactly),
        TEST(ties_round_to_even_at_every_exponent),
        TEST(more_outputs_than_one_pass_takes_all_arrive),
        TEST(large_ready_bytes_arrive_whole),
        TEST(atari_stacks_are_shared_among_threads),
        TEST(memory_is_counted_and_stops_growing),
        TEST(a_refused_reserve_leaves_the_staging_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
