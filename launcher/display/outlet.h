/*
 * Standard output and error, written by threads of their own. A pipe that nobody reads, a stopped
 * terminal or a hung file server then blocks only its thread. O_NONBLOCK would not do: files ignore
 * it, and it would change the descriptor for every process that shares it.
 */
#pragma once

#include <pixring.h>
#include <stdbool.h>
#include <stdio.h>

/* Replace `stdout` and `stderr` with files that never block. Call it before either is used. */
int outlets_open(pxr_error *error);

/* Whether the reader of `file` is so far behind that no more should be produced for it. */
bool outlet_is_full(FILE *file);

/* After `time`, as after a stop signal, a reader that has stalled is no longer waited for. */
void outlets_set_deadline(double time);

/* Wait up to `seconds` for the reader of `file`. Returns how many bytes it has missed. */
uint64_t outlet_drain(FILE *file, double seconds);

/* Whether a write has failed, as on a full disk. */
bool outlet_has_failed(FILE *file);
