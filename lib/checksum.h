/* XXH3, compiled into the library so that it is no run-time dependency. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Pass the previous result as `seed` to chain pieces. */
uint64_t checksum(uint64_t seed, const void *data, size_t bytes);
