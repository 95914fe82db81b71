/* What main() dispatches to. Each returns the exit status. */
#ifndef LAUNCHER_COMMANDS_H
#define LAUNCHER_COMMANDS_H

#include "options.h"

int command_run(const options *given);
int command_bench(const options *given);
int command_ls(const options *given);
int command_info(const options *given);
int command_top(const options *given);
int command_peek(const options *given);
int command_save(const options *given);
int command_load(const options *given);
int command_rm(const options *given);
int command_doctor(const options *given);

#endif
