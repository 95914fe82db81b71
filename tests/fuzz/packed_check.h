/* Comparing the implementations of the packed codec. The fuzzer and the tests share it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first bytes of an input choose a shape and a max_error. */
#define PACKED_CHECK_PREFIX 8

/*
 * Read the rest as a piece, and as a frame that is then encoded, damaged and decoded. Returns NULL,
 * or what did not hold. Small frames have at most 320 pixels, and the others 6,400.
 */
const char *packed_check(const uint8_t *data, size_t size, bool is_small);
