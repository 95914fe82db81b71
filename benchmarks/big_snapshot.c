/*
 * big_snapshot FOLDER [SIZE]
 *
 * Saves a full ring, loads it and checks every value. Fails if the memory that the process holds
 * outside the ring grows with the snapshot. Needs SIZE of memory, and as much disk in FOLDER.
 */
#include "lib/files.h"
#include "lib/util.h"
#include "lib/wait.h"
#include "tests/storage/sample.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SIDE 256
#define GROWTH_ALLOWED (32 * MIB)

static pxr_error error;
static char path[PATH_MAX];

static void remove_snapshot(void)
{
    unlink(path);
}

static void check(bool good, const char *problem)
{
    if (!good) {
        fprintf(stderr, "big_snapshot: %s\n", problem);
        exit(1);
    }
}

static uint64_t private_bytes(void)
{
    char text[4096];
    const char *line =
        file_read_text("/proc/self/status", text, sizeof text) ? strstr(text, "RssAnon:") : NULL;
    check(line, "cannot read this process's memory use");
    return strtoull(line + strlen("RssAnon:"), NULL, 10) * KIB;
}

/* Load if `ring` is NULL, else save it. */
static pxr_ring *transfer(pxr_ring *ring)
{
    uint64_t before = private_bytes();
    uint64_t growth = 0;
    uint64_t bytes = 0;
    int64_t start = clock_now();
    pxr_transfer *moving = NULL;
    check(!(ring ? pxr_save_begin(ring, path, &moving, &error)
                 : pxr_load_begin(path, NULL, &moving, &error)),
          error.message);
    for (int status = 1; status;) {
        status = pxr_transfer_advance(moving, &bytes, NULL, &error);
        check(status >= 0, error.message);
        growth = max_u64(growth, minus_or_zero(private_bytes(), before));
    }
    printf("%s %llu bytes in %.1f s, with %s more private memory at the peak\n",
           ring ? "saved" : "loaded", (unsigned long long)bytes,
           (double)(clock_now() - start) / SECOND, pxr_format_size(growth, (char[16]){0}));
    check(growth <= GROWTH_ALLOWED, "the snapshot was not streamed");
    return pxr_transfer_end(moving);
}

int main(int argc, char **argv)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    pxr_ring_stats saved = {.size = sizeof saved};
    pxr_ring_stats loaded = saved;
    pxr_ring *ring = NULL;
    check(argc == 2 || argc == 3, "usage: big_snapshot FOLDER [SIZE]");
    check(!pxr_parse_size(argc > 2 ? argv[2] : "4.5GiB", &options.memory, &error), error.message);
    snprintf(path, sizeof path, "%s/big-%d.snapshot", argv[1], getpid());
    atexit(remove_snapshot);

    options.codec = PXR_CODEC_RAW;
    uint64_t steps = options.memory / (SIDE * SIDE);
    check(!sample_create(SIDE, &options, &ring, &error) && !sample_fill(ring, 4, steps, &error),
          error.message);
    pxr_ring_get_stats(ring, &saved);
    transfer(ring);
    pxr_ring_close(ring);

    ring = transfer(NULL);
    pxr_ring_get_stats(ring, &loaded);
    check(loaded.steps == saved.steps && loaded.written == saved.written, "steps were lost");
    int64_t *actions = calloc(loaded.steps, sizeof *actions);
    check(actions && sample_check_all(ring, PXR_FEED_MAP, actions, &error) == (int64_t)saved.steps,
          error.message);
    for (uint64_t i = 0, ticket = saved.written - saved.steps; i < saved.steps; i++, ticket++)
        check((uint64_t)actions[i] == (ticket % 4 << 32 | ticket / 4), "a step has moved");
    printf("all %llu steps are equal\n", (unsigned long long)saved.steps);
    free(actions);
    pxr_ring_close(ring);
    return 0;
}
