/* Steps outside a run, read through the C interface: under a writer that laps them, and misused. */
#include "shm/log/protocol.h"
#include "tests/core/testing.h"

#include <pthread.h>

enum { ROWS = 16, TIMES = 5, FRAME_BYTES = SCRIPT_SIDE * SCRIPT_SIDE };

static const int32_t steps[TIMES] = {-20, -3, 0, 2, 20};
static const pxr_offsets of_obs = {sizeof of_obs, PXR_PART_OBS, -1, TIMES, steps};
static const pxr_offsets of_action = {sizeof of_action, PXR_PART_ACTION, -1, TIMES, steps};
static const pxr_offsets *const rules[] = {&of_obs, &of_action};
static const uint8_t only_obs[SCRIPT_FIELDS] = {1};

static void *write_until_shut_down(void *ring)
{
    pxr_error failure;
    player both[] = {player_open(ring), player_open(ring)};
    int status = 0;
    for (uint32_t turn = 0; !status; turn++)
        status = player_step(&both[turn % 5 == 0], 60, NULL, &failure);
    must(status == -ESHUTDOWN ? 0 : status, &failure);
    pxr_writer_close(both[0].writer);
    pxr_writer_close(both[1].writer);
    return NULL;
}

static struct {
    uint8_t obs[ROWS][TIMES][SCRIPT_OBS_BYTES];
    int64_t action[ROWS][TIMES];
    float reward[ROWS][TIMES];
    bool last[ROWS][TIMES];
    bool padded[ROWS][TIMES];
    uint8_t future[ROWS][SCRIPT_OBS_BYTES];
    int64_t future_steps[ROWS];
} got;

static void take_batch(pxr_loader *loader)
{
    const struct {
        uint32_t part;
        int32_t field;
        void *memory;
    } wanted[] = {
        {PXR_PART_OBS, SCRIPT_OBS, got.obs},
        {PXR_PART_ACTION, SCRIPT_ACTION, got.action},
        {PXR_PART_REWARD, -1, got.reward},
        {PXR_PART_LAST, -1, got.last},
        {PXR_PART_PADDED, 1, got.padded},
        {PXR_PART_FUTURE, SCRIPT_OBS, got.future},
        {PXR_PART_FUTURE_STEPS, -1, got.future_steps},
    };
    void *outputs[SCRIPT_MAX_OUTPUTS] = {0};
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        int number = pxr_loader_find_output(loader, wanted[i].part, wanted[i].field);
        if (number >= 0)
            outputs[number] = wanted[i].memory;
    }
    assert_ok(pxr_loader_next(loader, 60, NULL, &error));
    assert_ok(pxr_loader_expand(loader, outputs, NULL, &error));
}

static void assert_starts(const uint8_t *obs, int64_t action)
{
    uint8_t expected[SCRIPT_OBS_BYTES];
    script_observation(action, expected);
    assert_memory_equal(obs, expected, sizeof expected);
}

/* Its older frames are the newer ones of the observation that the step starts from. */
static void assert_follows(const uint8_t *obs, int64_t action)
{
    uint8_t before[SCRIPT_OBS_BYTES];
    script_observation(action, before);
    assert_memory_equal(obs, before + FRAME_BYTES, sizeof before - FRAME_BYTES);
}

static void check_offsets_and_future(uint32_t row)
{
    int64_t own = got.action[row][2];
    for (uint32_t time = 0; time < TIMES; time++) {
        int64_t action = got.action[row][time];
        bool padded = got.padded[row][time];
        assert_int_equal(padded, action != own + steps[time]);
        if (padded && steps[time] > 0)
            assert_follows(got.obs[row][time], action);
        else
            assert_starts(got.obs[row][time], action);
    }
    assert_follows(got.future[row], own + got.future_steps[row]);
}

static void check_arrivals(uint32_t row)
{
    for (uint32_t time = 0; time < TIMES; time++) {
        int64_t action = got.action[row][time];
        if (got.last[row][time]) {
            assert_follows(got.obs[row][time], got.action[row][time - 1]);
            action = got.action[row][time - 1] + 1;
        } else {
            assert_starts(got.obs[row][time], action);
        }
        assert_true(got.reward[row][time] == 0 ||
                    got.reward[row][time] == (float)((uint32_t)(action - 1) % 64));
    }
}

TEST(steps_outside_a_run_are_whole_while_a_small_ring_is_overwritten)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.memory = 96 << 10});
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, write_until_shut_down, ring), 0);
    for (uint32_t variant = 0; variant < 4; variant++) {
        bool arrives = variant % 2;
        pxr_read_options options = arrives ? read_options(PXR_READ_SEQUENCES, ROWS, TIMES)
                                           : read_options(PXR_READ_TRANSITIONS, ROWS, 1);
        options.prioritized = variant >= 2;
        options.prefetch = variant >= 2 ? 2 : 0;
        if (arrives) {
            options.layout = PXR_LAYOUT_ARRIVAL;
            options.fresh_first = 1;
        } else {
            options.offsets = rules;
            options.offsets_count = 2;
            options.edge = PXR_EDGE_CLAMP;
            options.future_mask = only_obs;
        }
        pxr_loader *loader;
        assert_ok(pxr_loader_open(ring, &options, &loader, &error));
        for (uint32_t batch = 0; batch < 40; batch++) {
            assert_ok(
                pxr_loader_set_n_step(loader, &(uint32_t){arrives ? 1 : 1 + batch % 3}, 1, &error));
            assert_ok(pxr_loader_set_gamma(loader, 1, &error));
            take_batch(loader);
            for (uint32_t row = 0; !arrives && row < ROWS; row++)
                check_offsets_and_future(row);
            for (uint32_t row = 0; arrives && row < ROWS; row++)
                check_arrivals(row);
            if (batch == 20)
                pxr_ring_clear(ring);
        }
        pxr_loader_close(loader);
    }
    pxr_ring_shutdown(ring);
    pthread_join(writer, NULL);
    pxr_ring_close(ring);
}

static pxr_loader *fresh_loader;

static void read_before_it_is_indexed(protocol_step passed)
{
    for (int batch = 0; passed == PUBLISH_4_COMMITTED && batch < 2; batch++)
        take_batch(fresh_loader);
}

TEST(fresh_runs_do_not_overlap_after_a_writer_was_stopped_before_indexing_a_step)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 100});
    pxr_read_options options = read_options(PXR_READ_SEQUENCES, ROWS, TIMES);
    options.fresh_first = options.cross_episodes = 1;
    assert_ok(pxr_loader_open(ring, &options, &fresh_loader, &error));
    player writer = player_open(ring);
    int64_t second_run = -1;
    for (int step = 0; step < 2 * TIMES; step++) {
        protocol_observer = step == TIMES - 1 ? read_before_it_is_indexed : NULL;
        assert_ok(player_step(&writer, 0, NULL, &error));
        if (step == TIMES - 1)
            second_run = got.action[0][TIMES - 1] + 1;
    }
    take_batch(fresh_loader);
    assert_int_equal(got.action[0][0], second_run);
    pxr_loader_close(fresh_loader);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

static void assert_refused(pxr_ring *ring, pxr_read_options options, const char *words)
{
    pxr_loader *loader;
    assert_status(pxr_loader_open(ring, &options, &loader, &error), -EINVAL);
    assert_says(words);
}

TEST(options_that_a_read_has_no_use_for_are_refused_by_name)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 100});
    const pxr_read_options plain = read_options(PXR_READ_TRANSITIONS, 2, 1);
    pxr_read_options options = plain;
    options.stride = 2;
    assert_refused(ring, options, "stride has no meaning for transitions");
    options = plain;
    options.layout = 2;
    assert_refused(ring, options, "layout is unknown");
    options = plain;
    options.offsets_count = 2;
    assert_refused(ring, options, "pxr_offsets is NULL");
    options.offsets = (const pxr_offsets *[]){&of_obs, &of_obs};
    assert_refused(ring, options, "would never be drawn");
    options.edge = PXR_EDGE_INSIDE;
    assert_refused(ring, options, "names \"obs\" twice");
    options.offsets = (const pxr_offsets *[]){&of_obs, &(pxr_offsets){.size = sizeof of_obs}};
    assert_refused(ring, options, "at least one offset");
    options.read = PXR_READ_REQUESTS;
    assert_refused(ring, options, "offsets has no meaning for server");
    options = read_options(PXR_READ_SEQUENCES, 2, 2);
    options.fresh_first = options.epochs = 1;
    assert_refused(ring, options, "fresh_first has no meaning with among or epochs");
    options = read_options(PXR_READ_SEQUENCES, 2, 2);
    options.n_step = 3;
    assert_refused(ring, options, "set run_n_step");
    options = plain;
    options.seed = 7;
    assert_refused(ring, options, "without has_seed");
    options = plain;
    options.manual_release = true;
    assert_refused(ring, options, "release has no meaning for transitions");
    options = plain;
    options.future_gamma = 0.9;
    assert_refused(ring, options, "future_gamma has no meaning");
    pxr_ring_close(ring);
}

TEST(by_default_an_episode_shorter_than_the_run_is_drawn_whole)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 100});
    player writer = player_open(ring); /* its episodes have 7 steps */
    player_run(&writer, 7);
    viewer reader;
    assert_ok(viewer_open(&reader, ring, read_options(PXR_READ_SEQUENCES, 1, 9), &error));
    assert_ok(viewer_next(&reader, 0, &error));
    assert_memory_equal(reader.index, ((int64_t[]){0, 1, 2, 3, 4, 5, 6, -1, -1}),
                        9 * sizeof(int64_t));
    viewer_close(&reader);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_outside_a_run_are_whole_while_a_small_ring_is_overwritten),
        cmocka_unit_test(
            fresh_runs_do_not_overlap_after_a_writer_was_stopped_before_indexing_a_step),
        cmocka_unit_test(options_that_a_read_has_no_use_for_are_refused_by_name),
        cmocka_unit_test(by_default_an_episode_shorter_than_the_run_is_drawn_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
