#include "shm/log/protocol.h"
#include "shm/transfer/transfer.h"
#undef fail
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Raw steps that take several calls of pxr_transfer_advance(). */
#define LARGE_SIDE 128
#define LARGE_STEPS 400
#define FILE_NAME "replay.snapshot"

static pxr_ring *large_ring(void)
{
    pxr_ring *ring = NULL;
    expect_ok(sample_create(LARGE_SIDE, OPTIONS(.memory = 14 * MIB, .codec = PXR_CODEC_RAW), &ring,
                            &error));
    expect_ok(sample_fill(ring, 3, LARGE_STEPS, &error));
    return ring;
}

static void save_small_ring(const char *path, uint64_t steps)
{
    pxr_ring *ring = make_ring(OPTIONS(.capacity = 100, .memory = MIB), steps);
    expect_ok(pxr_ring_save(ring, path, &error));
    pxr_ring_close(ring);
}

/* Both rings give the same steps in the same order, and every value is right. */
static void expect_same_steps(pxr_ring *first, pxr_ring *second)
{
    uint64_t steps = pxr_ring_length(first);
    int64_t *actions = calloc(2 * steps + 1, sizeof *actions);
    assert_int_equal(pxr_ring_length(second), steps);
    assert_int_equal(stats_of(second).written, stats_of(first).written);
    assert_int_equal(sample_check_all(first, PXR_FEED_AUTO, actions, &error), steps);
    assert_int_equal(sample_check_all(second, PXR_FEED_AUTO, actions + steps, &error), steps);
    assert_memory_equal(actions, actions + steps, steps * sizeof *actions);
    free(actions);
}

static void expect_round_trip(pxr_ring *ring)
{
    expect_ok(pxr_ring_save(ring, "/dev/shm/" FILE_NAME, &error));
    pxr_ring *loaded = load_ring("/dev/shm/" FILE_NAME);
    pxr_ring_stats before = stats_of(ring);
    pxr_ring_stats after = stats_of(loaded);
    assert_int_equal(after.mode, before.mode);
    assert_int_equal(after.codec, before.codec);
    assert_int_equal(after.capacity, before.capacity);
    /* A ring with only a capacity may find more room than it had. */
    assert_in_range(after.bytes_limit, before.bytes_limit,
                    ring->config.reserved_at_once ? before.bytes_limit : PXR_MAX_MEMORY);
    assert_int_equal(after.episodes, before.episodes);
    assert_string_equal(pxr_schema_metadata(pxr_ring_schema(loaded)), SAMPLE_METADATA);
    expect_same_steps(ring, loaded);
    pxr_ring_close(loaded);
    pxr_ring_close(ring);
}

static void replay_rings_come_back_the_same(void)
{
    for (uint32_t codec = 0; codec <= PXR_CODEC_ZSTD; codec++) {
        expect_round_trip(make_ring(OPTIONS(.codec = codec, .memory = MIB), 0));
        expect_round_trip(make_ring(OPTIONS(.codec = codec, .memory = MIB), 100));
        expect_round_trip(make_ring(OPTIONS(.codec = codec, .memory = 64 * KIB), 2000));
        expect_round_trip(make_ring(OPTIONS(.codec = codec, .capacity = 333), 2000));
        expect_round_trip(make_ring(OPTIONS(.codec = codec, .capacity = 50, .path = "ring"), 90));
    }
}

static void queues_come_back_the_same(void)
{
    for (uint32_t codec = 0; codec <= PXR_CODEC_ZSTD; codec++) {
        pxr_ring_options *options = OPTIONS(.codec = codec, .mode = PXR_QUEUE, .capacity = 500);
        expect_round_trip(make_ring(options, 0));
        expect_round_trip(make_ring(options, 500));
    }
}

static void a_queue_keeps_only_what_was_not_released(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.mode = PXR_QUEUE, .capacity = 300), 300);
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    pxr_batch batch = PXR_BATCH_INIT;
    pxr_loader *loader;
    options.read = PXR_READ_ROLLOUTS;
    options.batch_size = 2;
    options.length = 61;
    expect_ok(pxr_loader_open(ring, &options, &loader, &error));
    expect_ok(pxr_loader_next(loader, 0, &batch, &error));
    pxr_loader_close(loader);
    assert_int_equal(pxr_ring_length(ring), 300 - 122);
    expect_ok(pxr_ring_save(ring, FILE_NAME, &error));
    expect_round_trip(ring);

    pxr_ring *loaded = load_ring(FILE_NAME);
    expect_error(sample_fill(loaded, 1, 123, &error), -ETIMEDOUT, "full with 300 steps");
    expect_steps_and_close(loaded, 300);
}

static void cleared_steps_stay_gone(void)
{
    for (uint32_t mode = PXR_REPLAY; mode <= PXR_QUEUE; mode++) {
        pxr_ring *ring = make_ring(OPTIONS(.mode = mode, .capacity = 100), 60);
        pxr_ring_clear(ring);
        expect_ok(sample_fill(ring, 1, 9, &error));
        assert_int_equal(pxr_ring_length(ring), 9);
        expect_round_trip(ring);
    }
}

static void priorities_and_tickets_survive(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.capacity = 100), 250);
    expect_ok(pxr_ring_update_priorities(ring, (int64_t[]){150, 249}, (float[]){0, 77}, 2, &error));
    expect_ok(pxr_ring_save(ring, FILE_NAME, &error));
    pxr_ring_close(ring);
    ring = load_ring(FILE_NAME);
    float priority;
    for (int64_t index = 150; index < 250; index++) {
        expect_ok(pxr_ring_get_priorities(ring, &index, &priority, 1, &error));
        assert_true(priority == (index == 150   ? 0
                                 : index == 249 ? 77
                                                : sample_priority(index / 3)));
    }
    expect_error(pxr_ring_get_priorities(ring, (int64_t[]){149}, &priority, 1, &error), -ERANGE,
                 "from 150 to below 250");

    sample_writer writer;
    expect_ok(sample_open(&writer, ring, &error));
    writer.prioritized = false;
    expect_ok(sample_step(&writer, &error));
    assert_int_equal(pxr_writer_stream(writer.writer), 3);
    expect_ok(pxr_ring_get_priorities(ring, (int64_t[]){250}, &priority, 1, &error));
    assert_true(priority == 77);
    sample_close(&writer);
    expect_ok(sample_fill(ring, 2, 3000, &error));
    expect_steps_and_close(ring, 100);
}

static void weight_versions_go_on_counting(void)
{
    const void *parts[] = {"weights"};
    size_t bytes = 8;
    uint64_t version = 0;
    pxr_ring *ring = make_ring(OPTIONS(.capacity = 10), 0);
    for (int i = 0; i < 4; i++)
        expect_ok(pxr_ring_publish(ring, parts, &bytes, 1, &version, &error));
    expect_ok(pxr_ring_save(ring, FILE_NAME, &error));
    pxr_ring_close(ring);
    ring = load_ring(FILE_NAME);
    expect_ok(pxr_ring_publish(ring, parts, &bytes, 1, &version, &error));
    assert_int_equal(version, 5);
    pxr_ring_close(ring);
}

static void a_load_takes_a_name_a_path_and_keep(void)
{
    pxr_ring *ring;
    pxr_ring *rival;
    save_small_ring(FILE_NAME, 20);
    expect_ok(pxr_ring_load(FILE_NAME, OPTIONS(.name = "back", .path = "ring", .keep = 1), &ring,
                            &error));
    expect_error(pxr_ring_load(FILE_NAME, OPTIONS(.name = "back"), &rival, &error), -EEXIST,
                 "\"back\" is taken");
    expect_error(pxr_ring_load(FILE_NAME, OPTIONS(.path = FILE_NAME), &rival, &error), -EEXIST,
                 "is taken");
    expect_error(pxr_ring_save(ring, "ring", &error), -EINVAL, "the ring itself");
    pxr_ring_close(ring);
    expect_steps_and_close(open_ring("back"), 20);
    expect_steps_and_close(load_ring(FILE_NAME), 20);
}

static void a_save_loses_only_the_oldest_steps_to_writers(void)
{
    pxr_ring *ring = large_ring();
    pxr_transfer *save;
    expect_ok(pxr_save_begin(ring, FILE_NAME, &save, &error));
    assert_int_equal(pxr_transfer_advance(save, NULL, NULL, &error), 1);
    expect_ok(sample_fill(ring, 2, 3 * LARGE_STEPS, &error));
    while (pxr_transfer_advance(save, NULL, NULL, &error) == 1) {
    }
    pxr_transfer_end(save);
    pxr_ring_close(ring);
    ring = load_ring(FILE_NAME);
    assert_int_equal(stats_of(ring).written, LARGE_STEPS);
    assert_in_range(pxr_ring_length(ring), 1, LARGE_STEPS - 1);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_save_that_writers_lapped_starts_again(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.capacity = 100, .memory = 64 * KIB), 100);
    pxr_transfer *save;
    expect_ok(pxr_save_begin(ring, FILE_NAME, &save, &error));
    expect_ok(sample_fill(ring, 2, 2000, &error));
    expect_ok(pxr_transfer_advance(save, NULL, NULL, &error));
    pxr_transfer_end(save);
    pxr_ring *loaded = load_ring(FILE_NAME);
    expect_same_steps(ring, loaded);
    pxr_ring_close(loaded);
    pxr_ring_close(ring);
}

static protocol_step stop_at;

static void pause_there(protocol_step step)
{
    if (step == stop_at)
        child_pause();
}

static void stop_while_writing(void)
{
    protocol_observer = pause_there;
    sample_fill(open_ring("busy"), 1, 1, NULL);
}

static void a_stopped_writer_costs_a_snapshot_only_its_own_step(void)
{
    stop_at = PUBLISH_2_TOOK_TICKET;
    child stopped = child_start(stop_while_writing);
    pxr_ring *ring = make_ring(OPTIONS(.name = "busy", .capacity = 100), 0);
    child_resume(&stopped);
    expect_ok(sample_fill(ring, 2, 100, &error));
    expect_round_trip(ring);
    child_kill(&stopped);
}

static void stop_while_clearing(void)
{
    protocol_observer = pause_there;
    pxr_ring_clear(open_ring("busy"));
}

static void a_queue_saved_in_mid_clear_loads_cleared(void)
{
    stop_at = RELEASE_1_MARKED;
    child stopped = child_start(stop_while_clearing);
    pxr_ring *ring = make_ring(OPTIONS(.name = "busy", .mode = PXR_QUEUE, .capacity = 900), 600);
    child_resume(&stopped);
    expect_ok(sample_fill(ring, 1, 9, &error));
    expect_ok(pxr_ring_save(ring, FILE_NAME, &error));
    expect_steps_and_close(load_ring(FILE_NAME), 9);
    child_kill(&stopped);
    pxr_ring_close(ring);
}

static void write_until_shut_down(void)
{
    sample_writer writer;
    expect_ok(sample_open(&writer, open_ring("busy"), &error));
    child_pause();
    int status;
    while ((status = sample_step(&writer, &error)) == 0 || status == -ETIMEDOUT)
        usleep(writer.time % 32 && !status ? 0 : 100);
    expect_error(status, -ESHUTDOWN, "shut down");
}

/* A writer that is stopped with a ticket in its hand leaves a hole, which is no fault. */
static void expect_no_wrong_step(pxr_ring *ring)
{
    uint64_t held = pxr_ring_length(ring);
    int64_t checked = sample_check_all(ring, PXR_FEED_AUTO, NULL, &error);
    if (checked != -ERANGE || stats_of(ring).mode == PXR_QUEUE)
        expect_error(checked, (int)held, NULL);
}

static void save_while_two_processes_write(uint32_t mode)
{
    child writers[] = {child_start(write_until_shut_down), child_start(write_until_shut_down)};
    pxr_ring *ring = make_ring(OPTIONS(.name = "busy", .mode = mode, .memory = 128 * KIB), 0);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        child_resume(&writers[i]);
        child_release(&writers[i]);
    }
    for (int saved = 0; saved < 20 || stats_of(ring).written < 3000;) {
        uint64_t before = stats_of(ring).written;
        expect_ok(pxr_ring_save(ring, "/dev/shm/" FILE_NAME, &error));
        pxr_ring *loaded = load_ring("/dev/shm/" FILE_NAME);
        assert_in_range(stats_of(loaded).written, before, stats_of(ring).written);
        saved += pxr_ring_length(loaded) > 0;
        expect_no_wrong_step(loaded);
        pxr_ring_close(loaded);
        if (mode == PXR_QUEUE && pxr_ring_length(ring) > 100)
            pxr_ring_clear(ring);
    }
    pxr_ring_shutdown(ring);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        child_finish(&writers[i]);
    pxr_ring_close(ring);
    pxr_reclaim();
}

static void snapshots_taken_while_writers_run_are_whole(void)
{
    save_while_two_processes_write(PXR_REPLAY);
    save_while_two_processes_write(PXR_QUEUE);
}

static void expect_steady_progress(pxr_transfer *transfer)
{
    uint64_t done = 0;
    uint64_t total = 0;
    int calls = 0;
    for (int status = 1; status == 1; calls++) {
        uint64_t before = done;
        status = pxr_transfer_advance(transfer, &done, &total, &error);
        assert_in_range(status, 0, 1);
        assert_in_range(done, before + 1, min_u64(total, before + 6 * MIB));
    }
    struct stat facts;
    assert_int_equal(stat(FILE_NAME, &facts), 0);
    assert_true(calls >= 3 && done == total && total == (uint64_t)facts.st_size);
}

static void transfers_move_in_pieces_and_appear_only_when_complete(void)
{
    pxr_ring *ring = large_ring();
    pxr_transfer *transfer;
    expect_ok(pxr_save_begin(ring, FILE_NAME, &transfer, &error));
    assert_int_equal(pxr_transfer_advance(transfer, NULL, NULL, &error), 1);
    assert_null(pxr_transfer_end(transfer));
    assert_int_equal(entries_in("."), 0);

    expect_ok(pxr_save_begin(ring, FILE_NAME, &transfer, &error));
    pxr_ring_close(ring);
    expect_steady_progress(transfer);
    assert_null(pxr_transfer_end(transfer));

    expect_ok(pxr_load_begin(FILE_NAME, OPTIONS(.name = "half", .keep = 1), &transfer, &error));
    assert_int_equal(pxr_transfer_advance(transfer, NULL, NULL, &error), 1);
    expect_error(pxr_ring_open("half", &ring, &error), -ENOENT, "no ring");
    assert_null(pxr_transfer_end(transfer));
    assert_int_equal(entries_in("/dev/shm"), 0);

    expect_ok(pxr_load_begin(FILE_NAME, NULL, &transfer, &error));
    expect_steady_progress(transfer);
    expect_steps_and_close(pxr_transfer_end(transfer), LARGE_STEPS);
}

static void expect_only_the_earlier_snapshot(const char *folder, const char *path)
{
    assert_int_equal(entries_in(folder), 1);
    expect_steps_and_close(load_ring(path), 20);
}

static void a_save_that_is_always_lapped_leaves_the_earlier_snapshot(void)
{
    save_small_ring(FILE_NAME, 20);
    pxr_ring *ring = make_ring(OPTIONS(.capacity = 20, .memory = 48 * KIB), 20);
    pxr_transfer *save;
    int status = pxr_save_begin(ring, FILE_NAME, &save, &error);
    while (!status && !save->complete) {
        expect_ok(sample_fill(ring, 1, 100, &error));
        status = save->step(save, &error);
    }
    expect_error(status, -ENOBUFS, "left as it was", "Pause them");
    pxr_transfer_end(save);
    pxr_ring_close(ring);
    expect_only_the_earlier_snapshot(".", FILE_NAME);
}

static void pause_in_mid_save(void)
{
    pxr_transfer *save;
    expect_ok(pxr_save_begin(large_ring(), FILE_NAME, &save, &error));
    assert_int_equal(pxr_transfer_advance(save, NULL, NULL, &error), 1);
    child_pause();
}

static void a_killed_save_leaves_the_earlier_snapshot(void)
{
    save_small_ring(FILE_NAME, 20);
    child saver = child_start(pause_in_mid_save);
    child_resume(&saver);
    child_kill(&saver);
    expect_only_the_earlier_snapshot(".", FILE_NAME);
}

static void a_save_onto_a_full_disk_leaves_the_earlier_snapshot(void)
{
    small_disk("disk", MIB);
    save_small_ring("disk/" FILE_NAME, 20);
    pxr_ring *ring = large_ring();
    expect_error(pxr_ring_save(ring, "disk/" FILE_NAME, &error), -ENOSPC, "left as it was",
                 "Free some space");
    pxr_ring_close(ring);
    expect_only_the_earlier_snapshot("disk", "disk/" FILE_NAME);
}

static long failing_call;

static void save_to_a_failing_disk(void)
{
    pxr_ring *ring = large_ring();
    refuse_call(failing_call, 0, EIO);
    expect_error(pxr_ring_save(ring, FILE_NAME, &error), -EIO, "left as it was");
}

static void a_late_write_error_leaves_the_earlier_snapshot(void)
{
    const long calls[] = {SYS_sync_file_range, SYS_fsync};
    save_small_ring(FILE_NAME, 20);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        failing_call = calls[i];
        in_child(save_to_a_failing_disk);
        expect_only_the_earlier_snapshot(".", FILE_NAME);
    }
}

/* As on the file systems that cloud buckets are mounted with. */
static void use_a_plain_file_system(void)
{
    refuse_call(SYS_openat, O_TMPFILE, EOPNOTSUPP);
    refuse_call(SYS_linkat, 0, EPERM);
    refuse_call(SYS_sync_file_range, 0, ENOSYS);
    pxr_ring *ring = large_ring();
    expect_ok(pxr_ring_save(ring, FILE_NAME, &error));
    pxr_ring_close(ring);
    save_small_ring(FILE_NAME, 20);
}

static void files_without_o_tmpfile_or_hard_links_work(void)
{
    in_child(use_a_plain_file_system);
    assert_int_equal(entries_in("/dev/shm"), 0);
    expect_only_the_earlier_snapshot(".", FILE_NAME);
}

static void make_old(const char *path)
{
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[2]){{1, 0}, {1, 0}}, 0), 0);
}

static void save_among_drafts(void)
{
    const char *const abandoned = ".pixring-0123456789abcdef";
    const char *const recent = ".pixring-fedcba9876543210";
    const char *const users = ".pixring-notes";
    pxr_transfer *slow;
    refuse_call(SYS_openat, O_TMPFILE, EOPNOTSUPP);
    pxr_ring *ring = large_ring();
    expect_ok(pxr_save_begin(ring, "slow", &slow, &error));
    assert_true(put_text(abandoned, "a") && put_text(recent, "b") && put_text(users, "c"));
    make_old(abandoned);
    make_old(users);
    make_old(slow->file.temporary);
    save_small_ring(FILE_NAME, 20);
    assert_true(!exists(abandoned) && exists(recent) && exists(users));
    assert_true(exists(slow->file.temporary));
    pxr_transfer_end(slow);
    pxr_ring_close(ring);
}

static void a_save_removes_only_the_drafts_that_killed_saves_left(void)
{
    in_child(save_among_drafts);
}

static void a_plain_load_refuses_settings_that_it_would_ignore(void)
{
    pxr_ring *ring;
    save_small_ring(FILE_NAME, 20);
    expect_error(pxr_ring_load(FILE_NAME, OPTIONS(.capacity = 7), &ring, &error), -EINVAL,
                 "pxr_load_as_begin");
}

static void damage_to_a_live_header_does_not_reach_the_snapshot(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.name = "live", .memory = MIB), 20);
    patch_file(ENTRY("live"), SCHEMA_OFFSET, "scribble", 8);
    expect_round_trip(ring);
}

static void snapshots_are_private_whatever_the_umask(void)
{
    const mode_t masks[] = {0, 0277};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        mode_t before = umask(masks[i]);
        save_small_ring(FILE_NAME, 1);
        umask(before);
        assert_int_equal(mode_of(FILE_NAME), 0600);
    }
}

static void bad_paths_are_refused_by_name(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 1);
    pxr_ring *loaded;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    expect_error(pxr_ring_save(ring, "none/file", &error), -ENOENT, "none/file", "Check the path");
    expect_error(pxr_ring_save(ring, "", &error), -ENOENT, "Check the path");
    expect_error(pxr_ring_save(ring, NULL, &error), -EINVAL, "as a snapshot");
    expect_error(pxr_ring_save(ring, ".", &error), -EISDIR, "folder");
    expect_error(pxr_ring_save(ring, "pipe", &error), -EISDIR, "Save to a file");
    expect_error(pxr_ring_load("none", NULL, &loaded, &error), -ENOENT, "none", "Check the path");
    expect_error(pxr_ring_load(".", NULL, &loaded, &error), -EBADMSG, "not a pixring snapshot");
    expect_error(pxr_ring_load("pipe", NULL, &loaded, &error), -EBADMSG, "not a pixring snapshot");
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(replay_rings_come_back_the_same),
        TEST(queues_come_back_the_same),
        TEST(a_queue_keeps_only_what_was_not_released),
        TEST(cleared_steps_stay_gone),
        TEST(priorities_and_tickets_survive),
        TEST(weight_versions_go_on_counting),
        TEST(a_load_takes_a_name_a_path_and_keep),
        TEST(a_save_loses_only_the_oldest_steps_to_writers),
        TEST(a_save_that_writers_lapped_starts_again),
        TEST(a_stopped_writer_costs_a_snapshot_only_its_own_step),
        TEST(a_queue_saved_in_mid_clear_loads_cleared),
        TEST(snapshots_taken_while_writers_run_are_whole),
        TEST(transfers_move_in_pieces_and_appear_only_when_complete),
        TEST(a_save_that_is_always_lapped_leaves_the_earlier_snapshot),
        TEST(a_killed_save_leaves_the_earlier_snapshot),
        TEST(a_save_onto_a_full_disk_leaves_the_earlier_snapshot),
        TEST(a_late_write_error_leaves_the_earlier_snapshot),
        TEST(files_without_o_tmpfile_or_hard_links_work),
        TEST(a_save_removes_only_the_drafts_that_killed_saves_left),
        TEST(a_plain_load_refuses_settings_that_it_would_ignore),
        TEST(damage_to_a_live_header_does_not_reach_the_snapshot),
        TEST(snapshots_are_private_whatever_the_umask),
        TEST(bad_paths_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
