/* Names, and how long the rings behind them last. */
#include "shm/region/locks.h"
#include "shm/region/mapping.h"
#include "shm/region/names.h"
#undef fail
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define RIVALS 6

static void a_name_cannot_escape_its_folder(void)
{
    const char *const names[] = {"",   ".",         "..",   "../x",   "a/b",
                                 "/x", "x/../../x", "a\nb", "\x1b[2J"};
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 1);
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    pxr_ring_close(ring);
    assert_int_equal(mkdir(ENTRY("x"), 0700), 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        pxr_ring_options *options = OPTIONS(.name = names[i], .memory = MIB);
        expect_error(sample_create(SIDE, options, &ring, &error), -EINVAL, "name");
        expect_error(pxr_ring_load("snapshot", options, &ring, &error), -EINVAL, "name");
        expect_error(pxr_ring_open(names[i], &ring, &error), -EINVAL, "name");
        expect_error(pxr_ring_remove(names[i], 1, &error), -EINVAL, "name");
    }
    assert_int_equal(entries_in("/dev/shm"), 1);
}

static void a_name_stored_in_a_file_cannot_escape_either(void)
{
    pxr_ring_close(make_ring(OPTIONS(.memory = MIB, .path = "ring", .keep = 1), 5));
    contents file = read_file("ring");
    region_config config;
    memcpy(&config, file.data, sizeof config);
    snprintf(config.name, sizeof config.name, "x/../escaped");
    config.checksum = header_checksum(&config, file.data + SCHEMA_OFFSET);
    patch_file("ring", 0, &config, sizeof config);
    assert_int_equal(mkdir(ENTRY("x"), 0700), 0);
    expect_steps_and_close(open_file("ring"), 5);
    assert_false(exists("/dev/shm/escaped"));
    free(file.data);
}

static void odd_names_work_and_are_listed_in_order(void)
{
    const char *const names[] = {" ", "$(x) *", "--help", "...", "a\\b\"", "\u00e9\u6e38"};
    pxr_ring_entry entry = {.size = sizeof entry};
    for (size_t i = COUNT_OF(names); i-- > 0;)
        pxr_ring_close(make_ring(OPTIONS(.name = names[i], .memory = MIB, .keep = 1), i));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect_ok(pxr_ring_list(i ? entry.name : NULL, &entry, &error));
        assert_string_equal(entry.name, names[i]);
        assert_true(entry.keep && !entry.in_use && entry.steps == i);
        expect_steps_and_close(open_ring(names[i]), i);
    }
    expect_error(pxr_ring_list(entry.name, &entry, &error), -ENOENT, "no more");
}

static void things_that_are_no_rings_are_left_alone(void)
{
    pxr_ring *ring;
    char note[PATH_MAX];
    assert_true(put_text("note", "mine") && realpath("note", note));
    assert_int_equal(symlink(note, ENTRY("link")) | mkfifo(ENTRY("pipe"), 0600), 0);
    assert_true(put_text(ENTRY("text"), "mine") && put_text("/dev/shm/other", "mine"));
    assert_int_equal(pxr_reclaim(), 0);
    expect_error(pxr_ring_open("link", &ring, &error), -EBADMSG, "not a pixring ring");
    expect_error(pxr_ring_open("pipe", &ring, &error), -EBADMSG, "not a pixring ring");
    expect_ok(pxr_ring_remove("link", 0, &error));
    assert_true(exists("note"));
    assert_int_equal(entries_in("/dev/shm"), 3);
}

/* One ring of each backing, named `prefix` and a digit. The first is in shared memory. */
static void make_each_backing(const char *prefix, pxr_ring *rings[3])
{
    for (uint32_t backing = PXR_BACKING_SHM; backing <= PXR_BACKING_FILE; backing++) {
        char name[32];
        snprintf(name, sizeof name, "%s%u", prefix, backing);
        rings[backing] =
            make_ring(OPTIONS(.name = name, .capacity = backing == PXR_BACKING_MEMFD ? 1000000 : 10,
                              .memfd_ok = backing == PXR_BACKING_MEMFD,
                              .path = backing == PXR_BACKING_FILE ? name : NULL),
                      5);
        assert_int_equal(stats_of(rings[backing]).backing, backing);
    }
}

static void hold_stale_rings(void)
{
    pxr_ring *rings[3];
    make_each_backing("stale", rings);
    make_ring(OPTIONS(.name = "kept", .memory = MIB, .keep = 1), 5);
    child_pause();
}

static void hold_live_rings(void)
{
    pxr_ring *rings[3];
    make_each_backing("live", rings);
    child_pause();
    exit(0);
}

static void open_live_rings_and_exit(void)
{
    expect_steps(open_ring("live0"), 5);
    expect_steps(open_ring("live1"), 5);
    expect_steps(open_ring("live2"), 5);
    exit(0);
}

static void creating_reclaims_stale_rings_and_no_others(void)
{
    child doomed = child_start(hold_stale_rings);
    child alive = child_start(hold_live_rings);
    child_resume(&doomed);
    child_resume(&alive);
    assert_int_equal(pxr_reclaim(), 0);
    child_kill(&doomed);
    assert_int_equal(entries_in("/dev/shm"), 7);
    pxr_ring_close(make_ring(OPTIONS(.name = "stale0", .memory = MIB), 0));
    assert_int_equal(entries_in("/dev/shm"), 4);
    assert_false(exists("stale2"));
    in_child(open_live_rings_and_exit);
    expect_steps_and_close(open_ring("kept"), 5);
    child_finish(&alive);
}

static void the_rings_of_a_killed_process_can_all_be_reopened(void)
{
    child doomed = child_start(hold_stale_rings);
    child_resume(&doomed);
    child_kill(&doomed);
    expect_steps_and_close(open_file("stale2"), 5);
    expect_steps_and_close(open_ring("stale0"), 5);
}

static void opening_and_exiting_leaves_a_ring_intact(void)
{
    child owner = child_start(hold_live_rings);
    child_resume(&owner);
    in_child(open_live_rings_and_exit);
    in_child(open_live_rings_and_exit);
    child_finish(&owner);
    assert_int_equal(entries_in("/dev/shm") + entries_in("."), 0);
}

static void exit_at_once(void)
{
    exit(0);
}

static void a_forked_child_is_a_user_like_any_other(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.name = "shared", .memory = MIB), 5);
    in_child(exit_at_once);
    child heir = child_start(exit_at_once);
    pxr_ring_close(ring);
    assert_int_equal(pxr_reclaim(), 0);
    expect_steps_and_close(open_ring("shared"), 5);
    child_finish(&heir);
    assert_false(exists(ENTRY("shared")));
}

static void a_ring_in_use_is_removed_only_by_force(void)
{
    pxr_ring *old = make_ring(OPTIONS(.name = "ring", .memory = MIB), 5);
    expect_error(pxr_ring_remove("ring", 0, &error), -EBUSY, "in use", "by force");
    expect_ok(pxr_ring_remove("ring", 1, &error));
    expect_error(pxr_ring_remove("ring", 0, &error), -ENOENT, "no ring \"ring\"");
    pxr_ring *fresh = make_ring(OPTIONS(.name = "ring", .memory = MIB), 7);
    expect_steps_and_close(old, 5);
    expect_steps_and_close(open_ring("ring"), 7);
    pxr_ring_close(fresh);
}

static void open_too_late(void)
{
    pxr_ring *ring;
    expect_error(pxr_ring_open("stale1", &ring, &error), -ENOENT, "no ring");
}

static void a_ring_that_is_being_removed_cannot_be_joined(void)
{
    char file[PATH_MAX];
    child late = child_start(open_too_late);
    child doomed = child_start(hold_stale_rings);
    child_resume(&doomed);
    /* Do what the last user does, slowly. */
    int fd = entry_open("stale1", file);
    child_kill(&doomed);
    assert_true(byte_lock(fd, LOCK_USER, F_WRLCK));
    child_release(&late);
    usleep(200000);
    assert_int_equal(unlink(ENTRY("stale1")), 0);
    assert_true(byte_lock(fd, LOCK_USER, F_UNLCK));
    child_finish(&late);
    close(fd);
}

static const pxr_ring_options *contested;

static void create_or_join_and_write(void)
{
    child_pause();
    pxr_ring *ring = make_ring(contested, 0);
    expect_ok(sample_fill(ring, 1, 10, &error));
    child_pause();
    pxr_ring_close(ring);
}

static void race_to_create(const pxr_ring_options *options)
{
    child rivals[RIVALS];
    contested = options;
    for (int i = 0; i < RIVALS; i++) {
        rivals[i] = child_start(create_or_join_and_write);
        child_resume(&rivals[i]);
    }
    for (int i = 0; i < RIVALS; i++)
        child_release(&rivals[i]);
    for (int i = 0; i < RIVALS; i++)
        child_await(&rivals[i]);
    expect_steps_and_close(open_ring("race"), 10 * RIVALS);
    for (int i = 0; i < RIVALS; i++)
        child_release(&rivals[i]);
    for (int i = 0; i < RIVALS; i++)
        child_finish(&rivals[i]);
    assert_int_equal(entries_in("/dev/shm") + entries_in("."), 0);
}

static void racing_creators_share_one_ring(void)
{
    /* Two of the first would not fit. */
    race_to_create(OPTIONS(.name = "race", .exist_ok = 1, .memory = 40 * MIB));
    race_to_create(OPTIONS(.name = "race", .exist_ok = 1, .capacity = 1000000, .memfd_ok = 1));
    race_to_create(OPTIONS(.name = "race", .exist_ok = 1, .memory = 4 * MIB, .path = "ring"));
}

static void come_and_go(void)
{
    for (int round = 0; round < 100; round++) {
        pxr_ring *ring = make_ring(OPTIONS(.name = "churn", .exist_ok = 1, .memory = 64 * KIB), 0);
        assert_true(entry_means("churn", ring->fd));
        pxr_ring_close(ring);
    }
}

static void a_ring_has_its_name_for_as_long_as_it_has_users(void)
{
    child users[] = {child_start(come_and_go), child_start(come_and_go), child_start(come_and_go)};
    for (size_t i = 0; i < COUNT_OF(users); i++)
        child_release(&users[i]);
    for (size_t i = 0; i < COUNT_OF(users); i++)
        child_finish(&users[i]);
    assert_int_equal(entries_in("/dev/shm"), 0);
}

static void joining_checks_the_schema_and_waits_for_no_creator(void)
{
    pxr_ring *other;
    pxr_ring *ring = make_ring(OPTIONS(.name = "ring", .memory = MIB), 5);
    int turn = open("/dev/shm", O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(turn, LOCK_EX), 0);
    int64_t start = clock_now();
    expect_error(sample_create(SIDE, OPTIONS(.name = "ring", .memory = MIB), &other, &error),
                 -EEXIST, "\"ring\" is taken");
    expect_error(
        sample_create(20, OPTIONS(.name = "ring", .memory = MIB, .exist_ok = 1), &other, &error),
        -EINVAL, "(4, 16, 16)", "(4, 20, 20)");
    expect_error(sample_create(
                     SIDE, OPTIONS(.name = "ring", .memory = MIB, .exist_ok = 1, .mode = PXR_QUEUE),
                     &other, &error),
                 -EINVAL, "in replay mode");
    assert_true(clock_now() - start < 20 * SECOND);
    close(turn);
    expect_steps_and_close(ring, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_name_cannot_escape_its_folder),
        TEST(a_name_stored_in_a_file_cannot_escape_either),
        TEST(odd_names_work_and_are_listed_in_order),
        TEST(things_that_are_no_rings_are_left_alone),
        TEST(creating_reclaims_stale_rings_and_no_others),
        TEST(the_rings_of_a_killed_process_can_all_be_reopened),
        TEST(opening_and_exiting_leaves_a_ring_intact),
        TEST(a_forked_child_is_a_user_like_any_other),
        TEST(a_ring_in_use_is_removed_only_by_force),
        TEST(a_ring_that_is_being_removed_cannot_be_joined),
        TEST(racing_creators_share_one_ring),
        TEST(a_ring_has_its_name_for_as_long_as_it_has_users),
        TEST(joining_checks_the_schema_and_waits_for_no_creator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
