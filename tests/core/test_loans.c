/* Batches that are built in the caller's own memory. */
#include "learner/batch/feed.h"
#include "learner/batch/resolve.h"
#include "tests/core/testing.h"

/* Enough stacks for several slices. */
#define MANY 40000
#define CAPACITY 400

static pxr_ring *ring;
static player writer;
static int feeds;
static int feed_to_lap; /* the ring is written anew before this one */
static int resolves_to_lap;
static bool select_runs_out;

__typeof__(feed_run) __real_feed_run, __wrap_feed_run;
__typeof__(resolve_runs) __real_resolve_runs, __wrap_resolve_runs;

int __wrap_feed_run(feed *self, workers *pool, const range *ranges, size_t count,
                    uint8_t *const *areas, pxr_error *failure)
{
    if (++feeds == feed_to_lap)
        player_run(&writer, 50 * CAPACITY);
    return __real_feed_run(self, pool, ranges, count, areas, failure);
}

void __wrap_resolve_runs(const selection *chosen, size_t first, size_t end, batch *into)
{
    if (--resolves_to_lap == 0)
        player_run(&writer, 50 * CAPACITY);
    ((selection *)chosen)->out_of_memory |= select_runs_out;
    __real_resolve_runs(chosen, first, end, into);
}

static int open_ring(__attribute__((unused)) void **state)
{
    ring = script_ring((pxr_ring_options){.capacity = CAPACITY});
    writer = player_open(ring);
    player_run(&writer, CAPACITY);
    feeds = feed_to_lap = resolves_to_lap = 0;
    return 0;
}

static int close_ring(__attribute__((unused)) void **state)
{
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
    return 0;
}

typedef struct buffers {
    void *of[SCRIPT_MAX_OUTPUTS];
    size_t bytes[SCRIPT_MAX_OUTPUTS];
} buffers;

static buffers buffers_for(const pxr_loader *loader, size_t rows, size_t length)
{
    buffers made = {0};
    for (uint32_t i = 0; i < pxr_loader_output_count(loader); i++) {
        pxr_output described;
        assert_ok(pxr_loader_output(loader, i, &described, &error));
        made.bytes[i] = rows * (described.per_row ? 1 : length) * described.item_bytes;
        made.of[i] = memset(malloc(made.bytes[i]), 0xa5, made.bytes[i]);
    }
    return made;
}

static void buffers_free(buffers *self)
{
    for (size_t i = 0; i < SCRIPT_MAX_OUTPUTS; i++)
        free(self->of[i]);
}

static void assert_same(const buffers *one, const buffers *other)
{
    for (size_t i = 0; one->of[i]; i++)
        assert_true(memcmp(one->of[i], other->of[i], one->bytes[i]) == 0);
}

static pxr_loader *open_seeded(uint32_t read, uint32_t rows, uint32_t length, uint32_t parts_read)
{
    pxr_loader *loader;
    pxr_read_options options = read_options(read, rows, length);
    options.has_seed = 1;
    options.parts = parts_read;
    options.shift = parts_read ? 0 : 2;
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    return loader;
}

static void compare_with_staged(uint32_t read, uint32_t rows, uint32_t length)
{
    pxr_loader *staged = open_seeded(read, rows, length, 0);
    pxr_loader *lent = open_seeded(read, rows, length, 0);
    buffers expected = buffers_for(staged, rows, length);
    buffers built = buffers_for(lent, rows, length);
    buffers again = buffers_for(lent, rows, length);
    assert_ok(pxr_loader_next(staged, 0, NULL, &error));
    assert_ok(pxr_loader_expand(staged, expected.of, NULL, &error));

    assert_ok(pxr_loader_lend(lent, built.of, rows, length, &error));
    assert_ok(pxr_loader_peek(lent, 0, NULL, &error));
    assert_same(&built, &expected);
    /* It is still on offer, so it comes again, into other memory. */
    assert_ok(pxr_loader_lend(lent, again.of, rows, length, &error));
    assert_ok(pxr_loader_next(lent, 0, NULL, &error));
    assert_ok(pxr_loader_expand(lent, again.of, NULL, &error));
    assert_same(&again, &expected);

    /* A loan is for one batch. */
    assert_ok(pxr_loader_next(lent, 0, NULL, &error));
    assert_same(&built, &expected);
    pxr_loader_close(staged);
    pxr_loader_close(lent);
    buffers_free(&expected);
    buffers_free(&built);
    buffers_free(&again);
}

TEST(a_lent_batch_is_the_one_that_would_be_staged)
{
    compare_with_staged(PXR_READ_TRANSITIONS, 37, 1);
    compare_with_staged(PXR_READ_SEQUENCES, 21, 5);
    feeds = 0;
    compare_with_staged(PXR_READ_SEQUENCES, MANY / 5, 5);
    assert_true(feeds > 3);
}

TEST(a_batch_of_another_shape_leaves_lent_memory_alone)
{
    pxr_loader *loader = open_seeded(PXR_READ_TRANSITIONS, 32, 1, 0);
    buffers small = buffers_for(loader, 31, 1);
    buffers untouched = buffers_for(loader, 31, 1);
    assert_ok(pxr_loader_lend(loader, small.of, 31, 1, &error));
    assert_ok(pxr_loader_next(loader, 0, NULL, &error));
    assert_same(&small, &untouched);
    pxr_loader_close(loader);
    buffers_free(&small);
    buffers_free(&untouched);
}

/* Read a batch into lent memory, of which some samples must be drawn again. */
static buffers read_lapped(uint32_t rows, uint32_t parts_read)
{
    pxr_loader *loader = open_seeded(PXR_READ_TRANSITIONS, rows, 1, parts_read);
    buffers built = buffers_for(loader, rows, 1);
    assert_ok(pxr_loader_lend(loader, built.of, rows, 1, &error));
    assert_ok(pxr_loader_next(loader, 0, NULL, &error));
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(loader, &stats);
    assert_in_range(stats.redrawn, 1, rows - 1);
    pxr_loader_close(loader);
    return built;
}

TEST(a_slice_that_is_overwritten_is_drawn_again)
{
    feed_to_lap = 2;
    buffers built = read_lapped(MANY, PXR_PART_OBS | PXR_PART_ACTION);
    for (size_t i = 0; i < MANY; i++) {
        uint8_t expected[SCRIPT_OBS_BYTES];
        script_observation(((int64_t *)built.of[1])[i], expected);
        assert_true(
            memcmp((uint8_t *)built.of[0] + i * sizeof expected, expected, sizeof expected) == 0);
    }
    buffers_free(&built);
}

TEST(rows_that_are_overwritten_while_others_are_selected_are_drawn_again)
{
    resolves_to_lap = 3;
    buffers built = read_lapped(100, PXR_PART_ACTION | PXR_PART_INDEX);
    /* With one writer, an action's low half is its step's index. */
    for (size_t i = 0; i < 100; i++)
        assert_int_equal((uint32_t)((int64_t *)built.of[0])[i], ((int64_t *)built.of[1])[i]);
    buffers_free(&built);
}

TEST(running_out_of_memory_is_reported_though_every_row_was_resolved_early)
{
    pxr_loader *loader = open_seeded(PXR_READ_TRANSITIONS, 256, 1, PXR_PART_ACTION);
    select_runs_out = true;
    int status = pxr_loader_next(loader, 0, NULL, &error);
    select_runs_out = false;
    assert_int_equal(status, -ENOMEM);
    pxr_loader_close(loader);
}

#define WITH_RING(test) cmocka_unit_test_setup_teardown(test, open_ring, close_ring)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_RING(a_lent_batch_is_the_one_that_would_be_staged),
        WITH_RING(a_batch_of_another_shape_leaves_lent_memory_alone),
        WITH_RING(a_slice_that_is_overwritten_is_drawn_again),
        WITH_RING(rows_that_are_overwritten_while_others_are_selected_are_drawn_again),
        WITH_RING(running_out_of_memory_is_reported_though_every_row_was_resolved_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
