/* Handing observations from a vector writer to another thread, by place and counter. */
#include "tests/core/testing.h"

#include <pthread.h>

#define ENVS 3
#define TURNS 3000

typedef struct table {
    pxr_vector_writer *writer;
    pxr_counter asked;
    pxr_counter done;
    int64_t place;
} table;

static uint32_t env_in(int64_t turn)
{
    return (uint32_t)(turn * 2 % ENVS);
}

static bool ends(int64_t turn)
{
    return turn % 7 == 0;
}

static void picture(int64_t number, uint8_t *obs)
{
    for (int i = 0; i < SCRIPT_OBS_BYTES; i++)
        obs[i] = (uint8_t)(number * (i % 5 + 1) + i);
}

static void *write_turns(void *context)
{
    table *shared = context;
    pxr_error failure;
    uint8_t obs[SCRIPT_OBS_BYTES];
    for (int64_t turn = 0; turn < TURNS; turn++) {
        must(pxr_counter_await(&shared->asked, (uint64_t)turn + 1, 60, &failure), &failure);
        uint32_t env = env_in(turn);
        const void *values[] = {obs, &turn};
        pxr_vector_step step = {
            sizeof step,   values,          &(float){0},   &(uint8_t){ends(turn)},
            &(uint8_t){0}, .env_ids = &env, .env_count = 1};
        picture(turn, obs);
        must(pxr_vector_writer_step(shared->writer, &step, 0, NULL, &failure), &failure);
        picture(-turn, obs);
        if (ends(turn))
            must(pxr_vector_writer_reset_some(shared->writer, values, &env, 1, 0, &failure),
                 &failure);
        shared->place = pxr_vector_writer_place(shared->writer, env);
        pxr_counter_add(&shared->done, 1);
    }
    return NULL;
}

static void assert_picture_at(pxr_loader *loader, int64_t place, int64_t number)
{
    uint8_t read[SCRIPT_OBS_BYTES], expected[SCRIPT_OBS_BYTES];
    picture(number, expected);
    assert_ok(pxr_loader_gather(loader, &place, 1, NULL, &error));
    assert_ok(pxr_loader_expand(loader, (void *[]){read}, NULL, &error));
    assert_memory_equal(read, expected, sizeof read);
}

TEST(a_place_gives_the_latest_observation_and_the_one_before_a_reset)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.memory = 64 << 10, .streams = ENVS});
    pxr_read_options options = read_options(PXR_READ_PLACES, 1, 1);
    uint8_t first[ENVS][SCRIPT_OBS_BYTES] = {{0}};
    table shared = {0};
    pxr_loader *loader;
    pthread_t thread;
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    assert_ok(pxr_vector_writer_open(ring, ENVS, PXR_AUTORESET_DISABLED, &shared.writer, &error));
    assert_int_equal(pxr_vector_writer_place(shared.writer, 0), -1);
    assert_ok(
        pxr_vector_writer_reset(shared.writer, (const void *[]){first, NULL}, NULL, 0, &error));
    int64_t stale[] = {-1, INT64_MAX, 0};
    for (uint32_t env = 0; env < ENVS; env++)
        stale[2] = pxr_vector_writer_place(shared.writer, env);
    assert_int_equal(pthread_create(&thread, NULL, write_turns, &shared), 0);
    for (int64_t turn = 0; turn < TURNS; turn++) {
        pxr_counter_add(&shared.asked, 1);
        assert_ok(pxr_counter_await(&shared.done, (uint64_t)turn + 1, 60, &error));
        assert_picture_at(loader, shared.place, ends(turn) ? -turn : turn);
        if (ends(turn))
            assert_picture_at(loader, shared.place - 1, turn);
    }
    pthread_join(thread, NULL);
    for (size_t i = 0; i < sizeof stale / sizeof *stale; i++)
        assert_status(pxr_loader_gather(loader, &stale[i], 1, NULL, &error), -ERANGE);
    pxr_vector_writer_close(shared.writer);
    pxr_loader_close(loader);
    pxr_ring_close(ring);
}

TEST(a_counter_that_is_short_times_out)
{
    pxr_counter counter = {{0}};
    pxr_counter_add(&counter, 2);
    assert_ok(pxr_counter_await(&counter, 2, 0, &error));
    assert_status(pxr_counter_await(&counter, 3, 0, &error), -ETIMEDOUT);
    assert_status(pxr_counter_await(&counter, UINT64_MAX, 0.001, &error), -ETIMEDOUT);
    assert_int_equal(pxr_counter_read(&counter), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_place_gives_the_latest_observation_and_the_one_before_a_reset),
        cmocka_unit_test(a_counter_that_is_short_times_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
