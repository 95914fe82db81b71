/* Small arithmetic, and arrays that grow. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 if that would be negative. */
static inline uint64_t minus_or_zero(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline int compare_u64(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* Prefetching never faults, so the bytes need not be valid. */
static inline void prefetch_bytes(const void *start, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 64)
        __builtin_prefetch((const char *)start + at);
}

bool array_grow(void *array, size_t *capacity, size_t count, size_t item_bytes);

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Make room for `total` items. False if memory ran out, with the array unchanged. */
#define array_reserve(array, total)                                                                \
    ((total) <= (array)->capacity ||                                                               \
     array_grow(&(array)->items, &(array)->capacity, (total), sizeof *(array)->items))

#define array_sort(array, compare)                                                                 \
    ((array)->count ? qsort((array)->items, (array)->count, sizeof *(array)->items, (compare))     \
                    : (void)0)

/* The address of one more item, or NULL if memory ran out. */
#define array_push(array)                                                                          \
    (array_reserve((array), (array)->count + 1) ? &(array)->items[(array)->count++] : NULL)
