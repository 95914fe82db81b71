/* A vector's steps, filled on any number of threads and published together, against single writers.
 */
#include "lib/random.h"
#include "shm/region/mapping.h"
#include "tests/core/testing.h"

#define ENVS 70 /* more than are published at once */
#define STEPS 40
#define STACK 2
#define SIDE 45 /* so that frames are padded, and pass through scratch memory */
#define FRAME (SIDE * SIDE * 3)

enum { PIXELS, STATE, ACTION, NOTE, FIELDS };

typedef struct observations {
    uint8_t pixels[ENVS][STACK][FRAME];
    float state[ENVS][3];
} observations;

typedef struct round_of_steps {
    observations led_to;
    observations shown; /* after any reset */
    int64_t actions[ENVS];
    int64_t notes[ENVS];
    float rewards[ENVS];
    float priorities[ENVS];
    uint8_t terminated[ENVS];
    uint8_t truncated[ENVS];
} round_of_steps;

static round_of_steps now;

static pxr_ring *make_ring(uint32_t codec)
{
    const pxr_field fields[FIELDS] = {
        {.name = "pixels",
         .dtype = PXR_UINT8,
         .rank = 4,
         .shape = {STACK, SIDE, SIDE, 3},
         .frame_stack = STACK},
        {.name = "state", .dtype = PXR_FLOAT32, .rank = 1, .shape = {3}},
        {.name = "action", .role = PXR_ACTION, .dtype = PXR_INT64},
        {.name = "note", .role = PXR_EXTRA, .dtype = PXR_INT64, .is_mutable = 1}};
    return ring_of_fields(fields, FIELDS,
                          (pxr_ring_options){.memory = 8 << 20, .streams = ENVS, .codec = codec});
}

/* Now and then the stack does not move on by one frame. */
static void draw(observations *to, uint32_t env, uint64_t key)
{
    uint8_t(*frames)[FRAME] = to->pixels[env];
    memcpy(frames[0], frames[1], FRAME);
    frames[0][0] += key % 11 == 0;
    for (size_t i = 0; i < 1000; i++)
        frames[1][key % (FRAME - 1000) + i] = (uint8_t)random_at(key, i);
    to->state[env][key % 3] = (float)(key % 1000);
}

static void play(uint32_t step)
{
    now.led_to = now.shown;
    for (uint32_t env = 0; env < ENVS; env++) {
        uint64_t key = random_at(step, env);
        draw(&now.led_to, env, key);
        now.actions[env] = now.notes[env] = (int64_t)(key >> 8);
        now.rewards[env] = now.priorities[env] = (float)(key % 7);
        now.terminated[env] = key % 29 == 0;
    }
    now.shown = now.led_to;
    for (uint32_t env = 0; env < ENVS; env++) {
        if (now.terminated[env])
            draw(&now.shown, env, random_at(step, ENVS + env));
    }
}

static void write_singly(pxr_writer *writer, uint32_t env, int64_t *index)
{
    const void *values[FIELDS] = {now.led_to.pixels[env], now.led_to.state[env], &now.actions[env],
                                  &now.notes[env]};
    const void *shown[FIELDS] = {now.shown.pixels[env], now.shown.state[env]};
    pxr_step step = {.size = sizeof step,
                     .values = values,
                     .reward = now.rewards[env],
                     .terminated = now.terminated[env],
                     .has_priority = 1,
                     .priority = now.priorities[env]};
    if (index)
        assert_ok(pxr_writer_step(writer, &step, 0, index, &error));
    if (!index || step.terminated)
        assert_ok(pxr_writer_reset(writer, shown, 0, &error));
}

static void compare_with_single_writers(uint32_t codec, uint32_t threads)
{
    pxr_ring *rings[] = {make_ring(codec), make_ring(codec)};
    pxr_writer *singles[ENVS];
    pxr_vector_writer *vector;
    pxr_vector_step step = {
        .size = sizeof step,
        .values = (const void *[FIELDS]){now.shown.pixels, now.shown.state, now.actions, now.notes},
        .final_values = (const void *[FIELDS]){now.led_to.pixels, now.led_to.state},
        .rewards = now.rewards,
        .priorities = now.priorities,
        .terminated = now.terminated,
        .truncated = now.truncated};
    assert_ok(pxr_vector_writer_open(rings[0], ENVS, PXR_AUTORESET_SAME_STEP, &vector, &error));
    assert_ok(pxr_vector_writer_set_threads(vector, threads, &error));
    assert_ok(pxr_vector_writer_reset(vector, step.values, NULL, 0, &error));
    for (uint32_t env = 0; env < ENVS; env++)
        assert_ok(pxr_writer_open(rings[1], &singles[env], &error));
    for (uint32_t env = 0; env < ENVS; env++)
        write_singly(singles[env], env, NULL);
    for (uint32_t i = 0; i < STEPS; i++) {
        int64_t together[ENVS];
        int64_t alone[ENVS];
        play(i);
        assert_ok(pxr_vector_writer_step(vector, &step, 0, together, &error));
        for (uint32_t env = 0; env < ENVS; env++)
            write_singly(singles[env], env, &alone[env]);
        assert_memory_equal(together, alone, sizeof alone);
    }
    /* From the table of blocks on: their entries, the index, the columns and the blocks. */
    const region_layout *layout = &rings[0]->layout;
    assert_true(memcmp(rings[0]->base + layout->table_offset, rings[1]->base + layout->table_offset,
                       layout->total_bytes - layout->table_offset) == 0);
    assert_true(stats_of(rings[0]).steps < ENVS * STEPS); /* so blocks were reused */
    pxr_vector_writer_close(vector);
    for (uint32_t env = 0; env < ENVS; env++)
        pxr_writer_close(singles[env]);
    pxr_ring_close(rings[0]);
    pxr_ring_close(rings[1]);
}

TEST(a_vector_stores_the_bytes_that_single_writers_would)
{
    compare_with_single_writers(PXR_CODEC_DELTA, 1);
}

TEST(threads_store_the_same_bytes)
{
    compare_with_single_writers(PXR_CODEC_AUTO, 3);
    compare_with_single_writers(PXR_CODEC_ZSTD, 2);
}

TEST(a_queue_with_room_for_part_of_a_vector_gets_each_step_once)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.mode = PXR_QUEUE, .capacity = 2});
    team writers = team_open(ring);
    viewer consumer;
    int64_t index[TEAM_SIZE];
    int64_t delivered = 0;
    assert_ok(viewer_open(&consumer, ring, read_options(PXR_READ_ROLLOUTS, 1, 1), &error));
    while (writers.steps < 50) {
        int status = team_step(&writers, 0, index, &error);
        assert_true(status == 0 || status == -ETIMEDOUT);
        for (uint32_t i = 0; !status && i < TEAM_SIZE; i++)
            assert_int_equal(index[i], (writers.steps - 1) * TEAM_SIZE + i);
        while (viewer_next(&consumer, 0, &error) == 0)
            assert_int_equal(consumer.index[0], delivered++);
        assert_int_equal(error.code, -ETIMEDOUT);
    }
    assert_int_equal(delivered, 50 * TEAM_SIZE);
    viewer_close(&consumer);
    pxr_vector_writer_close(writers.writer);
    pxr_ring_close(ring);
}

TEST(a_count_of_threads_out_of_range_is_refused)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 100});
    team writers = team_open(ring);
    assert_status(pxr_vector_writer_set_threads(writers.writer, 0, &error), -EINVAL);
    assert_status(pxr_vector_writer_set_threads(writers.writer, PXR_MAX_THREADS + 1, &error),
                  -EINVAL);
    assert_says("Use 1 to 64");
    pxr_vector_writer_close(writers.writer);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vector_stores_the_bytes_that_single_writers_would),
        cmocka_unit_test(threads_store_the_same_bytes),
        cmocka_unit_test(a_queue_with_room_for_part_of_a_vector_gets_each_step_once),
        cmocka_unit_test(a_count_of_threads_out_of_range_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
