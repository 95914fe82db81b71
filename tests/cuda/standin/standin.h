/*
 * A strict stand-in for libcuda.so.1. It proves ordering and arithmetic, never speed.
 *
 * Stream work runs as late as CUDA's rules allow: only when the host waits for it. Device
 * addresses cannot be dereferenced. Each breach of the rules is printed and counted, and a process
 * that ends with breaches not taken exits with status 70.
 *
 * The environment can set:
 *   STANDIN_DEVICES=N   the number of GPUs, 0 to 2 (default 2)
 *   STANDIN_FAIL=NAME   fail every call to this function, such as cuModuleLoadData
 *   STANDIN_WRONG=NAME  make this kernel, such as pxr_tiles, flip a bit
 *   STANDIN_COUNTS=FILE  append a line of JSON for each launch, with what it executed
 *
 * Tests find the functions below with dlsym(), so that they also run on a real driver.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)

/* Make the `countdown`th call from now return `result`; 0 cancels. */
void standin_fail_call(long countdown, unsigned result);

/* The name of the function that this failed, or NULL if it has not yet. */
const char *standin_failed_call(void);

/* While full, every call that takes memory fails for lack of it. */
void standin_set_full(bool full);

/* Make this thread's next wait for an event last until `call` returns. Other threads go on. */
void standin_during_next_event_wait(void (*call)(void));

/* Breaches since the last time this was asked. */
long standin_take_breaches(void);

/* Allocations, pinned ranges, streams and events that exist now. */
long standin_live_objects(void);

/* Calls so far to the function with this name. */
long standin_calls(const char *name);

/* Launches so far of the kernel with this name. */
long standin_launches(const char *name);

/* Contexts that this thread has pushed and not popped. */
int standin_context_depth(void);

/* Treat host memory as an allocation on a GPU, until cuMemFree. For tensors that play a GPU's. */
void standin_adopt(int device, void *memory, size_t bytes);

#pragma GCC visibility pop
