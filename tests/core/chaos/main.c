/*
 * chaos [SIGNALS [SEED]]: kills and stops the processes of a job at random, and now and then kills
 * the whole job and restarts it on its kept ring. The signals are shared among the runs below.
 */
#include "tests/core/chaos/chaos.h"

#include "lib/random.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct {
    const workload *load;
    pxr_ring_options options;
} runs[] = {
    {&replay_workload, {.memory = 1 << 20}},
    {&replay_workload, {.capacity = 2000, .codec = PXR_CODEC_ZSTD}},
    {&replay_workload, {.capacity = 2000, .replay_ratio = 4, .codec = PXR_CODEC_RAW}},
    {&queue_workload, {.mode = PXR_QUEUE, .capacity = 1000}},
    {&queue_workload, {.mode = PXR_QUEUE, .memory = 512 << 10, .codec = PXR_CODEC_RAW}},
    {&server_workload, {.memory = 1 << 20}},
    {&columns_workload, {.capacity = 500}},
    {&columns_workload, {.memory = 4 << 20}},
    {&columns_workload, {.mode = PXR_QUEUE, .capacity = 200, .memory = 1 << 20}},
};
#define RUNS (sizeof runs / sizeof *runs)

/* In a child, so that the kept ring is removed however the run ends. */
static bool run_passes(size_t number, uint64_t signals)
{
    char name[32];
    snprintf(name, sizeof name, "chaos-%016" PRIx64, random_entropy());
    pid_t child = fork_child();
    if (child == 0) {
        pxr_ring_options options = runs[number].options;
        options.name = name;
        options.keep = 1;
        options.streams = 16;
        signal(SIGINT, SIG_DFL);
        arena_run(runs[number].load, options, signals);
        exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    pxr_ring_remove(name, 1, NULL);
    return status == 0;
}

int main(int argc, char **argv)
{
    uint64_t signals = 10000;
    pxr_error error;
    chaos_seed = random_entropy() >> 32;
    require((argc < 2 || !pxr_parse_count(argv[1], &signals, &error)) &&
                (argc < 3 || !pxr_parse_count(argv[2], &chaos_seed, &error)),
            error.message);
    signal(SIGINT, SIG_IGN);
    bool passed = true;
    for (size_t i = 0; passed && i < RUNS; i++)
        passed = run_passes(i, (signals + RUNS - 1) / RUNS);
    require(passed, "the run failed");
    printf("No torn, lost or repeated step or value, wrong reply, leak or hang (seed %" PRIu64
           ").\n",
           chaos_seed);
    return 0;
}
