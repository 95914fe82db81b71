/* The command line: its grammar and its help. */
#ifndef LAUNCHER_OPTIONS_H
#define LAUNCHER_OPTIONS_H

#include "values.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum command_id {
    COMMAND_RUN,
    COMMAND_BENCH,
    COMMAND_LS,
    COMMAND_INFO,
    COMMAND_TOP,
    COMMAND_PEEK,
    COMMAND_SAVE,
    COMMAND_LOAD,
    COMMAND_RM,
    COMMAND_DOCTOR,
    COMMAND_NONE,
} command_id;

/* Text points into argv. A number that has no default is 0 unless it was given. */
typedef struct options {
    command_id command;
    bool help;
    bool version;
    bool json;
    bool force;
    bool codec_given;
    bool learner_flags_given; /* any that only the built-in learner obeys */
    const char *name;
    const char *file; /* a snapshot, PNG or SVG */
    const char *env;
    const char *learner;
    const char *field;
    char *const *collector; /* the words after "--", or NULL */
    count_list workers;
    uint64_t memory;
    uint64_t capacity;
    uint64_t batch_size;
    uint64_t count;
    uint32_t codec;
    uint32_t feed;
    int32_t device;
    double seconds;
    double collector_grace;
    double learner_grace;
} options;

/* Reads only its arguments, and never prints. argv[argc] is NULL. Returns 0 or -EINVAL. */
int options_parse(int argc, char *const *argv, options *out, pxr_error *error);

/* Help for one command, or for all with COMMAND_NONE. */
void options_print_help(FILE *file, command_id command);

#endif
