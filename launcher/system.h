/* Clock, signals, processes and files. */
#ifndef LAUNCHER_SYSTEM_H
#define LAUNCHER_SYSTEM_H

#include <pixring.h>
#include <stdbool.h>
#include <sys/types.h>

double now_seconds(void);

/* Ends early when a signal is caught. */
void sleep_seconds(double seconds);

unsigned usable_cpus(void);

/* From now on, note SIGINT, SIGTERM, SIGHUP and SIGPIPE, so that the caller can clean up. */
void catch_stop_signals(void);

/* The first such signal, or 0. */
int stop_signal(void);

/* Whether Ctrl-C came after it. */
bool stop_is_urgent(void);

/* A wait status as the shell gives it: the exit code, or 128 plus the signal. */
int shell_status(int wait_status);

typedef struct process_info {
    char state;
    pid_t parent;
    pid_t group;
} process_info;

bool read_process_info(pid_t pid, process_info *info);

/* Refuse, before any work is done, a path that replace_file() could not write. */
int check_writable(const char *path, pxr_error *error);

/* Write a whole file. A failure leaves the earlier one as it was. */
int replace_file(const char *path, const void *bytes, size_t size, pxr_error *error);

#endif
