/* The clock, memory, threads and signals. */
#ifndef LAUNCHER_SYSTEM_H
#define LAUNCHER_SYSTEM_H

#include "text.h"

#include <pthread.h>
#include <stdbool.h>

double now_seconds(void);

/* Ends early when a signal is caught. */
void sleep_seconds(double seconds);

unsigned usable_cpus(void);

/* Tells this process from all others, even those with its id in another container or job. */
short_text unique_text(void);

/* `pointer`, unless it is NULL: when even a small allocation fails, the launcher exits. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* The thread blocks every signal, so that signals wake the main one. */
int start_thread(pthread_t *thread, void *(*work)(void *), void *argument, pxr_error *error);

/* From now on, note stop signals and warnings instead of dying of them. */
void catch_signals(void);

/* The first of SIGINT, SIGTERM, SIGHUP and SIGPIPE to arrive, or 0. */
int stop_signal(void);

/* Whether Ctrl-C came after it. */
bool stop_is_urgent(void);

/* A signal that schedulers warn with, such as SIGUSR1, that has arrived and not been taken; or 0.
 */
int take_warning_signal(void);

#endif
