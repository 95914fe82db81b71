/* This process: its clock, memory, environment and threads. */
#pragma once

#include "launcher/base/text.h"

#include <pthread.h>

double now_seconds(void);

/* Ends early when a signal is caught. */
void sleep_seconds(double seconds);

/* Tells this process from all others, even those with its id in another container or job. */
long_text unique_text(void);

/* `pointer`, unless it is NULL: when even a small allocation fails, the launcher exits. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* NULL removes the variable. */
void set_variable(const char *name, const char *text);

/* The thread blocks every signal, so that signals wake the main one. */
int start_thread(pthread_t *thread, void *(*work)(void *), void *argument, pxr_error *error);
