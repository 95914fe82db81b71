/* Valid pieces of made-up residuals, which take a decoder down paths that few pictures would. */
#pragma once

#include "lib/codec/stored.h"
#include "lib/schema.h"

/*
 * Each plane and run has the next of the modes and densities, starting from `seed`. The caller
 * frees the data, which has PIECE_SLACK, and is NULL if memory ran out.
 */
piece_bytes invent_packed(const frame_planes *shape, uint64_t seed);
piece_bytes invent_lossy(const frame_planes *shape, bool is_delta, uint64_t seed);
