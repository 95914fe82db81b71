/* Processes that start with descriptors closed, or run out of them. */
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <sys/resource.h>

static bool standard_descriptors_are_closed(void)
{
    return fcntl(0, F_GETFD) < 0 && fcntl(1, F_GETFD) < 0 && fcntl(2, F_GETFD) < 0;
}

/* With a writer, a loader, weights and a save open, and then a load. */
static void use_everything(pxr_ring *ring)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.batch_size = 1;
    options.feed = PXR_FEED_URING;
    pxr_loader *loader;
    pxr_transfer *transfer;
    sample_writer writer;
    expect_ok(sample_open(&writer, ring, &error));
    expect_ok(pxr_loader_open(ring, &options, &loader, &error));
    expect_ok(pxr_ring_publish(ring, (const void *[]){"abc"}, (size_t[]){3}, 1, NULL, &error));
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    expect_ok(pxr_save_begin(ring, "another", &transfer, &error));
    assert_true(standard_descriptors_are_closed());
    pxr_transfer_end(transfer);
    expect_ok(pxr_load_begin("snapshot", NULL, &transfer, &error));
    assert_true(standard_descriptors_are_closed());
    assert_int_equal(write(STDERR_FILENO, "banner", 6), -1);
    pxr_transfer_end(transfer);
    pxr_loader_close(loader);
    sample_close(&writer);
    expect_steps_and_close(ring, 20);
}

static void use_every_backing_with_nothing_open(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    use_everything(make_ring(OPTIONS(.name = "shared", .memory = MIB, .keep = 1), 20));
    use_everything(open_ring("shared"));
    use_everything(make_ring(OPTIONS(.path = "ring", .memory = MIB, .keep = 1), 20));
    use_everything(open_file("ring"));
    fill_disk("/dev/shm/filler");
    pxr_ring *memfd = make_ring(OPTIONS(.memory = MIB), 20);
    assert_int_equal(stats_of(memfd).backing, PXR_BACKING_MEMFD);
    use_everything(memfd);
}

static void no_descriptor_of_ours_is_0_1_or_2(void)
{
    in_child(use_every_backing_with_nothing_open);
}

static void allow_descriptors(int count)
{
    struct rlimit limit;
    int first_free = open("/", O_PATH | O_CLOEXEC);
    close(first_free);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = (rlim_t)first_free + (rlim_t)count;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void open_with_ever_more_descriptors(void)
{
    pxr_ring *ring;
    child_pause();
    for (int count = 0;; count++) {
        allow_descriptors(count);
        int status = pxr_ring_open_path("ring", &ring, &error);
        if (status == 0)
            break;
        expect_error(status, -EMFILE, "ulimit -n");
        allow_descriptors(100);
    }
}

static void running_out_of_descriptors_is_not_taken_for_a_reboot(void)
{
    child starved = child_start(open_with_ever_more_descriptors);
    child_resume(&starved);
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .memory = MIB, .keep = 1), 20);
    child_finish(&starved);
    pxr_ring_close(ring);
    expect_steps_and_close(open_file("ring"), 20);
}

static void publish_with_no_descriptor_left(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 0);
    while (open("/", O_PATH | O_CLOEXEC) < 64) {
    }
    allow_descriptors(0);
    expect_error(pxr_ring_publish(ring, (const void *[]){"abc"}, (size_t[]){3}, 1, NULL, &error),
                 -EMFILE, "ulimit -n");
}

static void running_out_of_descriptors_is_not_taken_for_a_stuck_publisher(void)
{
    in_child(publish_with_no_descriptor_left);
}

static void read_with_descriptors_for_one_queue(void)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.batch_size = 256;
    options.feed = PXR_FEED_URING;
    options.threads = 4;
    pxr_loader *loader;
    pxr_loader_stats stats = {.size = sizeof stats};
    if (pxr_probe_uring(NULL))
        skip_because("io_uring is refused here");
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 500);
    while (open("/", O_PATH | O_CLOEXEC) < 64) {
    }
    allow_descriptors(2);
    expect_ok(pxr_loader_open(ring, &options, &loader, &error));
    expect_ok(pxr_loader_next(loader, 1, NULL, &error));
    pxr_loader_get_stats(loader, &stats);
    assert_int_equal(stats.feed, PXR_FEED_URING);
    assert_non_null(strstr(stats.warning, "on some threads"));
}

static void threads_that_get_no_queue_leave_the_others_theirs(void)
{
    in_child(read_with_descriptors_for_one_queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_descriptor_of_ours_is_0_1_or_2),
        TEST(running_out_of_descriptors_is_not_taken_for_a_reboot),
        TEST(threads_that_get_no_queue_leave_the_others_theirs),
        TEST(running_out_of_descriptors_is_not_taken_for_a_stuck_publisher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
