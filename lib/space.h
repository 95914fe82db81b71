/* Reserving a file's space, so that touching it through a mapping cannot raise SIGBUS. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All fail with errno set. */

/* Changes no byte, so others may be writing there. Only one caller at a time may extend a file. */
bool file_allocate(int fd, uint64_t offset, uint64_t bytes);

/* The same for whatever a range still lacks. */
bool file_fill_holes(int fd, uint64_t begin, uint64_t end);

/* If not, file_allocate() has to write the range out. The file's first byte must be reserved. */
bool file_has_fallocate(int fd);

/* Unlike FALLOC_FL_ZERO_RANGE, which on XFS frees the space first, this keeps it reserved. */
bool file_write_zeros(int fd, uint64_t offset, uint64_t bytes);
