/* The steps held, passes over them, and a loader's state. */
#include "lib/checksum.h"
#include "shm/log/protocol.h"
#include "tests/core/testing.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPACITY 300
#define BATCH 8
#define MOST_STATE_BYTES 4096

static int64_t held[CAPACITY];
static protocol_step fatal_step;

static size_t list_held(pxr_ring *ring)
{
    size_t count;
    assert_ok(pxr_ring_indices(ring, held, CAPACITY, &count, &error));
    return count;
}

static pxr_ring *filled_ring(uint32_t mode, uint32_t steps)
{
    pxr_ring *ring =
        script_ring((pxr_ring_options){.capacity = CAPACITY, .streams = 64, .mode = mode});
    player writer = player_open(ring);
    player_run(&writer, steps);
    pxr_writer_close(writer.writer);
    return ring;
}

static pxr_read_options among_held(size_t count, uint64_t epochs)
{
    pxr_read_options options = read_options(PXR_READ_TRANSITIONS, BATCH, 1);
    options.among = held;
    options.among_count = count;
    options.epochs = epochs;
    return options;
}

/* The loader gives each of the first `count` of `held` this often, and then ends. */
static void assert_passes(pxr_ring *ring, pxr_read_options options, size_t count, int times)
{
    viewer reader;
    int seen[CAPACITY] = {0};
    assert_ok(viewer_open(&reader, ring, options, &error));
    while (viewer_next(&reader, 10, &error) == 0) {
        for (uint32_t i = 0; i < viewer_items(&reader); i++) {
            size_t place = 0;
            while (place < count && held[place] != reader.index[i])
                place++;
            assert_true(place < count);
            seen[place]++;
        }
    }
    assert_int_equal(error.code, -ENODATA);
    assert_says("last pass");
    for (size_t place = 0; place < count; place++)
        assert_int_equal(seen[place], times);
    viewer_close(&reader);
}

static void die_there(protocol_step step)
{
    if (step == fatal_step)
        raise(SIGKILL);
}

TEST(a_step_that_a_dying_writer_left_unfinished_is_in_no_list)
{
    for (int trial = 0; trial < 6; trial++) {
        uint32_t mode = trial % 2 ? PXR_QUEUE : PXR_REPLAY;
        pxr_ring *ring = filled_ring(mode, 10);
        fatal_step = PUBLISH_2_TOOK_TICKET + trial / 2;
        pid_t child = fork_child();
        if (child == 0) {
            player victim = player_open(ring);
            player_run(&victim, 10);
            protocol_observer = die_there;
            player_run(&victim, 1);
            _exit(1);
        }
        int ending;
        assert_true(waitpid(child, &ending, 0) == child && WIFSIGNALED(ending));
        player next = player_open(ring);
        player_run(&next, 10);
        pxr_writer_close(next.writer);

        bool is_lost = fatal_step != PUBLISH_4_COMMITTED;
        size_t count = list_held(ring);
        assert_int_equal(count, 31 - is_lost);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(held[i], i + (is_lost && i >= 20));
        pxr_read_options epochs = read_options(PXR_READ_TRANSITIONS, BATCH, 1);
        epochs.epochs = 2;
        assert_passes(ring, epochs, count, 2);
        if (mode == PXR_REPLAY)
            assert_passes(ring, read_options(PXR_READ_EPISODES, 1, 1), count, 1);
        pxr_ring_close(ring);
    }
}

TEST(indices_are_counted_even_if_they_do_not_fit)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, CAPACITY + 5);
    int64_t two[2];
    size_t count;
    assert_ok(pxr_ring_indices(ring, NULL, 0, &count, &error));
    assert_int_equal(count, CAPACITY);
    assert_ok(pxr_ring_indices(ring, two, 2, &count, &error));
    assert_true(count == CAPACITY && two[0] == 5 && two[1] == 6);
    pxr_ring_close(ring);
}

TEST(among_is_refused_by_other_reads_and_without_its_list)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, 20);
    pxr_loader *loader;
    pxr_read_options options = among_held(list_held(ring), 0);
    options.read = PXR_READ_GATHER;
    assert_status(pxr_loader_open(ring, &options, &loader, &error), -EINVAL);
    assert_says("gather does not take among");
    options.read = PXR_READ_TRANSITIONS;
    options.among = NULL;
    assert_status(pxr_loader_open(ring, &options, &loader, &error), -EINVAL);
    assert_says("among is NULL");
    pxr_ring_close(ring);
}

static atomic_bool enough;

static void *write_on(void *ring)
{
    player writer = player_open(ring);
    while (!atomic_load(&enough))
        player_run(&writer, 1);
    pxr_writer_close(writer.writer);
    return NULL;
}

TEST(steps_that_are_evicted_under_a_pass_are_skipped_until_none_is_left)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, CAPACITY);
    size_t count = list_held(ring);
    viewer readers[3];
    for (int i = 0; i < 3; i++) {
        pxr_read_options options = among_held(count, i == 0 ? UINT64_MAX : 0);
        options.prioritized = i == 2;
        options.prefetch = 2;
        assert_ok(viewer_open(&readers[i], ring, options, &error));
        assert_ok(viewer_next(&readers[i], 10, &error));
    }
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, write_on, ring), 0);
    for (viewer *each = readers; each < readers + 3; each++) {
        const void *saved;
        size_t bytes;
        while (viewer_next(each, 10, &error) == 0) {
            for (uint32_t i = 0; i < viewer_items(each); i++)
                assert_true(each->index[i] < CAPACITY);
            assert_ok(pxr_loader_save_state(each->loader, &saved, &bytes, &error));
        }
        assert_int_equal(error.code, -ERANGE);
        assert_says("evicted");
        viewer_close(each);
    }
    atomic_store(&enough, true);
    pthread_join(thread, NULL);
    pxr_ring_close(ring);
}

/* Uniform, prioritized, fresh first, among, epochs and episodes. */
#define RESUMABLE_READS 6

static pxr_read_options resumable_read(int number)
{
    pxr_read_options options = read_options(PXR_READ_SEQUENCES, 2, 3);
    options.has_seed = true;
    options.prioritized = number == 1;
    options.fresh_first = number == 2;
    options.among = number == 3 || number == 4 ? held : NULL;
    options.among_count = options.among ? 30 : 0;
    options.epochs = number == 4 ? 100 : 0;
    options.read = number == 5 ? PXR_READ_EPISODES : options.read;
    return options;
}

TEST(a_batch_that_was_only_peeked_comes_after_the_state)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, CAPACITY);
    list_held(ring);
    for (int number = 0; number < 2 * RESUMABLE_READS; number++) {
        pxr_read_options options = resumable_read(number / 2);
        viewer plain, saving, loading;
        const void *saved;
        size_t bytes;
        assert_ok(viewer_open(&plain, ring, options, &error));
        options.prefetch = number % 2 * 3;
        assert_ok(viewer_open(&saving, ring, options, &error));
        options.seed++;
        assert_ok(viewer_open(&loading, ring, options, &error));
        for (int round = 0; round < 4; round++) {
            assert_ok(pxr_loader_peek(saving.loader, 10, NULL, &error));
            assert_ok(pxr_loader_save_state(saving.loader, &saved, &bytes, &error));
            assert_ok(pxr_loader_load_state(loading.loader, saved, bytes, &error));
            assert_ok(viewer_next(&plain, 10, &error));
            for (int i = 0; i < 2; i++) {
                viewer *each = i ? &loading : &saving;
                assert_ok(viewer_next(each, 10, &error));
                assert_int_equal(viewer_items(each), viewer_items(&plain));
                assert_memory_equal(each->index, plain.index, viewer_items(each) * sizeof *held);
            }
        }
        viewer_close(&plain);
        viewer_close(&saving);
        viewer_close(&loading);
    }
    pxr_ring_close(ring);
}

/* With its checksum made right, so that the damage reaches the checks behind that. */
static int load_resealed(viewer *reader, uint8_t *state, size_t bytes)
{
    uint64_t sum = checksum(0, state, bytes - sizeof sum);
    memcpy(state + bytes - sizeof sum, &sum, sizeof sum);
    return pxr_loader_load_state(reader->loader, state, bytes, &error);
}

TEST(a_damaged_state_is_refused_unchanged_or_gives_only_whole_steps)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, 40);
    list_held(ring);
    for (int number = 0; number < RESUMABLE_READS; number++) {
        viewer reader;
        const void *saved;
        size_t bytes, bytes_now;
        uint8_t good[MOST_STATE_BYTES], bad[MOST_STATE_BYTES];
        assert_ok(viewer_open(&reader, ring, resumable_read(number), &error));
        assert_ok(viewer_next(&reader, 0, &error));
        assert_ok(pxr_loader_peek(reader.loader, 0, NULL, &error));
        assert_ok(pxr_loader_save_state(reader.loader, &saved, &bytes, &error));
        assert_true(bytes <= sizeof good);
        memcpy(good, saved, bytes);
        for (size_t trial = 0; trial < 8 * bytes; trial++) {
            memcpy(bad, good, bytes);
            bad[trial / 8] ^= (uint8_t)(1 << trial % 8);
            assert_status(pxr_loader_load_state(reader.loader, bad, bytes, &error), -EINVAL);
            assert_status(pxr_loader_load_state(reader.loader, good, trial / 8, &error), -EINVAL);
            int status = load_resealed(&reader, bad, bytes);
            if (status == 0) {
                /* The viewer checks rewards by the n_step that it was opened with. */
                if (reader.options.read != PXR_READ_EPISODES)
                    assert_ok(pxr_loader_set_n_step(reader.loader, &(uint32_t){1}, 1, &error));
                for (int i = 0; i < 2; i++)
                    assert_int_not_equal(viewer_next(&reader, 0, &error), -EILSEQ);
                assert_ok(pxr_loader_load_state(reader.loader, good, bytes, &error));
            }
            assert_true(status == 0 || status == -EINVAL);
            assert_ok(pxr_loader_save_state(reader.loader, &saved, &bytes_now, &error));
            assert_int_equal(bytes_now, bytes);
            assert_memory_equal(saved, good, bytes);
        }
        good[strlen("PXRSTATE")]++;
        assert_status(load_resealed(&reader, good, bytes), -EINVAL);
        assert_says("Upgrade");
        viewer_close(&reader);
    }
    pxr_ring_close(ring);
}

TEST(passes_have_a_length_and_start_again_only_once_they_are_over)
{
    pxr_ring *ring = filled_ring(PXR_REPLAY, 3 * BATCH + 1);
    pxr_read_options options = among_held(list_held(ring), 2);
    options.shard_count = 2;
    viewer reader;
    uint64_t length;
    assert_ok(viewer_open(&reader, ring, options, &error));
    assert_ok(pxr_loader_length(reader.loader, &length, &error));
    assert_int_equal(length, 4);
    for (int round = 0; round < 2; round++) {
        for (uint64_t i = 0; i < length; i++) {
            assert_ok(pxr_loader_restart(reader.loader, &error));
            assert_ok(viewer_next(&reader, 10, &error));
        }
        assert_status(viewer_next(&reader, 10, &error), -ENODATA);
    }
    assert_status(pxr_loader_set_seed(reader.loader, 1, &error), -EINVAL);
    viewer_close(&reader);

    assert_ok(viewer_open(&reader, ring, among_held(list_held(ring), 0), &error));
    assert_status(pxr_loader_length(reader.loader, &length, &error), -EINVAL);
    assert_status(pxr_loader_restart(reader.loader, &error), -EINVAL);
    assert_says("epochs=");
    viewer_close(&reader);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_that_a_dying_writer_left_unfinished_is_in_no_list),
        cmocka_unit_test(indices_are_counted_even_if_they_do_not_fit),
        cmocka_unit_test(among_is_refused_by_other_reads_and_without_its_list),
        cmocka_unit_test(steps_that_are_evicted_under_a_pass_are_skipped_until_none_is_left),
        cmocka_unit_test(a_batch_that_was_only_peeked_comes_after_the_state),
        cmocka_unit_test(a_damaged_state_is_refused_unchanged_or_gives_only_whole_steps),
        cmocka_unit_test(passes_have_a_length_and_start_again_only_once_they_are_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
