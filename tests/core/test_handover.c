/* A step that has left the selector reaches the caller, or stays in the queue. */
#include "tests/core/testing.h"

#include <stdatomic.h>

#define STEPS 280 /* whole episodes, and enough for the list of held steps to grow */

/* The allocation that brings this to 0 fails. The linker sends the library's calls here. */
static atomic_long countdown;

static bool is_refused(void)
{
    return atomic_fetch_sub(&countdown, 1) == 1;
}

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_reallocarray(void *memory, size_t count, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_reallocarray(void *memory, size_t count, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return is_refused() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return is_refused() ? NULL : __real_calloc(count, bytes);
}

void *__wrap_reallocarray(void *memory, size_t count, size_t bytes)
{
    return is_refused() ? NULL : __real_reallocarray(memory, count, bytes);
}

static pxr_ring *finished_queue(void)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = STEPS, .mode = PXR_QUEUE});
    player writer = player_open(ring);
    player_run(&writer, STEPS);
    pxr_writer_close(writer.writer);
    pxr_ring_shutdown(ring);
    return ring;
}

/* False if the read made fewer allocations than `failing`. */
static bool drain_with_one_failure(pxr_read_options options, long failing)
{
    pxr_ring *ring = finished_queue();
    viewer reader;
    int64_t expected = 0;
    assert_ok(viewer_open(&reader, ring, options, &error));
    countdown = failing;
    for (int status; (status = viewer_next(&reader, 60, &error)) != -ENODATA;) {
        if (status == -ENOMEM)
            continue;
        assert_ok(status);
        for (uint32_t i = 0; i < reader.batch.steps; i++)
            assert_int_equal(reader.index[i], expected++);
    }
    bool failed = atomic_exchange(&countdown, 0) <= 0;
    assert_int_equal(expected, STEPS);
    viewer_close(&reader);
    assert_int_equal(pxr_ring_length(ring), 0);
    pxr_ring_close(ring);
    return failed;
}

TEST(every_step_arrives_once_whichever_allocation_fails)
{
    for (uint32_t variant = 0; variant < 8; variant++) {
        pxr_read_options options =
            read_options(variant & 1 ? PXR_READ_ROLLOUTS : PXR_READ_EPISODES, 2, 2);
        options.manual_release = variant & 2;
        options.prefetch = variant & 4 ? 2 : 0;
        long failing = 1;
        while (drain_with_one_failure(options, failing))
            failing++;
        assert_true(failing > 5);
    }
}

static int64_t first_index(viewer *reader)
{
    assert_ok(viewer_next(reader, 60, &error));
    return reader->index[0];
}

TEST(a_peeked_batch_is_neither_delivered_nor_released)
{
    pxr_ring *ring = finished_queue();
    pxr_read_options options = read_options(PXR_READ_ROLLOUTS, 1, 4);
    viewer reader;
    assert_ok(viewer_open(&reader, ring, options, &error));
    assert_ok(pxr_loader_peek(reader.loader, 60, NULL, &error));
    assert_ok(pxr_loader_peek(reader.loader, 60, NULL, &error));
    assert_int_equal(stats_of(ring).delivered, 0);
    assert_int_equal(first_index(&reader), 0);

    assert_ok(pxr_loader_peek(reader.loader, 60, NULL, &error));
    pxr_loader_accept(reader.loader);
    pxr_loader_accept(reader.loader);
    assert_int_equal(stats_of(ring).delivered, 8);

    assert_ok(pxr_loader_peek(reader.loader, 60, NULL, &error));
    assert_ok(pxr_loader_release(reader.loader, &error));
    viewer_close(&reader);
    assert_int_equal(pxr_ring_length(ring), STEPS - 8);
    pxr_ring_close(ring);
}

TEST(an_abandoned_loader_leaves_its_steps_to_the_next)
{
    pxr_ring *ring = finished_queue();
    pxr_read_options options = read_options(PXR_READ_ROLLOUTS, 1, 4);
    options.manual_release = true;
    pxr_loader *loader;
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    assert_ok(pxr_loader_next(loader, 60, NULL, &error));
    assert_ok(pxr_loader_release(loader, &error));
    assert_ok(pxr_loader_next(loader, 60, NULL, &error));
    pxr_loader_abandon(loader);
    pxr_loader_abandon(NULL);

    viewer reader;
    assert_ok(viewer_open(&reader, ring, options, &error));
    assert_int_equal(first_index(&reader), 4);
    viewer_close(&reader);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_step_arrives_once_whichever_allocation_fails),
        cmocka_unit_test(a_peeked_batch_is_neither_delivered_nor_released),
        cmocka_unit_test(an_abandoned_loader_leaves_its_steps_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
