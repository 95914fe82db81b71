/* The work of a read grows no faster than the job. It is counted, and not timed. */
#include "shm/log/cursor.h"
#include "shm/region/mapping.h"
#include "shm/side/priorities.h"
#include "tests/core/testing.h"

#include <sys/mman.h>
#include <unistd.h>

#define BATCH 256

static size_t blocks_walked;
static size_t priorities_read;

__typeof__(cursor_skip) __real_cursor_skip, __wrap_cursor_skip;
__typeof__(priority_read) __real_priority_read, __wrap_priority_read;

bool __wrap_cursor_skip(const pxr_ring *ring, cursor *at, uint64_t most)
{
    blocks_walked++;
    return __real_cursor_skip(ring, at, most);
}

bool __wrap_priority_read(const pxr_ring *ring, uint64_t ticket, float *priority)
{
    priorities_read++;
    return __real_priority_read(ring, ticket, priority);
}

/* Each observation is the number of steps before it. */
static pxr_ring *ring_of_numbers(uint64_t capacity)
{
    const pxr_field fields[] = {
        {.size = sizeof *fields, .name = "obs", .role = PXR_OBSERVATION, .dtype = PXR_INT64},
        {.size = sizeof *fields, .name = "action", .role = PXR_ACTION, .dtype = PXR_INT64}};
    return ring_of_fields(fields, 2, (pxr_ring_options){.capacity = capacity});
}

static void write_episodes(pxr_ring *ring, int64_t steps, int64_t length)
{
    pxr_writer *writer;
    assert_ok(pxr_writer_open(ring, &writer, &error));
    for (int64_t number = 0; number < steps; number++) {
        int64_t next = number + 1;
        if (number % length == 0)
            assert_ok(pxr_writer_reset(writer, (const void *[]){&number, NULL}, 0, &error));
        pxr_step taken = {.size = sizeof taken,
                          .values = (const void *[]){&next, &number},
                          .terminated = next % length == 0};
        assert_ok(pxr_writer_step(writer, &taken, 0, NULL, &error));
    }
    pxr_writer_close(writer);
}

static size_t blocks_walked_for_futures(int64_t length)
{
    pxr_ring *ring = ring_of_numbers(200000);
    write_episodes(ring, 300000, length);
    pxr_loader *loader;
    pxr_read_options options = read_options(PXR_READ_TRANSITIONS, BATCH, 1);
    options.has_seed = 1;
    options.parts = PXR_PART_OBS | PXR_PART_FUTURE | PXR_PART_FUTURE_STEPS;
    options.future_mask = (const uint8_t[]){1, 0};
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    blocks_walked = 0;
    for (int batch = 0; batch < 20; batch++) {
        int64_t obs[BATCH], future[BATCH], steps[BATCH];
        assert_ok(pxr_loader_next(loader, 0, NULL, &error));
        assert_ok(pxr_loader_expand(loader, (void *[]){obs, future, steps}, NULL, &error));
        for (size_t i = 0; i < BATCH; i++) {
            assert_int_equal(future[i], obs[i] + steps[i] + 1);
            assert_int_equal((future[i] - 1) / length, obs[i] / length);
        }
    }
    pxr_loader_close(loader);
    pxr_ring_close(ring);
    return blocks_walked;
}

TEST(future_steps_take_no_longer_to_find_in_long_episodes)
{
    assert_true(blocks_walked_for_futures(100000) < 2 * blocks_walked_for_futures(10000));
}

static uint64_t bytes_for_among(int64_t steps)
{
    pxr_ring *ring = ring_of_numbers((uint64_t)steps);
    write_episodes(ring, steps + steps / 2, 100);
    int64_t among[100];
    for (int64_t i = 0; i < 100; i++)
        among[i] = steps + (i - 50) * (steps / 200);
    pxr_loader *loader;
    pxr_read_options options = read_options(PXR_READ_TRANSITIONS, BATCH, 1);
    options.prioritized = 1;
    options.parts = PXR_PART_OBS;
    options.among = among;
    options.among_count = 100;
    priorities_read = 0;
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    assert_ok(pxr_loader_next(loader, 0, NULL, &error));
    assert_int_equal(priorities_read, 100);

    int64_t obs[BATCH];
    assert_ok(pxr_ring_update_priorities(ring, &among[70], &(float){1e30F}, 1, &error));
    assert_ok(pxr_loader_next(loader, 0, NULL, &error));
    assert_ok(pxr_loader_expand(loader, (void *[]){obs}, NULL, &error));
    for (size_t i = 0; i < BATCH; i++)
        assert_int_equal(obs[i], among[70]);
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(loader, &stats);
    pxr_loader_close(loader);
    pxr_ring_close(ring);
    return stats.host_bytes;
}

TEST(priorities_among_a_few_steps_cost_the_same_in_a_larger_ring)
{
    assert_int_equal(bytes_for_among(100000), bytes_for_among(10000));
}

TEST(updates_in_order_do_not_go_back_over_the_steps_before_them)
{
    pxr_ring *ring = ring_of_numbers(100000);
    write_episodes(ring, 100000, 100);
    size_t page = (size_t)getpagesize();
    void *early = (void *)round_up((uintptr_t)ring->index, page);
    for (int64_t index = 0; index < 50000; index++) {
        /* From here on a look at those would crash. */
        if (index == 20000)
            assert_int_equal(mprotect(early, page, PROT_NONE), 0);
        assert_ok(pxr_ring_update_priorities(ring, &index, &(float){0.1F}, 1, &error));
    }
    assert_int_equal(mprotect(early, page, PROT_READ | PROT_WRITE), 0);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(future_steps_take_no_longer_to_find_in_long_episodes),
        cmocka_unit_test(priorities_among_a_few_steps_cost_the_same_in_a_larger_ring),
        cmocka_unit_test(updates_in_order_do_not_go_back_over_the_steps_before_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
