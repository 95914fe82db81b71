/* The machine that runs PTX: each of its checks fires on a wrong kernel, and only on that. */
#include "tests/cuda/ptx/machine.h"
#include "tests/expand/check.h"

#include <string.h>

#define BASE 0x1000
#define THREADS 64

extern const ptx_module translated_samples;

static uint32_t words[THREADS];

static ptx_range allocation(uint64_t address)
{
    return address - BASE < sizeof words ? (ptx_range){BASE, sizeof words, (uint8_t *)words}
                                         : (ptx_range){0};
}

static const char *launch(const char *name, int32_t a, int32_t b, ptx_launch shape)
{
    struct {
        uint64_t address;
        int32_t a;
        int32_t b;
    } given = {BASE, a, b};
    shape.kernel = ptx_find(&translated_samples, name);
    shape.parameter = &given;
    shape.rows = 1;
    shape.allocation = allocation;
    const char *fault = ptx_run(&shape);
    return fault ? fault : "no fault";
}

static void expect(const char *name, int32_t a, int32_t b, const char *wanted)
{
    const char *fault = launch(name, a, b, (ptx_launch){.columns = 2, .threads = THREADS});
    if (!strstr(fault, wanted))
        fail_msg("%s(%d, %d) gave \"%s\", not \"%s\"", name, a, b, fault, wanted);
}

static void each_space_has_its_bounds_and_alignment_checked(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int32_t bytes;
    } spaces[] = {{"global", sizeof words}, {"shared", 256}, {"local", 32}, {"parameter", 16}};
    for (int32_t i = 0; i < 4; i++) {
        char text[64];
        expect("reach", i, 0, "no fault");
        expect("reach", i, spaces[i].bytes - 4, "no fault");
        snprintf(text, sizeof text, "%s memory is out of bounds", spaces[i].name);
        expect("reach", i, spaces[i].bytes, text);
        expect("reach", i, -4, text);
        snprintf(text, sizeof text, "%s memory is misaligned", spaces[i].name);
        expect("reach", i, 2, text);
    }
}

static void shared_memory_needs_a_store_and_barriers_between_its_users(void **state)
{
    (void)state;
    enum { NO_STORE = 1, NO_FIRST_BARRIER = 2, NO_SECOND_BARRIER = 4 };
    /* The thread itself, one in its warp, and one in the other. */
    expect("exchange", NO_FIRST_BARRIER | NO_SECOND_BARRIER, 0, "no fault");
    for (int32_t neighbour = 4; neighbour <= 128; neighbour *= 32) {
        expect("exchange", 0, neighbour, "no fault");
        expect("exchange", NO_STORE, neighbour, "never stored");
        expect("exchange", NO_SECOND_BARRIER, neighbour, "a race for");
    }
    expect("exchange", NO_FIRST_BARRIER, 4, "a race for");
    expect("turns", 0, 0, "a race for");
}

static void only_a_later_launch_may_load_what_one_stores(void **state)
{
    (void)state;
    expect("move", 0, 4, "no fault");
    expect("move", 4, 0, "no fault");
    expect("move", 4, 4, "both loads and stores");
}

static void every_thread_must_reach_the_same_barrier(void **state)
{
    (void)state;
    expect("part", 0, 0, "no fault");
    expect("part", THREADS, 0, "no fault");
    for (int32_t some = 1; some <= 32; some *= 32) {
        expect("part", some, 0, "miss a barrier");
        expect("part", 0, some, "miss a barrier");
    }
}

static void a_shuffle_needs_its_whole_warp(void **state)
{
    (void)state;
    expect("pass_up", 0, 1, "no fault");
    for (uint32_t i = 0; i < THREADS; i++)
        assert_int_equal(words[i], i % 32 ? i - 1 : i);
    expect("pass_up", 32, 1, "no fault");
    expect("pass_up", 1, 1, "miss a shuffle");
}

static void a_division_by_zero_is_a_fault(void **state)
{
    (void)state;
    expect("pass_up", 0, 0, "division by zero");
}

static void any_thread_and_any_block_may_run_last(void **state)
{
    (void)state;
    uint64_t threads = 0;
    uint64_t blocks = 0;
    for (size_t i = 0; i < 1000; i++) {
        launch("sign", 0, 0, (ptx_launch){.columns = 6, .threads = THREADS});
        threads |= 1ULL << words[0];
        blocks |= 1ULL << words[1];
    }
    assert_int_equal(threads, UINT64_MAX);
    assert_int_equal(blocks, 63);
}

static ptx_counts counts_of(const char *name, int32_t a, int32_t b, uint32_t threads)
{
    ptx_counts counts = {0};
    assert_string_equal(
        launch(name, a, b, (ptx_launch){.columns = 1, .threads = threads, .counts = &counts}),
        "no fault");
    return counts;
}

static void a_warp_pays_for_its_slowest_lane_and_then_goes_on_as_one(void **state)
{
    (void)state;
    enum { OUTSIDE = 6, TURN = 4 }; /* the last turn is one shorter */
    ptx_counts counts = counts_of("turns", 4, 0, THREADS);
    assert_int_equal(counts.blocks, 1);
    assert_int_equal(counts.warp_instructions, 2 * (OUTSIDE - 1) + TURN * (32 + 64));
    assert_int_equal(counts.serial_instructions, OUTSIDE - 1 + TURN * 64);
    assert_int_equal(counts.thread_instructions, 64 * (OUTSIDE - 1) + TURN * (64 * 65 / 2));
}

static void accesses_cost_a_pass_for_each_line_or_each_word_in_a_bank(void **state)
{
    (void)state;
    assert_int_equal(counts_of("turns", 4, 0, 32).passes, 1);
    assert_int_equal(counts_of("turns", 128, 0, 32).passes, 32);
    assert_int_equal(counts_of("turns", 124, 0, 32).passes, 1);
    ptx_counts counts = counts_of("pass_up", 0, 1, THREADS);
    assert_int_equal(counts.passes, 2);
    assert_int_equal(counts.sectors, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_space_has_its_bounds_and_alignment_checked),
        cmocka_unit_test(shared_memory_needs_a_store_and_barriers_between_its_users),
        cmocka_unit_test(only_a_later_launch_may_load_what_one_stores),
        cmocka_unit_test(every_thread_must_reach_the_same_barrier),
        cmocka_unit_test(a_shuffle_needs_its_whole_warp),
        cmocka_unit_test(a_division_by_zero_is_a_fault),
        cmocka_unit_test(any_thread_and_any_block_may_run_last),
        cmocka_unit_test(a_warp_pays_for_its_slowest_lane_and_then_goes_on_as_one),
        cmocka_unit_test(accesses_cost_a_pass_for_each_line_or_each_word_in_a_bank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
