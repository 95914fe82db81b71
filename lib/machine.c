#include "lib/machine.h"

#include "lib/checksum.h"
#include "lib/error.h"
#include "lib/files.h"
#include "lib/util.h"

#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define TEXT_BYTES 4096

/* cgroup v1 writes "no limit" as a number near 2^63. */
#define NO_LIMIT (1ULL << 60)

typedef struct memory_files {
    const char *limit;
    const char *usage;
    const char *cache_keys[2];
} memory_files;

static const memory_files memory_versions[] = {
    [1] = {"memory.limit_in_bytes",
           "memory.usage_in_bytes",
           {"\ntotal_active_file ", "\ntotal_inactive_file "}},
    [2] = {"memory.max", "memory.current", {"\nactive_file ", "\ninactive_file "}},
};

/* The number after `key` in a file, or `otherwise`. */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise)
{
    char path[PATH_MAX + 32];
    char text[TEXT_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const char *at = file_read_text(path, text, sizeof text) ? strstr(text, key) : NULL;
    if (!at)
        return otherwise;
    char *end;
    uint64_t number = strtoull(at + strlen(key), &end, 10);
    return end == at + strlen(key) ? otherwise : number;
}

typedef void group_visitor(int version, const char *folder, void *found);

/* Every ancestor limits the process too, and in a container only the root may be visible. */
static void visit_ancestors(int version, const char *controller, const char *group,
                            group_visitor *visit, void *found)
{
    char folder[PATH_MAX];
    size_t root = (size_t)snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s", controller);
    snprintf(folder + root, sizeof folder - root, "%s/", group);
    while (strlen(folder) > root) {
        *strrchr(folder, '/') = '\0';
        visit(version, folder, found);
    }
}

/* Each line is "number:controllers:group". Version 2 lists no controllers. */
static void visit_groups(const char *controller, group_visitor *visit, void *found)
{
    char groups[TEXT_BYTES];
    if (!file_read_text("/proc/self/cgroup", groups, sizeof groups))
        return;
    for (char *rest = groups, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *listed = strsep(&line, ":");
        if (line && !*listed)
            visit_ancestors(2, "", line, visit, found);
        while (line && listed) {
            if (strcmp(strsep(&listed, ","), controller) == 0)
                visit_ancestors(1, controller, line, visit, found);
        }
    }
}

static void apply_memory_limit(int version, const char *folder, void *found)
{
    const memory_files *files = &memory_versions[version];
    pxr_memory_info *info = found;
    uint64_t limit = read_number(folder, files->limit, "", NO_LIMIT);
    if (limit >= NO_LIMIT)
        return;
    /* The page cache is charged too, but gives way. Shared memory does not. */
    uint64_t used = read_number(folder, files->usage, "", 0);
    for (int i = 0; i < 2; i++)
        used = minus_or_zero(used, read_number(folder, "memory.stat", files->cache_keys[i], 0));
    info->available = min_u64(info->available, minus_or_zero(limit, used));
    info->cgroup_limit = info->cgroup_limit ? min_u64(info->cgroup_limit, limit) : limit;
}

static pxr_memory_info measure_memory(void)
{
    pxr_memory_info info = {0};
    info.available = read_number("/proc", "meminfo", "MemAvailable:", PXR_MAX_MEMORY / KIB) * KIB;
    visit_groups("memory", apply_memory_limit, &info);
    return info;
}

static void apply_cpu_quota(int version, const char *folder, void *found)
{
    uint64_t *cpus = found;
    /* No quota is "max" in version 2, and -1 in version 1. */
    uint64_t quota =
        read_number(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", "", NO_LIMIT);
    uint64_t period = version == 1 ? read_number(folder, "cpu.cfs_period_us", "", 0)
                                   : read_number(folder, "cpu.max", " ", 0);
    if (quota && quota < NO_LIMIT && period)
        *cpus = min_u64(*cpus, round_up(quota, period) / period);
}

uint32_t pxr_usable_cpus(void)
{
    cpu_set_t set;
    uint64_t cpus = sched_getaffinity(0, sizeof set, &set) == 0
                        ? (uint64_t)CPU_COUNT(&set)
                        : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    visit_groups("cpu", apply_cpu_quota, &cpus);
    return (uint32_t)cpus;
}

uint64_t machine_available_memory(void)
{
    return measure_memory().available;
}

uint64_t machine_free_space(const char *folder)
{
    struct statvfs space;
    if (statvfs(folder, &space) != 0)
        return 0;
    /* A tmpfs mounted with size=0 has no limit, and reports no blocks. */
    return space.f_blocks ? space.f_bavail * space.f_frsize : PXR_MAX_MEMORY;
}

uint64_t machine_room_in(const char *folder)
{
    struct statfs system;
    bool in_memory = statfs(folder, &system) == 0 &&
                     (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
    return min_u64(machine_free_space(folder), in_memory ? machine_available_memory() : UINT64_MAX);
}

uint64_t machine_boot_id(void)
{
    char text[64] = "";
    /* A sandbox may hide it for good. A passing failure must not look like another boot. */
    if (!file_read_text("/proc/sys/kernel/random/boot_id", text, sizeof text) &&
        (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return 0;
    return checksum(0, text, strlen(text)) | 1;
}

void pxr_probe_memory(pxr_memory_info *info)
{
    pxr_memory_info full = measure_memory();
    struct statvfs space;
    full.shm_free = machine_free_space(SHM_FOLDER);
    if (statvfs(SHM_FOLDER, &space) == 0)
        full.shm_total = max_u64(space.f_blocks * space.f_frsize, full.shm_free);
    full.size = sizeof full;
    *info = full;
}
