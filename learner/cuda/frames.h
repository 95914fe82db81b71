/*
 * Reading the words of a staged frame, on the GPU.
 *
 * kernel.cu defines count_ones(), the device_ loads and stores, and the tile_ ones, which take
 * offsets into a block's TILE_MEMORY. Every access is aligned to its size.
 */
#pragma once

#include "learner/cuda/common.h"

/* Divide `*value`, which is below 2^31, and return the remainder. */
SHARED_INLINE uint32_t divide(uint32_t *value, divider by)
{
    uint32_t whole = *value;
    *value = ((uint32_t)((uint64_t)whole * by.multiplier >> 32) + whole) >> by.shift;
    return whole - *value * by.divisor;
}

SHARED_INLINE uint32_t clamped(uint32_t position, int32_t shift, uint32_t extent)
{
    int32_t moved = (int32_t)position + shift;
    return smaller(moved < 0 ? 0 : (uint32_t)moved, extent - 1);
}

/* The addresses of a frame's parts. Those of a delta mean something only if it has one. */
typedef struct frame_parts {
    bool is_padding;
    bool has_delta;
    uint64_t key;
    uint64_t bitmap;
    uint64_t ranks;
    uint64_t changes;
} frame_parts;

SHARED_INLINE uint64_t descriptor_address(const frame_list *list, uint32_t number)
{
    return list->descriptors + DESCRIPTOR_BYTES * (uint64_t)number;
}

/* Every kernel finds its frames through this. */
SHARED_INLINE frame_parts frame_open(const frame_list *list, uint32_t number)
{
    uint64_t descriptor = descriptor_address(list, number);
    uint64_t key_and_delta = device_load64(descriptor);
    uint32_t key = (uint32_t)key_and_delta;
    uint32_t delta = (uint32_t)(key_and_delta >> 32);
    frame_parts frame;
    frame.is_padding = !key;
    frame.has_delta = delta;
    frame.key = list->staged + 8 * (uint64_t)key;
    frame.bitmap = list->staged + 8 * (uint64_t)delta;
    frame.ranks = list->staged + 8 * (uint64_t)device_load32(descriptor + DESCRIPTOR_RANKS);
    frame.changes = frame.bitmap + list->bitmap_bytes;
    return frame;
}

SHARED_INLINE uint64_t key_word(const frame_parts *frame, uint32_t index)
{
    return device_load64(frame->key + 8 * (uint64_t)index);
}

/* The delta's word, at rank + popcount, or else the key's. */
SHARED_INLINE uint64_t patched_word(const frame_parts *frame, uint32_t index)
{
    uint32_t bits = device_load32(frame->bitmap + 4 * (uint64_t)(index / 32));
    uint32_t rank = device_load32(frame->ranks + 4 * (uint64_t)(index / 32));
    uint32_t mine = 1U << index % 32;
    bool changed = bits & mine;
    return device_load64((changed ? frame->changes : frame->key) +
                         8 * (uint64_t)(changed ? rank + count_ones(bits & (mine - 1)) : index));
}

SHARED_INLINE void put_word(bool to_tile, uint64_t origin, uint32_t index, uint64_t word)
{
    if (to_tile)
        tile_store64((uint32_t)origin + 8 * index, word);
    else
        device_store64(origin + 8 * (uint64_t)index, word);
}

/* A thread's share of a block's words: every BLOCK_THREADS-th. Word 0 would go to `origin`. */
SHARED_INLINE void decode_words(frame_parts frame, uint32_t index, uint32_t end, bool to_tile,
                                uint64_t origin)
{
    if (frame.is_padding) {
        NOT_UNROLLED
        for (; index < end; index += BLOCK_THREADS)
            put_word(to_tile, origin, index, 0);
    } else if (frame.has_delta) {
        NOT_UNROLLED
        for (; index < end; index += BLOCK_THREADS)
            put_word(to_tile, origin, index, patched_word(&frame, index));
    } else {
        NOT_UNROLLED
        for (; index < end; index += BLOCK_THREADS)
            put_word(to_tile, origin, index, key_word(&frame, index));
    }
}

/* The kernel for an output that is its frames, one after another. A block decodes part of one. */
SHARED_INLINE void decode_thread(const decode_arguments *a, uint32_t block, uint32_t thread)
{
    uint32_t first = divide(&block, a->parts) * PART_WORDS;
    decode_words(frame_open(&a->frames, block), first + thread,
                 smaller(first + PART_WORDS, a->words), false,
                 a->out + 8 * (uint64_t)block * a->words);
}
