/* Checks every routine of every level against the portable one. With --time, times them too. */
#include "tests/simd/trial.h"

#include "lib/random.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define EVERY_COUNT_BELOW 200
#define SEEDS 600
#define LARGEST_COUNT 1500
#define TIMED_COUNT 4096
#define TIMED_SEEDS 16
#define TIMED_REPEATS 100

static trial run(const routine *of, const simd_ops *level, uint64_t seed, size_t count,
                 size_t repeats)
{
    trial it = {.level = level, .seed = seed, .count = count, .repeats = repeats};
    of->run(&it);
    return it;
}

static bool agrees(const routine *of, const simd_ops *level)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        size_t count = seed / 2 < EVERY_COUNT_BELOW ? seed / 2 : random_at(0, seed) % LARGEST_COUNT;
        if (run(of, level, seed, count, 1).digest !=
            run(of, &simd_portable, seed, count, 1).digest) {
            printf(" %s DIFFERS at seed %d", level->name, (int)seed);
            return false;
        }
    }
    return true;
}

/* A call's time: the best of three turns, averaged over the variants that the seeds choose. */
static double nanoseconds(const routine *of, const simd_ops *level)
{
    double sum = 0;
    for (uint64_t seed = 1; seed < (uint64_t)2 * TIMED_SEEDS; seed += 2) {
        double best = INFINITY;
        for (int turn = 0; turn < 3; turn++)
            best = fmin(best, run(of, level, seed, TIMED_COUNT, TIMED_REPEATS).seconds);
        sum += best;
    }
    return 1e9 * sum / TIMED_SEEDS / TIMED_REPEATS;
}

int main(int argc, char **argv)
{
    bool times = argc == 2 && strcmp(argv[1], "--time") == 0;
    if (argc > 1 && !times) {
        fputs("usage: check_simd [--time]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IONBF, 0); /* so that a guard page's signal follows the routine's name */
    for (size_t i = 0; i < SIMD_LEVELS; i++) {
        if (!simd_levels[i].find())
            printf("%s is not checked: this CPU lacks it\n", simd_levels[i].name);
    }
    bool all_agree = true;
    for (const routine *each = routines; each->name; each++) {
        printf("%-17s", each->name);
        for (size_t i = 0; i < SIMD_LEVELS; i++) {
            const simd_ops *level = simd_levels[i].find();
            if (!level)
                continue;
            if (!agrees(each, level))
                all_agree = false;
            else if (times)
                printf(" %s %7.0f ns ", level->name, nanoseconds(each, level));
            else
                printf(" %s", level->name);
        }
        puts("");
    }
    return !all_agree;
}
