/* A small /dev/shm, no io_uring, little locked memory and no root. */
#include "lib/files.h"
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static void a_named_ring_that_does_not_fit_is_refused_with_both_sizes(void)
{
    pxr_ring *ring;
    assert_int_equal(probe_memory().shm_total, SHM_BYTES);
    expect_error(sample_create(SIDE, OPTIONS(.name = "pong", .memory = 128 * MIB), &ring, &error),
                 -ENOSPC, "cannot reserve 128 MiB", "\"pong\"", "64 MiB free", "--shm-size",
                 "path=");
    expect_error(sample_create(SIDE, OPTIONS(.keep = 1, .memory = 128 * MIB), &ring, &error),
                 -ENOSPC, "64 MiB free", "keep=");
    assert_int_equal(entries_in("/dev/shm"), 0);
    assert_int_equal(probe_memory().shm_free, SHM_BYTES);
}

static void open_the_only_ring(void)
{
    pxr_ring_entry entry = {.size = sizeof entry};
    expect_ok(pxr_ring_list(NULL, &entry, &error));
    assert_true(entry.backing == PXR_BACKING_MEMFD && entry.in_use && entry.status == 0);
    pxr_ring *ring = open_ring(entry.name);
    expect_steps(ring, entry.steps);
    expect_ok(sample_fill(ring, 1, 10, &error));
    child_pause();
    pxr_ring_close(ring);
}

static void an_unnamed_ring_becomes_a_memfd_that_others_open_by_name(void)
{
    child second = child_start(open_the_only_ring);
    child third = child_start(open_the_only_ring);
    pxr_ring *ring = make_ring(OPTIONS(.memory = 80 * MIB), 30);
    assert_int_equal(stats_of(ring).backing, PXR_BACKING_MEMFD);
    assert_non_null(strstr(pxr_ring_take_notice(ring), "64 MiB free, so it is a memfd"));
    assert_null(pxr_ring_take_notice(ring));
    child_resume(&second);
    expect_steps_and_close(ring, 40);
    /* Its creator has left. */
    assert_int_equal(pxr_reclaim(), 0);
    child_resume(&third);
    child_finish(&second);
    child_finish(&third);
    assert_int_equal(entries_in("/dev/shm"), 0);
}

static void the_notice_of_a_memfd_gives_what_its_steps_may_need(void)
{
    pxr_ring *ring;
    expect_ok(sample_create(1024, OPTIONS(.capacity = 24, .codec = PXR_CODEC_RAW), &ring, &error));
    const char *notice = pxr_ring_take_notice(ring);
    assert_non_null(strstr(notice, " MiB, with "));
    double said = strtod(strstr(notice, "may need ") + strlen("may need "), NULL) * MIB;
    expect_ok(sample_fill(ring, 1, 60, &error));
    double taken = (double)stats_of(ring).bytes_reserved;
    assert_true(said > taken / 2 && said < taken * 2);
    pxr_ring_close(ring);
}

static void a_snapshot_loads_into_a_memfd_when_it_must(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 30);
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    pxr_ring_close(ring);
    fill_disk("/dev/shm/filler");
    expect_error(pxr_ring_load("snapshot", OPTIONS(.name = "named"), &ring, &error), -ENOSPC,
                 "0 B free");
    ring = load_ring("snapshot");
    assert_int_equal(stats_of(ring).backing, PXR_BACKING_MEMFD);
    expect_steps_and_close(ring, 30);
}

static void look_from_another_container(void)
{
    pxr_ring *ring;
    expect_error(pxr_ring_open("hidden", &ring, &error), -EXDEV, "another pid namespace");
    expect_error(pxr_ring_remove("hidden", 0, &error), -EBUSY, "by force");
    assert_int_equal(pxr_reclaim(), 0);
}

static void enter_another_container(void)
{
    if (unshare(CLONE_NEWPID) != 0)
        skip_because("pid namespaces are not allowed");
    in_child(look_from_another_container);
}

static void a_memfd_is_safe_from_a_container_that_shares_dev_shm(void)
{
    child other = child_start(enter_another_container);
    fill_disk("/dev/shm/filler");
    pxr_ring *ring = make_ring(OPTIONS(.name = "hidden", .memfd_ok = 1, .memory = MIB), 5);
    child_finish(&other);
    expect_steps_and_close(open_ring("hidden"), 5);
    pxr_ring_close(ring);
}

static void a_growing_ring_stops_where_dev_shm_is_full(void)
{
    pxr_ring *ring =
        make_ring(OPTIONS(.name = "grows", .capacity = 30000, .codec = PXR_CODEC_RAW), 3000);
    fill_disk("/dev/shm/filler");
    expect_ok(sample_fill(ring, 3, 20000, &error));
    assert_non_null(strstr(pxr_ring_take_notice(ring), "rather than capacity=30000"));
    assert_true(stats_of(ring).memory_limited);
    expect_steps(ring, pxr_ring_length(ring));

    size_t bytes = 8;
    expect_error(pxr_ring_publish(ring, (const void *[]){"weights"}, &bytes, 1, NULL, &error),
                 -ENOSPC, "weights");
    pxr_ring_close(ring);
}

static void a_growing_ring_leaves_room_in_dev_shm_for_others(void)
{
    pxr_ring *ring;
    expect_ok(sample_create(256, OPTIONS(.name = "big", .capacity = 5000, .codec = PXR_CODEC_RAW),
                            &ring, &error));
    expect_ok(sample_fill(ring, 1, 700, &error));
    assert_non_null(strstr(pxr_ring_take_notice(ring), "rather than capacity=5000"));
    assert_in_range(probe_memory().shm_free, 8 * MIB, 16 * MIB);
    pxr_ring_close(ring);
}

static void a_first_writer_in_a_full_dev_shm_gets_an_error(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.name = "empty", .capacity = 1000), 0);
    fill_disk("/dev/shm/filler");
    expect_error(sample_fill(ring, 1, 1, &error), -ENOSPC, "is full", "memory=");
    assert_int_equal(unlink("/dev/shm/filler"), 0);
    expect_ok(sample_fill(ring, 1, 10, &error));
    expect_steps_and_close(ring, 10);
}

static pxr_loader *open_uring_loader(pxr_ring *ring, uint32_t threads)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    pxr_loader *loader;
    options.batch_size = 256;
    options.feed = PXR_FEED_URING;
    options.parts = SAMPLE_PARTS;
    options.threads = threads;
    expect_ok(pxr_loader_open(ring, &options, &loader, &error));
    return loader;
}

/* Every step still reads right, through `feed`, and a fallback is reported with `remedy`. */
static void expect_feed(const char *path, uint32_t feed, const char *remedy)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = 2 * MIB, .path = path), 300);
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader *loader = open_uring_loader(ring, 1);
    pxr_loader_get_stats(loader, &stats);
    assert_int_equal(stats.feed, feed);
    assert_true(*remedy ? strstr(stats.fallback, remedy) != NULL : !*stats.fallback);
    pxr_loader_close(loader);
    assert_int_equal(sample_check_all(ring, PXR_FEED_URING, NULL, &error), 300);
    pxr_ring_close(ring);
}

static void need_uring(void)
{
    if (pxr_probe_uring(&error))
        skip_because(error.message);
}

static struct refusal {
    long call;
    int number;
    const char *remedy;
} refusal;

static void read_without_uring(void)
{
    refuse_call(refusal.call, 0, refusal.number);
    expect_error(pxr_probe_uring(&error), -refusal.number, refusal.remedy);
    expect_feed(NULL, PXR_FEED_MAP, refusal.remedy);
    expect_feed("ring", PXR_FEED_PREAD, refusal.remedy);
}

static void io_uring_refused_by_seccomp_falls_back_and_says_why(void)
{
    const struct refusal refusals[] = {{SYS_io_uring_setup, EPERM, "seccomp"},
                                       {SYS_io_uring_setup, ENOSYS, "gVisor"},
                                       {SYS_io_uring_enter, EPERM, "seccomp"}};
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        refusal = refusals[i];
        if (refusal.call == SYS_io_uring_enter)
            need_uring();
        in_child(read_without_uring);
    }
}

/* This process's io_uring queues that have completed at least this many reads. */
static int queues_with(unsigned long reads)
{
    int count = 0;
    for (int fd = 0; fd < 64; fd++) {
        char path[64];
        char text[4096] = "";
        snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
        const char *tail = file_read_text(path, text, sizeof text) ? strstr(text, "CqTail:") : NULL;
        count += tail && strtoul(tail + strlen("CqTail:"), NULL, 10) >= reads;
    }
    return count;
}

static void io_uring_reads_are_shared_among_the_threads(void)
{
    need_uring();
    const char *const paths[] = {NULL, "ring"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        pxr_ring *ring = make_ring(OPTIONS(.memory = 2 * MIB, .path = paths[i]), 1000);
        pxr_loader *loader = open_uring_loader(ring, 3);
        pxr_batch batch = PXR_BATCH_INIT;
        if (queues_with(0) == 0)
            skip_because("this kernel does not show what an io_uring has completed");
        assert_int_equal(queues_with(0), 3);
        /* Opening a queue makes one read. Which thread takes a share is up to the scheduler. */
        while (queues_with(2) < 2) {
            expect_ok(pxr_loader_next(loader, 10, &batch, &error));
            assert_int_equal(sample_check_batch(ring, loader, &batch, NULL, &error), 256);
        }
        pxr_loader_close(loader);
        assert_int_equal(queues_with(0), 0);
        pxr_ring_close(ring);
    }
}

static void read_until_uring_fails(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = 2 * MIB, .path = "ring"), 1000);
    pxr_loader *loader = open_uring_loader(ring, 1);
    refuse_call(SYS_io_uring_enter, 0, ENOMEM);
    for (int i = 0; i < 2; i++)
        expect_error(pxr_loader_next(loader, 10, NULL, &error), -ENOMEM, "feed=\"map\"");
    pxr_loader_close(loader);
    pxr_ring_close(ring);
}

static void an_io_uring_that_fails_later_gives_an_error_with_the_remedy(void)
{
    need_uring();
    in_child(read_until_uring_fails);
}

static void read_with_standard_descriptors_closed(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = 2 * MIB), 300);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    pxr_loader *loader = open_uring_loader(ring, 2);
    expect_ok(pxr_loader_next(loader, 10, NULL, &error));
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        assert_int_equal(fcntl(fd, F_GETFD), -1);
    pxr_loader_close(loader);
    pxr_ring_close(ring);
}

static void an_io_uring_never_takes_a_standard_descriptor(void)
{
    need_uring();
    in_child(read_with_standard_descriptors_closed);
}

static void limit_locked_memory(rlim_t bytes)
{
    need_uring();
    become_ordinary_user();
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
}

static void read_with_64_kib_locked(void)
{
    limit_locked_memory(64 * KIB);
    /* The limit is shared with the user's other queues, and with closed ones for a moment. */
    for (int attempt = 0; attempt < 100 && pxr_probe_uring(NULL); attempt++)
        usleep(20000);
    usleep(200000);
    expect_feed(NULL, PXR_FEED_URING, "");
}

static void read_with_nothing_locked(void)
{
    limit_locked_memory(0);
    /* Only some kernels count the queue itself against the limit. */
    bool counted = pxr_probe_uring(NULL) != 0;
    expect_feed(NULL, counted ? PXR_FEED_MAP : PXR_FEED_URING, counted ? "ulimit -l" : "");
}

static void a_small_memlock_limit_does_not_stop_reading(void)
{
    in_child(read_with_nothing_locked);
    in_child(read_with_64_kib_locked);
}

static void do_everything_as_an_ordinary_user(void)
{
    become_ordinary_user();
    child other = child_start(open_the_only_ring);
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 30);
    expect_ok(pxr_ring_save(ring, "/dev/shm/snapshot", &error));
    expect_steps_and_close(ring, 30);
    expect_ok(pxr_ring_load("/dev/shm/snapshot", OPTIONS(.path = "/dev/shm/file"), &ring, &error));
    expect_steps_and_close(ring, 30);
    fill_disk("/dev/shm/filler");
    ring = load_ring("/dev/shm/snapshot");
    child_resume(&other);
    child_finish(&other);
    expect_steps_and_close(ring, 40);
}

static void an_ordinary_user_can_use_every_backing(void)
{
    in_child(do_everything_as_an_ordinary_user);
    assert_int_equal(entries_in("/dev/shm"), 2);
}

static void try_another_users_rings(void)
{
    const char *const names[] = {"private", "lax", "linked"};
    pxr_ring *ring;
    become_ordinary_user();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect_error(pxr_ring_open(names[i], &ring, &error), -EACCES, "private to one user");
        expect_error(sample_create(SIDE, OPTIONS(.name = names[i], .memory = MIB, .exist_ok = 1),
                                   &ring, &error),
                     -EACCES, "private to one user");
        expect_error(pxr_ring_remove(names[i], 1, &error), -EPERM, "private to one user");
    }
    expect_error(pxr_ring_load("/dev/shm/snapshot", NULL, &ring, &error), -EACCES, "permissions");
    assert_int_equal(pxr_reclaim(), 0);
}

static void one_user_cannot_reach_anothers_rings(void)
{
    if (geteuid() != 0)
        skip_because("only root can act as two users");
    child stranger = child_start(try_another_users_rings);
    mode_t before = umask(0);
    pxr_ring *rings[] = {
        make_ring(OPTIONS(.name = "private", .memory = MIB), 1),
        make_ring(OPTIONS(.name = "lax", .memory = MIB), 1),
        make_ring(OPTIONS(.name = "linked", .memory = MIB, .path = "/dev/shm/file"), 1)};
    umask(before);
    assert_int_equal(mode_of(ENTRY("private")), 0600);
    assert_int_equal(chmod(ENTRY("lax"), 0666) | chmod("/dev/shm/file", 0666), 0);
    expect_ok(pxr_ring_save(rings[0], "/dev/shm/snapshot", &error));
    child_finish(&stranger);
    for (size_t i = 0; i < COUNT_OF(rings); i++)
        expect_steps_and_close(rings[i], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_named_ring_that_does_not_fit_is_refused_with_both_sizes),
        TEST(an_unnamed_ring_becomes_a_memfd_that_others_open_by_name),
        TEST(the_notice_of_a_memfd_gives_what_its_steps_may_need),
        TEST(a_snapshot_loads_into_a_memfd_when_it_must),
        TEST(a_memfd_is_safe_from_a_container_that_shares_dev_shm),
        TEST(a_growing_ring_stops_where_dev_shm_is_full),
        TEST(a_growing_ring_leaves_room_in_dev_shm_for_others),
        TEST(a_first_writer_in_a_full_dev_shm_gets_an_error),
        TEST(io_uring_refused_by_seccomp_falls_back_and_says_why),
        TEST(io_uring_reads_are_shared_among_the_threads),
        TEST(an_io_uring_that_fails_later_gives_an_error_with_the_remedy),
        TEST(an_io_uring_never_takes_a_standard_descriptor),
        TEST(a_small_memlock_limit_does_not_stop_reading),
        TEST(an_ordinary_user_can_use_every_backing),
        TEST(one_user_cannot_reach_anothers_rings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
