/* One frame through the GPU's decoders, with no driver. */
#pragma once

#include "lib/codec/stored.h"
#include "lib/schema.h"

/* Running PTX is slow, so fuzzers give it one piece in several. */
static inline bool is_gpus_turn(size_t length)
{
    return length % 7 == 0;
}

/*
 * `key` has no data, or is the frame under a packed piece, or the piece under a lossy one. Pieces
 * may be damaged: the process aborts if a kernel then breaks a rule of machine.h, or writes outside
 * the frame. False if this build has no PTX to run, or if a GPU would leave this shape to the host.
 */
bool decode_as_a_gpu(const frame_planes *shape, bool is_lossy, piece_bytes own, piece_bytes key,
                     uint8_t *frame);
