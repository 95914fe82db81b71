/*
 * Loops that are the same for vectors of any width. Include a level's header first: it defines
 * `vector`, VECTOR, TARGET, the prefix of its intrinsics and its few operations.
 */
#pragma once

#include "lib/simd/levels.h"

TARGET static size_t count_bits_vectors(const uint8_t *bitmap, size_t bytes)
{
    size_t at = 0;
    vector sums = {0};
    for (; at + VECTOR <= bytes; at += VECTOR)
        sums += bits_in_words(load_vector(bitmap + at));
    return total(sums) + count_bits(bitmap + at, bytes - at);
}

TARGET static void coarsen_vectors(uint8_t *values, size_t bytes, size_t size, uint32_t max_error)
{
    size_t at = 0;
    /* Up to this bound, a 16-bit reciprocal divides every byte exactly. */
    if (size == 1 && max_error && max_error <= 85) {
        uint32_t step = 2 * max_error + 1;
        for (; at + VECTOR <= bytes; at += VECTOR) {
            vector some = load_vector(values + at);
            vector halves[] = {V(unpacklo_epi8)(some, (vector){0}),
                               V(unpackhi_epi8)(some, (vector){0})};
            for (size_t i = 0; i < 2; i++) {
                vector raised = V(add_epi16)(halves[i], V(set1_epi16)((short)max_error));
                vector steps = V(mulhi_epu16)(raised, V(set1_epi16)((short)(65536 / step + 1)));
                halves[i] = V(mullo_epi16)(steps, V(set1_epi16)((short)step));
            }
            put_vector(values + at, V(packus_epi16)(halves[0], halves[1]));
        }
    }
    coarsen(values + at, bytes - at, size, max_error);
}
