/* A run of bytes in few bits: masks that leave out its zeros, and groups of 8 at their own width.
 */
#pragma once

#include "lib/simd/packing.h"
#include "lib/util.h"

/* A run has a multiple of this many bytes. */
#define RUN_UNIT 64

/* The most that a run of `count` takes, and the `work` that it needs. Both include slack. */
static inline size_t run_room(size_t count)
{
    return round_up(count + count / 2 + (size_t)8 * PACKING_SLACK, 64);
}

/* Returns the end of what it wrote. `bytes` needs PACKING_SLACK. */
uint8_t *run_write(const simd_ops *simd, uint8_t *out, const uint8_t *bytes, size_t count,
                   uint8_t *work);

/* Untrusted bytes, of which `at` is the next. PACKING_SLACK more may be read past `end`. */
typedef struct byte_reader {
    const uint8_t *at;
    const uint8_t *end;
} byte_reader;

/* The next `bytes`, or NULL if there are not so many. */
static inline const uint8_t *reader_take(byte_reader *self, size_t bytes)
{
    if (bytes > (size_t)(self->end - self->at))
        return NULL;
    self->at += bytes;
    return self->at - bytes;
}

/* A run that has been checked, and how far it has been read. */
typedef struct run_reader {
    const uint8_t *mask;   /* for the next bytes, or NULL if none are left out */
    const uint8_t *widths; /* these two are at a multiple of 8 groups, */
    const uint8_t *groups;
    size_t skipped; /* of whose bytes so many have been read */
} run_reader;

/* The memory that an open run of `count` needs. */
static inline size_t run_tables_bytes(size_t count)
{
    return count / 4 + PACKING_SLACK;
}

/* False if it is damaged. With no `tables`, it is only checked and cannot be read. */
bool run_open(const simd_ops *simd, byte_reader *from, size_t count, uint8_t *tables,
              run_reader *run);

/* The next `count` bytes, a multiple of RUN_UNIT. `out` and `work` each need this much room. */
static inline size_t run_read_room(size_t count)
{
    return count + RUN_UNIT + PACKING_SLACK;
}

void run_read(const simd_ops *simd, run_reader *run, uint8_t *out, size_t count, uint8_t *work);
