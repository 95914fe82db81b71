/* Other processes, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define NO_GROUP (-1)

bool process_is_stopped(pid_t pid);

/* The PIXRING_RANK that it was started with, or -1. */
int process_rank(pid_t pid);

/* Signal this process's children outside `spared_group`. Returns how many. */
int signal_children(int number, pid_t spared_group);

/*
 * Signal the topmost descendants of `root` that expect the signal, and return how many. It would
 * kill the shells above them, and the workers below them have only inherited their handlers.
 */
int signal_handlers(pid_t root, int number);

/* A wait status as the shell gives it: the exit code, or 128 plus the signal. */
int shell_status(int wait_status);
