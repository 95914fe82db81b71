/* One call of one routine, on inputs that depend only on a seed. */
#pragma once

#include "lib/simd/packing.h"

typedef struct trial {
    const simd_ops *level;
    uint64_t seed;
    size_t count; /* how much work to do, in the routine's own unit */
    size_t repeats;
    uint64_t draws;
    size_t arrays;
    uint64_t digest; /* of all that the routine gave */
    double seconds;
} trial;

typedef struct routine {
    const char *name;
    void (*run)(trial *it);
} routine;

/* Ended by one with no name. */
extern const routine routines[];

void try_restore_tiles(trial *it);
void try_paint(trial *it);
void try_analyse(trial *it);
void try_round(trial *it);
void try_weigh_tiles(trial *it);
void try_write_lines(trial *it);

uint64_t draw(trial *it, uint64_t bound);

/* Random bytes that touch a guard page: after them, or on odd seeds before them. */
uint8_t *array(trial *it, size_t bytes);

/* The same with values of up to `bits`, of which any share may be 0. */
uint8_t *small_array(trial *it, size_t bytes, uint64_t bits);

void record(trial *it, const void *result, size_t bytes);
double thread_seconds(void);

#define TIMED(it, call)                                                                            \
    do {                                                                                           \
        (it)->seconds = -thread_seconds();                                                         \
        size_t left_ = (it)->repeats;                                                              \
        do                                                                                         \
            (call);                                                                                \
        while (--left_);                                                                           \
        (it)->seconds += thread_seconds();                                                         \
    } while (0)
