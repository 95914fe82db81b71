/* Rare meetings of two features, each forced to happen. */
#include "lib/codec/codec.h"
#include "lib/codec/zstd.h"
#include "shm/format/rows.h"
#include "shm/log/protocol.h"
#include "tests/core/testing.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void die_at_second_release(protocol_step step)
{
    static int releases;
    if (step == RELEASE_1_MARKED && ++releases == 2)
        raise(SIGKILL);
}

TEST(a_clear_that_dies_halfway_is_finished_by_the_consumer)
{
    pxr_ring *ring =
        script_ring((pxr_ring_options){.mode = PXR_QUEUE, .memory = 256 << 10, .streams = 32});
    player writer = player_open(ring);
    viewer reader;
    assert_ok(viewer_open(&reader, ring, read_options(PXR_READ_ROLLOUTS, 1, 8), &error));
    player_run(&writer, 200);
    assert_ok(viewer_next(&reader, 0, &error));
    pid_t child = fork_child();
    if (child == 0) {
        protocol_observer = die_at_second_release;
        pxr_ring_clear(ring);
        _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status));
    player_run(&writer, 8);
    assert_ok(viewer_next(&reader, 0, &error));
    assert_int_equal(reader.index[0], 200);
    assert_int_equal(pxr_ring_length(ring), 8);
    viewer_close(&reader);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

static viewer *overtaking;

static void release_more_steps(protocol_step step)
{
    if (step != GATHER_1_FOUND)
        return;
    for (int i = 0; i < 5; i++)
        assert_ok(viewer_next(overtaking, 0, &error));
    assert_ok(pxr_loader_release(overtaking->loader, &error));
}

TEST(a_gather_that_a_release_overtakes_is_refused)
{
    pxr_ring *ring =
        script_ring((pxr_ring_options){.mode = PXR_QUEUE, .memory = 256 << 10, .streams = 32});
    player writer = player_open(ring);
    viewer consumer, gatherer;
    pxr_read_options options = read_options(PXR_READ_GATHER, 1, 1);
    options.n_step = 3;
    assert_ok(viewer_open(&consumer, ring, read_options(PXR_READ_ROLLOUTS, 1, 1), &error));
    assert_ok(viewer_open(&gatherer, ring, options, &error));
    player_run(&writer, 200);
    overtaking = &consumer;
    for (int64_t index = 0; index < 200; index += 5) {
        assert_ok(viewer_gather(&gatherer, &index, 1, &error));
        protocol_observer = release_more_steps;
        assert_status(viewer_gather(&gatherer, &index, 1, &error), -ERANGE);
        protocol_observer = NULL;
    }
    viewer_close(&consumer);
    viewer_close(&gatherer);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

typedef struct relay {
    pxr_ring *source, *target;
    pxr_exporter *exporter;
    pxr_importer *importer;
} relay;

static relay relay_open(pxr_ring_options target)
{
    relay self = {.source = script_ring(
                      (pxr_ring_options){.mode = PXR_QUEUE, .capacity = 1000, .streams = 256}),
                  .target = script_ring(target)};
    assert_ok(pxr_exporter_open(self.source, &self.exporter, &error));
    assert_ok(pxr_importer_open(self.target, &self.importer, &error));
    return self;
}

static uint64_t relay_packet(relay *self)
{
    const void *packet;
    size_t bytes;
    uint64_t steps;
    assert_ok(pxr_exporter_next(self->exporter, 1, 0, &packet, &bytes, &error));
    assert_ok(pxr_importer_write(self->importer, packet, bytes, 0, &steps, &error));
    return steps;
}

static void relay_close(relay *self)
{
    pxr_exporter_close(self->exporter);
    pxr_importer_close(self->importer);
    pxr_ring_close(self->source);
    pxr_ring_close(self->target);
}

TEST(a_packet_may_hold_more_ended_streams_than_the_target_has_seats)
{
    relay path = relay_open((pxr_ring_options){.memory = 128 << 10});
    assert_true(stats_of(path.target).writers_max < 100);
    for (int i = 0; i < 100; i++) {
        player writer = player_open(path.source);
        player_run(&writer, 2);
        pxr_writer_close(writer.writer);
    }
    assert_int_equal(relay_packet(&path), 200);
    relay_close(&path);
}

TEST(flushes_cross_to_the_target_wherever_blocks_end)
{
    relay path = relay_open((pxr_ring_options){.mode = PXR_QUEUE, .capacity = 100});
    player writer = player_open(path.source);
    viewer reader;
    assert_ok(viewer_open(&reader, path.target, read_options(PXR_READ_ROLLOUTS, 1, 8), &error));
    for (uint32_t round = 0; round < 300; round++) {
        uint32_t steps = 1 + round % 5;
        player_run(&writer, steps);
        assert_int_equal(relay_packet(&path), steps);
        assert_status(viewer_next(&reader, 0, &error), -ETIMEDOUT);
        assert_ok(pxr_writer_flush(writer.writer, &error));
        assert_int_equal(relay_packet(&path), 0);
        assert_ok(viewer_next(&reader, 0, &error));
        assert_int_equal(reader.batch.steps, steps);
    }
    viewer_close(&reader);
    pxr_writer_close(writer.writer);
    relay_close(&path);
}

TEST(priorities_cross_to_the_target)
{
    relay path = relay_open((pxr_ring_options){.capacity = 100});
    player writer = player_open(path.source);
    const uint8_t obs[SCRIPT_OBS_BYTES] = {0};
    pxr_step step = {.size = sizeof step,
                     .values = (const void *[]){obs, obs},
                     .has_priority = 1,
                     .priority = 7};
    float priorities[3];
    player_run(&writer, 1);
    assert_ok(pxr_writer_step(writer.writer, &step, 0, NULL, &error));
    player_run(&writer, 1);
    assert_int_equal(relay_packet(&path), 3);
    assert_ok(pxr_ring_get_priorities(path.target, (int64_t[]){0, 1, 2}, priorities, 3, &error));
    assert_true(priorities[0] == 1 && priorities[1] == 7 && priorities[2] == 7);
    pxr_writer_close(writer.writer);
    relay_close(&path);
}

TEST(the_one_whole_run_among_many_steps_is_found)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 20000});
    player short_episodes = player_open(ring); /* of 7 steps */
    player long_episode = player_open(ring);   /* of 8 */
    player_run(&short_episodes, 9000);
    for (uint32_t prioritized = 0; prioritized < 2; prioritized++) {
        pxr_read_options options = read_options(PXR_READ_SEQUENCES, 4, 8);
        options.prioritized = prioritized;
        options.pad = false;
        viewer reader;
        assert_ok(viewer_open(&reader, ring, options, &error));
        if (!prioritized) {
            assert_status(viewer_next(&reader, 0, &error), -ETIMEDOUT);
            assert_says("a run of 8 steps in one episode");
            player_run(&long_episode, 8);
        }
        assert_ok(viewer_next(&reader, 0, &error));
        for (uint32_t i = 0; i < viewer_items(&reader); i++)
            assert_int_equal(reader.index[i], 9000 + i % 8);
        viewer_close(&reader);
    }
    pxr_writer_close(short_episodes.writer);
    pxr_writer_close(long_episode.writer);
    pxr_ring_close(ring);
}

TEST(a_half_stored_vector_step_cannot_be_skipped_by_a_masked_reset)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.mode = PXR_QUEUE, .capacity = 1});
    pxr_vector_writer *writer;
    static const uint8_t zeros[2 * SCRIPT_OBS_BYTES];
    const void *values[] = {zeros, zeros};
    pxr_vector_step step = {.size = sizeof step,
                            .values = values,
                            .rewards = (float[2]){0},
                            .terminated = zeros,
                            .truncated = zeros};
    assert_ok(pxr_vector_writer_open(ring, 2, PXR_AUTORESET_DISABLED, &writer, &error));
    assert_ok(pxr_vector_writer_reset(writer, values, NULL, 0, &error));
    assert_status(pxr_vector_writer_step(writer, &step, 0, NULL, &error), -ETIMEDOUT);
    assert_status(pxr_vector_writer_reset(writer, values, (uint8_t[]){1, 0}, 0, &error), -EINVAL);
    assert_says("environment 1");
    pxr_vector_writer_close(writer);
    pxr_ring_close(ring);
}

TEST(a_key_that_was_a_flash_is_replaced)
{
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 1000});
    pxr_writer *writer;
    uint8_t obs[SCRIPT_OBS_BYTES] = {0};
    const void *values[] = {obs, obs};
    pxr_step step = {.size = sizeof step, .values = values};
    assert_ok(pxr_writer_open(ring, &writer, &error));
    /* Every later frame differs from this first one in most of its words, but not in all. */
    memset(obs, 1, SCRIPT_SIDE * SCRIPT_SIDE * 3 / 4);
    assert_ok(pxr_writer_reset(writer, values, 0, &error));
    memset(obs, 0, sizeof obs);
    for (int i = 0; i < 1000; i++)
        assert_ok(pxr_writer_step(writer, &step, 0, NULL, &error));
    assert_in_range(stats_of(ring).bytes_used / 1000, 64, 100);
    pxr_writer_close(writer);
    pxr_ring_close(ring);
}

TEST(an_empty_compressed_delta_is_not_a_frame)
{
    uint8_t memory[128] = {0};
    const field of = {.spec.stack = 1, .frame_bytes = 8};
    const row_layout layout = {.bytes = sizeof(row_frames)};
    const block_view view = {memory, sizeof memory, &layout};
    frame_ref frame;
    for (uint32_t compressed = 0; compressed < 2; compressed++) {
        row_frames stored = {
            .newest = {.key.length = 8, .delta.length = compressed * TAG_ZSTD << TAG_SHIFT}};
        memcpy(memory + sizeof memory - sizeof stored, &stored, sizeof stored);
        assert_int_equal(view_frames(&view, 0, 0, &of, &frame), !compressed);
    }
}

TEST(every_zstd_level_has_workspace_for_every_piece_up_to_the_largest)
{
    static const uint8_t piece[300000];
    static uint8_t packed[sizeof piece];
    for (int level = -2; level <= CODEC_MAX_LEVEL; level++) {
        for (size_t largest = 72; largest <= sizeof piece; largest = largest * 8 - 8) {
            compressor *context = compressor_create(level, largest);
            for (size_t bytes = largest; bytes >= 64; bytes = bytes * 2 / 5)
                assert_true(compress_piece(context, packed, piece, bytes) > 0);
            free(context);
        }
    }
}

TEST(steps_fit_just_if_their_trial_says_so)
{
    int fitted = 0, refused = 0;
    for (uint32_t steps = 1; steps < 4000; steps += steps / 16 + 1) {
        pxr_ring *trial, *ring = script_ring((pxr_ring_options){.memory = 256 << 10, .streams = 4});
        assert_ok(pxr_ring_create_trial(ring, steps, &trial, &error));
        player tried = player_open(trial), writer = player_open(ring);
        player_run(&tried, steps);
        int status = pxr_ring_check_room(ring, steps, trial, &error);
        assert_true(status == 0 || pxr_ring_check_room(ring, steps, NULL, &error) == -ENOBUFS);
        pxr_writer_start_afresh(writer.writer, true);
        player_run(&writer, steps);
        assert_int_equal(status, pxr_ring_length(ring) == steps ? 0 : -ENOBUFS);
        ++*(status ? &refused : &fitted);
        pxr_writer_close(tried.writer);
        pxr_writer_close(writer.writer);
        pxr_ring_close(trial);
        pxr_ring_close(ring);
    }
    assert_true(fitted && refused);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clear_that_dies_halfway_is_finished_by_the_consumer),
        cmocka_unit_test(a_packet_may_hold_more_ended_streams_than_the_target_has_seats),
        cmocka_unit_test(flushes_cross_to_the_target_wherever_blocks_end),
        cmocka_unit_test(priorities_cross_to_the_target),
        cmocka_unit_test(the_one_whole_run_among_many_steps_is_found),
        cmocka_unit_test(a_half_stored_vector_step_cannot_be_skipped_by_a_masked_reset),
        cmocka_unit_test(a_gather_that_a_release_overtakes_is_refused),
        cmocka_unit_test(steps_fit_just_if_their_trial_says_so),
        cmocka_unit_test(a_key_that_was_a_flash_is_replaced),
        cmocka_unit_test(every_zstd_level_has_workspace_for_every_piece_up_to_the_largest),
        cmocka_unit_test(an_empty_compressed_delta_is_not_a_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
