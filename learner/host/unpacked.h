/* The packed frames that one thread has lately decoded. Stacks and deltas share them. */
#pragma once

#include "lib/codec/piece.h"

typedef struct unpacked unpacked;

/* For `slots` frames, at least 2, of up to `frame_bytes`. A multiple of 64. */
size_t unpacked_bytes(size_t slots, size_t frame_bytes);

/* Start empty, in that much memory, which is aligned to 64. */
unpacked *unpacked_init(void *memory, size_t slots, size_t frame_bytes, const uint8_t *staged,
                        const struct simd_ops *simd);

/*
 * The frame of the packed_record at word `record` of staging, which lasts until the next call.
 * Unless `out` is NULL, a frame that nothing else needs is written there, and `out` is returned.
 * With `bypass_cache` it may be written past the cache, and the level's fence must follow.
 */
const uint8_t *unpacked_frame(unpacked *self, uint32_t record, uint8_t *out, bool bypass_cache);

/* Whether any packed piece was invalid. Its frame then holds anything. */
bool unpacked_found_damage(const unpacked *self);
