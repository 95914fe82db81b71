#include "launcher/commands/doctor.h"

#include "launcher/display/console.h"
#include "launcher/display/report.h"
#include "launcher/game/collector.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#define AMPLE_BYTES (1ULL << 30)
#define AMPLE_MEMLOCK (64ULL << 20)
#define TRIAL_RING_BYTES (2ULL << 20)

typedef struct finding {
    long_text detail;
    const char *remedy; /* NULL if all is well */
    bool is_fatal;
} finding;

/* Without this advice a ring holds the same, so there is no remedy. Old headers lack its names. */
static void check_system(finding *found)
{
    static const struct {
        int number;
        const char *loss;
    } advice[] = {
        {23, "; without MADV_POPULATE_WRITE (Linux 5.14), writers map a ring page by page"},
        {25, "; without MADV_COLLAPSE (Linux 6.1), rings may have no huge pages"}};
    struct utsname system = {0};
    char libc[64] = "an unknown libc";
    uname(&system);
    confstr(_CS_GNU_LIBC_VERSION, libc, sizeof libc);
    found->detail = format_text("Linux %s on %s, %s, pages of %s", system.release, system.machine,
                                libc, size_text((uint64_t)getpagesize()).text);
    for (size_t i = 0; i < COUNT_OF(advice); i++) {
        if (madvise(NULL, 0, advice[i].number) != 0)
            found->detail = format_text("%s%s", found->detail.text, advice[i].loss);
    }
}

static void try_ring(finding *found)
{
    pxr_ring_options wanted = PXR_RING_OPTIONS_INIT;
    wanted.memory = TRIAL_RING_BYTES;
    wanted.streams = 1;
    pxr_ring *ring = NULL;
    pxr_error error;
    if (game_ring_create(&wanted, &ring, &error) == 0) {
        pxr_ring_close(ring);
        return;
    }
    found->is_fatal = true;
    found->detail = format_text("%s", error.message);
    found->remedy = "Mount a tmpfs with mode 1777 on /dev/shm, and leave space on it.";
}

static void check_shared_memory(finding *found)
{
    pxr_memory_info info = {.size = sizeof info};
    pxr_probe_memory(&info);
    found->detail = format_text("/dev/shm has %s free of %s", size_text(info.shm_free).text,
                                size_text(info.shm_total).text);
    if (info.shm_free < AMPLE_BYTES)
        found->remedy = "A larger ring with a name will be refused. Start the container with "
                        "--shm-size=4g, remove old rings (`pixring ls`), or use path=.";
    try_ring(found);
}

static void check_memory(finding *found)
{
    pxr_memory_info info = {.size = sizeof info};
    pxr_probe_memory(&info);
    found->detail = format_text("%s available, %s%s", size_text(info.available).text,
                                info.cgroup_limit ? "cgroup limit " : "no cgroup limit",
                                info.cgroup_limit ? size_text(info.cgroup_limit).text : "");
    if (info.available < AMPLE_BYTES)
        found->remedy =
            "Rings count against it. Raise the limit, or put the ring on disk with path=.";
}

/* Most containers refuse io_uring, and a ring in memory loses nothing by that. */
static void check_uring(finding *found)
{
    pxr_error error = {.message = "a test read succeeded"};
    const char *fallback = "feed=\"auto\" falls back to map for a ring in memory, which needs no "
                           "remedy, and to pread for a ring on disk, because ";
    bool refused = pxr_probe_uring(&error);
    found->detail = format_text("%s%s", refused ? fallback : "", error.message);
}

static void check_memlock(finding *found)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    bool unlimited = limit.rlim_cur == RLIM_INFINITY;
    found->detail =
        format_text("%s may be locked", unlimited ? "any amount" : size_text(limit.rlim_cur).text);
    if (limit.rlim_cur < AMPLE_MEMLOCK)
        found->remedy =
            "Without CAP_IPC_LOCK, larger staging is not registered with io_uring, and "
            "plain reads are used. Raise it with ulimit -l, or --ulimit memlock=-1 in Docker.";
}

static void check_cuda(finding *found)
{
    for (int32_t device = 0;; device++) {
        pxr_device_info info = {.size = sizeof info};
        pxr_error error;
        if (pxr_probe_device(device, &info, &error)) {
            if (device == 0) {
                found->detail = format_text("%s", error.message);
                found->remedy = "Batches on the host need no GPU. To use one, install the NVIDIA "
                                "driver, and start a container with --gpus all.";
            }
            return;
        }
        found->detail =
            format_text("%s%scuda:%d %s, %s, compute %u.%u, CUDA %u.%u, %s", found->detail.text,
                        device ? "; " : "", device, info.name, size_text(info.memory).text,
                        info.compute_capability / 10, info.compute_capability % 10,
                        info.driver_version / 1000, info.driver_version % 1000 / 10,
                        info.fallback[0] ? info.fallback : "self-check passed");
        if (info.fallback[0])
            found->remedy = "Batches are still exact. If they are expanded on the host, update the "
                            "driver, or build pixring with a Toolkit that supports this GPU.";
    }
}

static void check_rings(finding *found)
{
    unsigned count = 0;
    unsigned useless = 0;
    uint64_t bytes = 0;
    pxr_ring_entry entry = {.size = sizeof entry};
    pxr_error error;
    for (const char *after = NULL; pxr_ring_list(after, &entry, &error) == 0; after = entry.name) {
        count++;
        useless += !entry.is_newer && (entry.status || !(entry.in_use || entry.keep));
        bytes += entry.bytes_reserved;
    }
    found->detail =
        format_text("%u, reserving %s; %u stale or damaged", count, size_text(bytes).text, useless);
    if (error.code != -ENOENT) {
        found->detail = format_text("%s", error.message);
        found->remedy = "Mount a tmpfs with mode 1777 on /dev/shm.";
    } else if (useless) {
        found->remedy = "See them with `pixring ls`, and remove them with `pixring rm NAME`.";
    }
}

int command_doctor(const options *given)
{
    /* Rings come first, because making the trial ring reclaims the stale ones. */
    static const struct {
        const char *key;
        const char *title;
        void (*run)(finding *);
    } checks[] = {{"rings", "rings", check_rings},
                  {"system", "system", check_system},
                  {"shared_memory", "shared memory", check_shared_memory},
                  {"memory", "memory", check_memory},
                  {"io_uring", "io_uring", check_uring},
                  {"memlock", "memlock", check_memlock},
                  {"cuda", "CUDA", check_cuda}};
    json_t *all = json_object();
    bool usable = true;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        finding found = {0};
        checks[i].run(&found);
        usable &= !found.is_fatal;
        const char *status = found.is_fatal ? "error" : found.remedy ? "warning" : "ok";
        json_object_set_new(all, checks[i].key,
                            json_pack("{ss so so}", "status", status, "detail",
                                      report_text(found.detail.text), "remedy",
                                      report_text(found.remedy)));
        if (!given->json)
            console_line("%-8s %-14s %s", status, checks[i].title, found.detail.text);
        if (!given->json && found.remedy)
            console_line("%-23s -> %s", "", found.remedy);
    }
    if (given->json)
        report_print(json_incref(all));
    json_decref(all);
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}
