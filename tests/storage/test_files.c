/* Rings on disk. */
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

static void keep_file(const char *path)
{
    pxr_ring_close(make_ring(OPTIONS(.name = "kept", .path = path, .memory = MIB, .keep = 1), 50));
}

static void every_codec_and_feed_reads_a_file_that_has_wrapped(void)
{
    for (uint32_t codec = 0; codec <= PXR_CODEC_ZSTD; codec++) {
        pxr_ring *ring =
            make_ring(OPTIONS(.path = "ring", .memory = 256 * KIB, .codec = codec), 6000);
        assert_int_equal(stats_of(ring).backing, PXR_BACKING_FILE);
        assert_in_range(pxr_ring_length(ring), 100, 5999);
        for (uint32_t feed = PXR_FEED_URING; feed <= PXR_FEED_PREAD; feed++)
            assert_int_equal(sample_check_all(ring, feed, NULL, &error), pxr_ring_length(ring));
        pxr_ring_close(ring);
    }
}

static void a_file_is_private_reserved_and_goes_with_its_last_user(void)
{
    struct stat facts;
    mode_t before = umask(0);
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .memory = MIB), 0);
    umask(before);
    assert_int_equal(mode_of("ring"), 0600);
    assert_int_equal(stat(pxr_ring_path(ring), &facts), 0);
    assert_in_range(facts.st_size, MIB * 3 / 4, MIB);
    assert_true(facts.st_blocks * 512 >= facts.st_size && pxr_ring_path(ring)[0] == '/');
    pxr_ring_close(ring);
    assert_int_equal(entries_in(".") + entries_in("/dev/shm"), 0);
}

static void a_kept_file_reopens_by_name_or_path_and_goes_on(void)
{
    keep_file("ring");
    assert_int_equal(pxr_reclaim(), 0);
    pxr_ring *ring = open_ring("kept");
    expect_ok(sample_fill(ring, 2, 25, &error));
    pxr_ring_close(ring);
    ring = open_file("ring");
    assert_string_equal(pxr_ring_name(ring), "kept");
    expect_steps_and_close(ring, 75);
    expect_error(sample_create(SIDE, OPTIONS(.path = "ring", .memory = MIB), &ring, &error),
                 -EEXIST, "is taken", "Open that ring");
    expect_ok(pxr_ring_remove("kept", 0, &error));
    assert_int_equal(entries_in(".") + entries_in("/dev/shm"), 0);
}

static void a_copy_is_a_ring_of_its_own(void)
{
    keep_file("ring");
    copy_file("ring", "copy");
    pxr_ring *copy = open_file("copy");
    assert_string_not_equal(pxr_ring_name(copy), "kept");
    expect_ok(sample_fill(copy, 1, 10, &error));
    expect_steps_and_close(open_ring(pxr_ring_name(copy)), 60);
    pxr_ring_close(copy);
    assert_int_equal(entries_in("/dev/shm"), 1);
    expect_steps_and_close(open_ring("kept"), 50);
    expect_steps_and_close(open_file("copy"), 60);
}

static void a_moved_file_keeps_its_name(void)
{
    keep_file("ring");
    assert_int_equal(rename("ring", "moved"), 0);
    pxr_ring_close(open_file("moved"));
    expect_steps_and_close(open_ring("kept"), 50);
}

static void expect_holes_refused(const char *original)
{
    pxr_ring *ring;
    copy_file(original, "disk/sparse");
    int fd = open("disk/sparse", O_WRONLY | O_CLOEXEC);
    assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 768 * KIB, MIB), 0);
    close(fd);
    fill_disk("disk/filler");
    expect_error(pxr_ring_open_path("disk/sparse", &ring, &error), -ENOSPC, "cannot reserve");
    assert_int_equal(unlink("disk/filler"), 0);
    ring = open_file("disk/sparse");
    fill_disk("disk/filler");
    expect_ok(sample_fill(ring, 1, 20000, &error));
    pxr_ring_close(ring);
    assert_int_equal(unlink("disk/filler") | unlink("disk/sparse"), 0);
}

static void a_sparse_copy_on_a_full_disk_is_an_error_not_a_signal(void)
{
    small_disk("disk", 2 * MIB);
    keep_file("ring");
    expect_holes_refused("ring");
    pxr_ring *in_use = open_file("ring");
    expect_holes_refused("ring");
    pxr_ring_close(in_use);
    pxr_ring_close(make_ring(OPTIONS(.name = "shared", .memory = MIB, .keep = 1), 5));
    expect_holes_refused(ENTRY("shared"));
}

static void a_file_that_does_not_fit_is_refused_with_both_sizes(void)
{
    pxr_ring *ring;
    small_disk("disk", 2 * MIB);
    expect_error(
        sample_create(SIDE, OPTIONS(.path = "disk/ring", .memory = 16 * MIB), &ring, &error),
        -ENOSPC, "cannot reserve 16 MiB", "2.0 MiB free", "Lower memory=");
    expect_error(sample_create(SIDE, OPTIONS(.path = "none/ring", .memory = MIB), &ring, &error),
                 -ENOENT, "none/ring", "Check the path");
    assert_int_equal(entries_in("disk") + entries_in("/dev/shm"), 0);
}

static void a_growing_file_stops_at_a_full_disk(void)
{
    small_disk("disk", 8 * MIB);
    pxr_ring *ring =
        make_ring(OPTIONS(.path = "disk/ring", .capacity = 10000, .codec = PXR_CODEC_RAW), 1000);
    fill_disk("disk/filler");
    expect_ok(sample_fill(ring, 1, 9000, &error));
    assert_non_null(strstr(pxr_ring_take_notice(ring), "rather than capacity=10000"));
    assert_in_range(pxr_ring_length(ring), 500, 5000);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

/* What a ring can see of a reboot: an empty /dev/shm, and another boot id. */
static void pretend_to_reboot(void)
{
    assert_true(sandbox_enter() && sandbox_mount("/dev/shm", SHM_BYTES));
    assert_true(put_text("/dev/shm/boot", "00000000-1111-2222-3333-444444444444\n"));
    if (mount("/dev/shm/boot", "/proc/sys/kernel/random/boot_id", NULL, MS_BIND, NULL) != 0)
        skip_because("the boot id cannot be replaced here");
}

static void find_the_file_whole_after_a_reboot(void)
{
    pretend_to_reboot();
    pxr_ring_close(open_file("ring"));
    expect_steps_and_close(open_ring("kept"), 51);
}

static void find_the_file_corrupt_after_a_reboot(void)
{
    pxr_ring *ring;
    pretend_to_reboot();
    for (int attempt = 0; attempt < 2; attempt++) {
        expect_error(pxr_ring_open_path("ring", &ring, &error), -EBADMSG, "machine went down");
        expect_error(sample_create(SIDE, OPTIONS(.path = "ring", .memory = MIB), &ring, &error),
                     -EEXIST, "is taken");
    }
}

static void write_a_step_and_pause(void)
{
    sample_writer writer;
    expect_ok(sample_open(&writer, open_file("ring"), &error));
    expect_ok(sample_step(&writer, &error));
    child_pause();
    exit(0);
}

static void a_file_closed_by_exit_survives_a_reboot(void)
{
    keep_file("ring");
    child user = child_start(write_a_step_and_pause);
    child_resume(&user);
    child_finish(&user);
    in_child(find_the_file_whole_after_a_reboot);
}

static void a_file_left_open_is_corrupt_after_a_reboot_and_only_then(void)
{
    keep_file("ring");
    child user = child_start(write_a_step_and_pause);
    child_resume(&user);
    child_kill(&user);
    in_child(find_the_file_corrupt_after_a_reboot);
    expect_steps_and_close(open_file("ring"), 51);
    in_child(find_the_file_whole_after_a_reboot);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_codec_and_feed_reads_a_file_that_has_wrapped),
        TEST(a_file_is_private_reserved_and_goes_with_its_last_user),
        TEST(a_kept_file_reopens_by_name_or_path_and_goes_on),
        TEST(a_copy_is_a_ring_of_its_own),
        TEST(a_moved_file_keeps_its_name),
        TEST(a_sparse_copy_on_a_full_disk_is_an_error_not_a_signal),
        TEST(a_file_that_does_not_fit_is_refused_with_both_sizes),
        TEST(a_growing_file_stops_at_a_full_disk),
        TEST(a_file_closed_by_exit_survives_a_reboot),
        TEST(a_file_left_open_is_corrupt_after_a_reboot_and_only_then),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
