/*
 * cold_file FOLDER [SIZE [ROUNDS]]
 *
 * Samples a ring on disk whose pages were just dropped from the cache, with the io_uring feed and
 * with one pread at a time. Fails unless io_uring is at least twice as fast for each codec.
 */
#include "lib/wait.h"
#include "tests/storage/sample.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIDE 84
#define BATCH_SIZE 256
#define BATCHES 8
#define MOST_ROUNDS 99
#define TARGET 2.0

static pxr_error error;
static char path[PATH_MAX];
static char name[PXR_MAX_NAME + 1];

static void remove_ring(void)
{
    pxr_ring_remove(name, 1, NULL);
}

static void check(bool good, const char *problem)
{
    if (!good) {
        fprintf(stderr, "cold_file: %s\n", problem);
        exit(1);
    }
}

/* It is kept, because only pages that nobody has mapped can be dropped. */
static uint64_t write_ring(uint32_t codec, uint64_t memory)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.codec = codec;
    options.memory = memory;
    options.path = path;
    options.keep = 0;
    options.name = name;
    options.keep = 1;
    pxr_ring *ring = NULL;
    check(!sample_create(SIDE, &options, &ring, &error), error.message);
    pxr_ring_stats stats = {.size = sizeof stats};
    while (stats.steps == stats.written) {
        check(!sample_fill(ring, 4, 8192, &error), error.message);
        pxr_ring_get_stats(ring, &stats);
    }
    pxr_ring_close(ring);
    return stats.steps;
}

static void drop_pages(void)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    check(fd >= 0 && !posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), "cannot drop the ring's pages");
    size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
    size_t pages = bytes / (size_t)getpagesize();
    unsigned char *cached = malloc(pages + 1);
    void *mapping = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    check(cached && !mincore(mapping, bytes, cached), "cannot see which pages are cached");
    size_t left = 0;
    for (size_t i = 0; i < pages; i++)
        left += cached[i] & 1;
    check(left <= pages / 100, "the ring's pages stay in memory. Give a folder on a disk.");
    munmap(mapping, bytes);
    free(cached);
    close(fd);
}

/* Staging only: expanding costs both feeds the same, and here it checks every value. */
static double samples_per_second(uint32_t feed, uint64_t seed)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.batch_size = BATCH_SIZE;
    options.feed = feed;
    options.parts = SAMPLE_PARTS;
    options.has_seed = 1;
    options.seed = seed;
    pxr_ring *ring = NULL;
    pxr_loader *loader = NULL;
    pxr_loader_stats stats = {.size = sizeof stats};
    drop_pages();
    check(!pxr_ring_open(name, &ring, &error) && !pxr_loader_open(ring, &options, &loader, &error),
          error.message);
    pxr_loader_get_stats(loader, &stats);
    check(stats.feed == feed, stats.fallback);
    int64_t elapsed = 0;
    for (int i = 0; i < BATCHES; i++) {
        pxr_batch batch = PXR_BATCH_INIT;
        int64_t start = clock_now();
        check(!pxr_loader_next(loader, 0, &batch, &error), error.message);
        elapsed += clock_now() - start;
        check(sample_check_batch(ring, loader, &batch, NULL, &error) == BATCH_SIZE, error.message);
    }
    pxr_loader_close(loader);
    pxr_ring_close(ring);
    return BATCHES * BATCH_SIZE * (double)SECOND / (double)elapsed;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts `values`. */
static double median(double *values, uint64_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static bool compare_feeds(const char *title, uint32_t codec, uint64_t memory, uint64_t rounds)
{
    double uring[MOST_ROUNDS];
    double plain[MOST_ROUNDS];
    double ratios[MOST_ROUNDS];
    uint64_t steps = write_ring(codec, memory);
    for (uint64_t round = 0; round < rounds; round++) {
        /* Other samples for each, in case something below this machine caches the disk. */
        uring[round] = samples_per_second(PXR_FEED_URING, 2 * round);
        plain[round] = samples_per_second(PXR_FEED_PREAD, 2 * round + 1);
        ratios[round] = uring[round] / plain[round];
    }
    remove_ring();
    double ratio = median(ratios, rounds);
    printf("%-6s %9llu %12.0f %12.0f %6.2f  (%.2f to %.2f)\n", title, (unsigned long long)steps,
           median(uring, rounds), median(plain, rounds), ratio, ratios[0], ratios[rounds - 1]);
    return ratio >= TARGET;
}

int main(int argc, char **argv)
{
    uint64_t memory = 0;
    uint64_t rounds = 0;
    check(argc >= 2 && argc <= 4, "usage: cold_file FOLDER [SIZE [ROUNDS]]");
    check(!pxr_parse_size(argc > 2 ? argv[2] : "1GiB", &memory, &error) &&
              !pxr_parse_count(argc > 3 ? argv[3] : "9", &rounds, &error),
          error.message);
    check(rounds >= 1 && rounds <= MOST_ROUNDS, "give 1 to 99 rounds");
    snprintf(name, sizeof name, "cold-file-%d", getpid());
    snprintf(path, sizeof path, "%s/%s.ring", argv[1], name);
    atexit(remove_ring);
    printf("codec      steps   io_uring/s      pread/s  ratio\n");
    bool raw = compare_feeds("raw", PXR_CODEC_RAW, memory, rounds);
    bool delta = compare_feeds("delta", PXR_CODEC_DELTA, memory, rounds);
    check(raw && delta, "io_uring is less than twice as fast");
    return 0;
}
