#include "tests/simd/trial.h"

#include "lib/random.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define ARRAYS 6
#define ROOM ((size_t)1 << 18) /* for an array, and for each guard. A multiple of any page */

uint64_t draw(trial *it, uint64_t bound)
{
    return random_below(random_at(it->seed, it->draws++), bound);
}

uint8_t *array(trial *it, size_t bytes)
{
    static uint8_t *rooms[ARRAYS];
    if (it->arrays == ARRAYS || bytes > ROOM)
        abort();
    uint8_t **room = &rooms[it->arrays++];
    if (!*room) {
        uint8_t *guarded = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (guarded == MAP_FAILED || mprotect(guarded + ROOM, ROOM, PROT_READ | PROT_WRITE))
            abort();
        *room = guarded + ROOM;
    }
    uint8_t *values = it->seed % 2 ? *room : *room + ROOM - bytes;
    for (size_t i = 0; i < bytes; i++)
        values[i] = (uint8_t)draw(it, 256);
    return values;
}

uint8_t *small_array(trial *it, size_t bytes, uint64_t bits)
{
    uint8_t *values = array(it, bytes);
    uint64_t eighths_kept = draw(it, 9);
    for (size_t i = 0; i < bytes; i++)
        values[i] = draw(it, 8) < eighths_kept ? (uint8_t)(values[i] >> (8 - bits)) : 0;
    return values;
}

void record(trial *it, const void *result, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        it->digest = random_at(it->digest, ((const uint8_t *)result)[i]);
}

double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
