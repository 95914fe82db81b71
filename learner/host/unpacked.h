/* The packed frames that one thread has lately decoded. Stacks and deltas share them. */
#pragma once

#include "lib/codec/packed.h"
#include "lib/codec/piece.h"

typedef struct unpacked unpacked;

/* For `slots` frames, at least 2, of up to `frame_bytes`. A multiple of 64. */
size_t unpacked_bytes(size_t slots, size_t frame_bytes);

/* Start empty, in that much memory, which is aligned to 64. */
unpacked *unpacked_init(void *memory, size_t slots, size_t frame_bytes, const uint8_t *staged,
                        const struct simd_ops *simd);

/* Whether the record's frame can be decoded with these `channels` first, where they were last. */
bool unpacked_can_turn(const unpacked *self, uint32_t record, size_t channels);

/*
 * The frame of the packed_record at word `record` of staging, which lasts until the next call.
 * Unless `to.frame` is NULL, a frame that nothing else needs is written there, and that is
 * returned. `to.key` is ignored.
 */
const uint8_t *unpacked_frame(unpacked *self, uint32_t record, packed_target to);

/* Whether any packed piece was invalid. Its frame then holds anything. */
bool unpacked_found_damage(const unpacked *self);
