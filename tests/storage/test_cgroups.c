/* Memory limits. Overrunning one does not fail a call: it gets the process killed. */
#include "lib/files.h"
#include "tests/storage/fixture.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define LIMIT (96 * MIB)
#define LARGE_SIDE 128

static char group[PATH_MAX];

static bool set_control(const char *name, uint64_t value)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", group, name);
    return exists(path) && put_text(path, "%llu", (unsigned long long)value);
}

/* Beneath the test's own group, so that whatever limits that has still hold. */
static bool make_group(const char *marker, const char *root, const char *limit)
{
    char groups[4096];
    const char *own =
        file_read_text("/proc/self/cgroup", groups, sizeof groups) ? strstr(groups, marker) : NULL;
    if (!own)
        return false;
    own += strlen(marker);
    snprintf(group, sizeof group, "%s%.*s/pixring-test-%d", root, (int)strcspn(own, "\n"), own,
             getpid());
    if (mkdir(group, 0700) != 0)
        return false;
    if (set_control(limit, LIMIT))
        return true;
    rmdir(group);
    return false;
}

static void remove_group(void)
{
    if (group[0])
        rmdir(group);
    group[0] = '\0';
}

static void in_limited_child(void (*body)(void))
{
#ifdef SANITIZED
    skip_because("a sanitizer's own memory would be charged to the cgroup");
#endif
    remove_group();
    if (!make_group(":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes") &&
        !make_group("0::", "/sys/fs/cgroup", "memory.max")) {
        group[0] = '\0';
        skip_because("this process may not make a memory cgroup beneath its own");
    }
    child limited = child_start(body);
    assert_true(set_control("cgroup.procs", (uint64_t)limited.pid));
    child_finish(&limited);
    remove_group();
}

static void ask_for_more_than_the_limit(void)
{
    pxr_ring *ring;
    assert_int_equal(probe_memory().cgroup_limit, LIMIT);
    assert_in_range(probe_memory().available, LIMIT / 2, LIMIT);
    expect_error(sample_create(SIDE, OPTIONS(.memory = 200 * MIB), &ring, &error), -ENOMEM,
                 "cgroup", "path=");
    assert_true(sandbox_enter() && sandbox_mount("/dev/shm", 512 * MIB));
    expect_error(sample_create(SIDE, OPTIONS(.memory = 200 * MIB, .name = "x"), &ring, &error),
                 -ENOMEM, "cgroup", "path=");
    /* A path that is really memory is no way out. */
    expect_error(
        sample_create(SIDE, OPTIONS(.memory = 200 * MIB, .path = "/dev/shm/file"), &ring, &error),
        -ENOSPC, "cannot reserve");
    assert_int_equal(entries_in("/dev/shm"), 0);
}

static void a_ring_above_the_limit_is_refused(void)
{
    in_limited_child(ask_for_more_than_the_limit);
}

static void grow_past_the_limit(void)
{
    pxr_ring *ring;
    expect_ok(sample_create(LARGE_SIDE, OPTIONS(.capacity = 100000, .codec = PXR_CODEC_RAW), &ring,
                            &error));
    expect_ok(sample_fill(ring, 2, 6000, &error));
    assert_true(stats_of(ring).memory_limited);
    assert_in_range(stats_of(ring).bytes_reserved, LIMIT / 4, LIMIT);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_growing_ring_stays_within_the_limit(void)
{
    in_limited_child(grow_past_the_limit);
}

static void use_a_file_larger_than_the_limit(void)
{
    pxr_ring *ring;
    expect_ok(sample_create(LARGE_SIDE,
                            OPTIONS(.memory = 2 * LIMIT, .path = "ring", .codec = PXR_CODEC_RAW),
                            &ring, &error));
    expect_ok(sample_fill(ring, 2, 9000, &error));
    assert_true(stats_of(ring).bytes_used > LIMIT * 3 / 2 && pxr_ring_length(ring) < 9000);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_ring_on_disk_may_be_larger_than_the_limit(void)
{
    struct statfs system;
    if (statfs(".", &system) != 0 || system.f_type == TMPFS_MAGIC)
        skip_because("the build folder is not on a disk");
    in_limited_child(use_a_file_larger_than_the_limit);
}

/* ---- Version 2's files, whichever version this machine has ---- */

static void put_group(const char *folder, const char *limit, uint64_t used, uint64_t cached)
{
    snprintf(group, sizeof group, "/sys/fs/cgroup%s", folder);
    mkdir(group, 0700);
    assert_int_equal(chdir(group), 0);
    assert_true(put_text("memory.max", "%s\n", limit) &&
                put_text("memory.current", "%llu\n", (unsigned long long)used) &&
                put_text("memory.stat", "anon 1\nshmem 2\ninactive_file %llu\nactive_file %llu\n",
                         (unsigned long long)cached / 4, (unsigned long long)cached / 4 * 3));
}

static void cover(const char *folder)
{
    if (!sandbox_enter() || !sandbox_mount(folder, MIB))
        skip_because("the kernel's files cannot be covered here");
}

static void read_nested_groups(void)
{
    cover("/sys/fs/cgroup");
    cover("/proc");
    assert_true(mkdir("/proc/self", 0700) == 0 && put_text("/proc/self/cgroup", "0::/pod/job\n") &&
                put_text("/proc/meminfo", "MemTotal: 9000000 kB\nMemAvailable: 8388608 kB\n"));
    assert_int_equal(probe_memory().available, 8192 * MIB);
    assert_int_equal(probe_memory().cgroup_limit, 0);

    put_group("/pod", "max", 900 * MIB, 0);
    put_group("/pod/job", "536870912", 300 * MIB, 200 * MIB);
    assert_int_equal(probe_memory().cgroup_limit, 512 * MIB);
    assert_int_equal(probe_memory().available, 412 * MIB);

    put_group("/pod", "1073741824", 1000 * MIB, 0);
    assert_int_equal(probe_memory().cgroup_limit, 512 * MIB);
    assert_int_equal(probe_memory().available, 24 * MIB);

    put_group("/pod/job", "1048576", 2 * MIB, 0);
    assert_int_equal(probe_memory().available, 0);
}

static void version_2_limits_come_from_every_ancestor(void)
{
    in_child(read_nested_groups);
}

static void run_in_a_version_2_container(void)
{
    pxr_ring *ring;
    cover("/sys/fs/cgroup");
    put_group("", "67108864", 16 * MIB, 0);
    if (probe_memory().cgroup_limit == 0)
        skip_because("this kernel lists no version 2 cgroup");
    expect_error(sample_create(SIDE, OPTIONS(.memory = 56 * MIB), &ring, &error), -ENOMEM,
                 "cannot reserve 56 MiB", "48 MiB available");

    /* Something else in the container takes the rest while a ring is growing. */
    ring = make_ring(OPTIONS(.capacity = 20000, .codec = PXR_CODEC_RAW), 2000);
    uint64_t reserved = stats_of(ring).bytes_reserved;
    put_group("", "67108864", 60 * MIB, 0);
    expect_ok(sample_fill(ring, 1, 10000, &error));
    assert_int_equal(stats_of(ring).bytes_reserved, reserved);
    assert_true(stats_of(ring).memory_limited);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_version_2_limit_refuses_rings_and_stops_growth(void)
{
    in_child(run_in_a_version_2_container);
}

static void read_cpu_quotas(void)
{
    cover("/sys/fs/cgroup");
    cover("/proc");
    uint32_t all = pxr_usable_cpus();
    if (all < 2)
        skip_because("no quota can lower one CPU");
    assert_true(mkdir("/proc/self", 0700) == 0 && put_text("/proc/self/cgroup", "0::/pod/job\n"));
    put_group("/pod", "max", 0, 0);
    put_group("/pod/job", "max", 0, 0);
    assert_true(put_text("cpu.max", "max 100000\n"));
    assert_int_equal(pxr_usable_cpus(), all);
    assert_true(put_text("cpu.max", "150000 100000\n"));
    assert_int_equal(pxr_usable_cpus(), 2);
    assert_true(put_text("../cpu.max", "20000 100000\n"));
    assert_int_equal(pxr_usable_cpus(), 1);

    assert_true(put_text("/proc/self/cgroup", "5:cpuset:/pod\n4:cpu,cpuacct:/job\n"));
    put_group("/cpu", "max", 0, 0);
    put_group("/cpu/job", "max", 0, 0);
    assert_true(put_text("cpu.cfs_quota_us", "-1\n") && put_text("cpu.cfs_period_us", "50000\n"));
    assert_int_equal(pxr_usable_cpus(), all);
    assert_true(put_text("cpu.cfs_quota_us", "50000\n"));
    assert_int_equal(pxr_usable_cpus(), 1);
}

static void cpu_quotas_of_either_version_come_from_every_ancestor(void)
{
    in_child(read_cpu_quotas);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_ring_above_the_limit_is_refused),
        TEST(a_growing_ring_stays_within_the_limit),
        TEST(a_ring_on_disk_may_be_larger_than_the_limit),
        TEST(version_2_limits_come_from_every_ancestor),
        TEST(a_version_2_limit_refuses_rings_and_stops_growth),
        TEST(cpu_quotas_of_either_version_come_from_every_ancestor),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    remove_group();
    return failed;
}
