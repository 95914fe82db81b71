/* What the fuzz targets share. */
#pragma once

#include <pixring.h>
#include <stdbool.h>

/* In the private /dev/shm. */
#define INPUT_FILE "/dev/shm/input"

/* The frames of the seeds and golden files, and so of the ring that packets are imported into. */
#define SEED_SIDE 13

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Abort, which libFuzzer reports with the input, unless a promise holds. */
void require(bool holds, const char *promise, const pxr_error *error);

/* Give the process a small /dev/shm of its own, once: damaged rings must touch no real one. */
void isolate(void);

/* Write a short stream, which may go on in the block that the last one closed. */
void write_steps(pxr_ring *ring);

/* Give the newest steps new priorities, and new values in every mutable field. */
void update_steps(pxr_ring *ring);

/* Use a ring of unknown quality in every way. Any call may fail; none may crash or hang. */
void exercise(pxr_ring *ring);
