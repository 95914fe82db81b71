/* One supervised process, seen through its keeper and its two output pipes. */
#pragma once

#include <pixring.h>
#include <stdbool.h>
#include <sys/types.h>

enum { CHILD_STDOUT, CHILD_STDERR, CHILD_PIPES };

typedef struct child_pipe {
    int fd; /* -1 when closed */
    size_t used;
    char line[4096]; /* read, but not yet ended by a newline */
} child_pipe;

typedef struct child {
    pid_t keeper; /* 0 unless it is running */
    bool is_learner;
    uint32_t rank;
    uint32_t starts;
    bool muted; /* standard error goes to `tail` only */
    char label[24];
    child_pipe pipes[CHILD_PIPES];
    size_t tail_used;
    char tail[2048]; /* the end of its standard error */
    /* The fleet's record of it. */
    double due; /* when to start it, or INFINITY */
    double started;
    uint64_t written_at_start;
    uint32_t failures; /* in a row */
    bool terminated;   /* it had to be sent SIGTERM */
} child;

void child_init(child *self, bool is_learner, uint32_t rank);
int child_start(child *self, char *const *command, pxr_error *error);
void child_signal(const child *self, int number);

/* Relay what one pipe holds, without waiting. Returns whether there may be more. */
bool child_read(child *self, int which);

/* Relay unfinished lines too, such as a prompt. */
void child_flush(child *self);

/* After its keeper was reaped: relay the rest, and close the pipes. */
void child_finish(child *self);

/* Forget the tail, and keep what follows out of sight. */
void child_mute(child *self);
void child_show_tail(const child *self);
