/* Space is reserved without changing a byte, and stays reserved. */
#include "tests/storage/fixture.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define GROWING_STEPS 20000
#define XFS_LAPS 300

/* For good, so only in a child: end the process if this argument of a call compares true. */
static void forbid_call(long number, int argument, uint16_t comparison, uint32_t value)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 offsetof(struct seccomp_data, args) + (uint32_t)argument * sizeof(uint64_t)),
        BPF_JUMP(BPF_JMP | comparison | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {COUNT_OF(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        skip_because("this kernel has no seccomp filters");
}

/* glibc stands in for fallocate by writing single zero bytes, which is what loses others' data. */
static void lose_fallocate(void)
{
    refuse_call(SYS_fallocate, 0, EOPNOTSUPP);
    forbid_call(SYS_pwrite64, 2, BPF_JEQ, 1);
}

static void grow_the_file(void)
{
    lose_fallocate();
    pxr_ring *ring = open_file("ring");
    child_pause();
    expect_ok(sample_fill(ring, 1, GROWING_STEPS, &error));
    pxr_ring_close(ring);
}

static void two_writers_grow_a_file_exactly_without_fallocate(void)
{
    child writers[] = {child_start(grow_the_file), child_start(grow_the_file)};
    pxr_ring *ring = make_ring(
        OPTIONS(.path = "ring", .capacity = 2ULL * GROWING_STEPS, .codec = PXR_CODEC_RAW), 0);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        child_resume(&writers[i]);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        child_release(&writers[i]);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        child_finish(&writers[i]);
    expect_steps_and_close(ring, 2ULL * GROWING_STEPS);
}

static void reserve_without_fallocate(void)
{
    struct stat facts;
    lose_fallocate();
    pxr_ring *ring = make_ring(OPTIONS(.path = "disk/ring", .memory = MIB, .keep = 1), 50);
    assert_non_null(strstr(pxr_ring_take_notice(ring), "has no fallocate"));
    expect_ok(pxr_ring_publish(ring, (const void *[]){"abc"}, (size_t[]){3}, 1, NULL, &error));
    assert_true(stat("disk/ring", &facts) == 0 && facts.st_blocks * 512 >= facts.st_size);
    pxr_ring_close(ring);

    ring = make_ring(OPTIONS(.path = "disk/growing", .capacity = 10000, .codec = PXR_CODEC_RAW), 9);
    fill_disk("disk/filler");
    expect_ok(sample_fill(ring, 1, 9000, &error));
    assert_in_range(pxr_ring_length(ring), 1, 5000);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void fill_holes_without_fallocate(void)
{
    pxr_ring *ring;
    lose_fallocate();
    expect_error(pxr_ring_open_path("disk/ring", &ring, &error), -ENOSPC, "cannot reserve");
    assert_int_equal(unlink("disk/filler"), 0);
    ring = open_file("disk/ring");
    expect_steps(ring, 50);
    fill_disk("disk/filler");
    expect_ok(sample_fill(ring, 1, 20000, &error));
}

static void without_fallocate_space_is_still_reserved_and_a_full_disk_is_no_signal(void)
{
    small_disk("disk", 8 * MIB);
    in_child(reserve_without_fallocate);
    int fd = open("disk/ring", O_WRONLY | O_CLOEXEC);
    assert_int_equal(
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 768 * KIB, 128 * KIB), 0);
    close(fd);
    assert_int_equal(unlink("disk/filler"), 0);
    fill_disk("disk/filler");
    in_child(fill_holes_without_fallocate);
}

static void lap_a_file(void)
{
    forbid_call(SYS_fallocate, 1, BPF_JSET, FALLOC_FL_ZERO_RANGE | FALLOC_FL_PUNCH_HOLE);
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .memory = MIB), 30000);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void reusing_a_block_never_gives_its_space_back(void)
{
    in_child(lap_a_file);
}

static void append_to_the_full_disk(void)
{
    static const char page[4 * KIB];
    int fd = open("disk/filler", O_WRONLY | O_APPEND | O_CLOEXEC);
    child_pause();
    while (write(fd, page, sizeof page) >= 0 || errno == ENOSPC) {
    }
}

static void lap_the_file_on_xfs(void)
{
    pxr_ring *ring = open_file("disk/ring");
    expect_ok(sample_fill(ring, 1, XFS_LAPS * pxr_ring_length(ring), &error));
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_reserved_ring_on_xfs_outlasts_a_neighbour_that_takes_every_free_byte(void)
{
    // NOLINTNEXTLINE(cert-env33-c): a fixed command, and mkfs has no library
    if (system("(PATH=$PATH:/usr/sbin:/sbin; mkdir disk && truncate -s 300M image && "
               "mkfs.xfs -q image && mount -o loop image disk) 2>/dev/null") != 0)
        skip_because("it needs mkfs.xfs, and the right to mount a loop device");
    pxr_ring_close(make_ring(
        OPTIONS(.path = "disk/ring", .memory = MIB, .codec = PXR_CODEC_RAW, .keep = 1), 5000));
    fill_disk("disk/filler");
    child neighbour = child_start(append_to_the_full_disk);
    child_resume(&neighbour);
    child_release(&neighbour);
    in_child(lap_the_file_on_xfs);
    child_kill(&neighbour);
    assert_int_equal(umount("disk"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(two_writers_grow_a_file_exactly_without_fallocate),
        TEST(without_fallocate_space_is_still_reserved_and_a_full_disk_is_no_signal),
        TEST(reusing_a_block_never_gives_its_space_back),
        TEST(a_reserved_ring_on_xfs_outlasts_a_neighbour_that_takes_every_free_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
