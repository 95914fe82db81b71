/* What all levels of the packed codec's loops share. */
#pragma once

#include "lib/simd/levels.h"
#include "lib/simd/packing.h"

/* The low half of each 64, 32 and 16 bits. */
static const uint64_t low_halves[] = {0xFFFFFFFFULL, 0x0000FFFF0000FFFFULL, 0x00FF00FF00FF00FFULL};

/* What MODE_LEFT and MODE_UP work on. */
SPECIALISED uint16_t own_part(const plane_view *plane, size_t index)
{
    uint16_t base = plane->mode & MODE_PLANE ? value_at(plane->previous, index, plane->size) : 0;
    return (uint16_t)(value_at(plane->values, index, plane->size) - base);
}

/* What MODE_LEFT has added up before value `index`, which is past the width. */
SPECIALISED uint16_t sum_before(const plane_view *plane, size_t index)
{
    uint16_t up = plane->mode & MODE_UP ? own_part(plane, index - 1 - plane->width) : 0;
    return (uint16_t)(own_part(plane, index - 1) - up);
}

SPECIALISED plane_view with_constants(const plane_view *plane, size_t size, unsigned mode)
{
    return (plane_view){plane->values, plane->previous, plane->count, plane->width, size, mode};
}

#define FOR_MODE(function, plane, size, number, ...)                                               \
    case number:                                                                                   \
        function(with_constants(plane, size, number), __VA_ARGS__);                                \
        break;

#define WITH_CONSTANT_MODE(function, plane, size, ...)                                             \
    switch ((plane)->mode) {                                                                       \
        FOR_MODE(function, plane, size, 0, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 1, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 2, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 3, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 4, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 5, __VA_ARGS__)                                            \
        FOR_MODE(function, plane, size, 6, __VA_ARGS__)                                            \
    default:                                                                                       \
        function(with_constants(plane, size, 7), __VA_ARGS__);                                     \
    }

/* Call `function` with a copy of the plane whose size and mode the compiler knows. */
#define WITH_CONSTANTS(function, plane, ...)                                                       \
    do {                                                                                           \
        if ((plane)->size == 1) {                                                                  \
            WITH_CONSTANT_MODE(function, plane, 1, __VA_ARGS__)                                    \
        } else {                                                                                   \
            WITH_CONSTANT_MODE(function, plane, 2, __VA_ARGS__)                                    \
        }                                                                                          \
    } while (0)
