/* A prioritized loader, while an updater is held up between counting its updates and logging them.
 */
#include "shm/region/backing.h"
#include "tests/core/testing.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEPS 64
#define BATCH 256

static pxr_ring *ring;
static viewer reader;
static void (*before_logging)(void);

/* The linker puts this in the way of the one call that an updater makes between the two. */
__typeof__(backing_grow_table) __real_backing_grow_table, __wrap_backing_grow_table;

bool __wrap_backing_grow_table(pxr_ring *of, const lazy_table *table, uint64_t end)
{
    void (*interlude)(void) = before_logging;
    before_logging = NULL;
    if (interlude)
        interlude();
    return __real_backing_grow_table(of, table, end);
}

static void favour(int64_t index)
{
    assert_ok(pxr_ring_update_priorities(ring, &index, &(float){1e9F}, 1, &error));
}

/* A bit for each step in the next batch. */
static uint64_t drawn(void)
{
    uint64_t steps = 0;
    assert_ok(viewer_next(&reader, 0, &error));
    for (uint32_t i = 0; i < BATCH; i++)
        steps |= 1ULL << reader.index[i];
    return steps;
}

static int open_reader(__attribute__((unused)) void **state)
{
    ring = script_ring((pxr_ring_options){.capacity = 1000});
    player writer = player_open(ring);
    player_run(&writer, STEPS);
    pxr_writer_close(writer.writer);
    pxr_read_options options = read_options(PXR_READ_TRANSITIONS, BATCH, 1);
    options.prioritized = options.has_seed = true;
    options.alpha = 1;
    assert_ok(viewer_open(&reader, ring, options, &error));
    drawn();
    return 0;
}

static int close_reader(__attribute__((unused)) void **state)
{
    viewer_close(&reader);
    pxr_ring_close(ring);
    return 0;
}

static void update_and_draw(void)
{
    favour(2);
    /* Reading every priority again would have found step 1 too. */
    assert_int_equal(drawn(), 1 << 2);
}

TEST(a_slow_updater_hides_only_its_own_updates_until_it_logs_them)
{
    before_logging = update_and_draw;
    favour(1);
    assert_null(before_logging);
    assert_int_equal(drawn(), 1 << 1 | 1 << 2);
}

static void die(void)
{
    raise(SIGKILL);
}

TEST(the_updates_of_a_dead_updater_are_found_in_the_end)
{
    pid_t child = fork_child();
    if (child == 0) {
        before_logging = die;
        favour(1);
        _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status));
    favour(2);
    alarm(30);
    while (drawn() != (1 << 1 | 1 << 2))
        usleep(10000);
    alarm(0);
}

TEST(more_updates_than_the_log_keeps_are_all_followed)
{
    favour(1);
    for (int i = 0; i < 40000; i++)
        favour(2);
    assert_int_equal(drawn(), 1 << 1 | 1 << 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(
            a_slow_updater_hides_only_its_own_updates_until_it_logs_them, open_reader,
            close_reader),
        cmocka_unit_test_setup_teardown(the_updates_of_a_dead_updater_are_found_in_the_end,
                                        open_reader, close_reader),
        cmocka_unit_test_setup_teardown(more_updates_than_the_log_keeps_are_all_followed,
                                        open_reader, close_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
