/* `pixring ls`, `info` and `rm`. */
#ifndef LAUNCHER_COMMANDS_INSPECT_H
#define LAUNCHER_COMMANDS_INSPECT_H

#include "launcher/commands/options.h"

int command_ls(const options *given);
int command_info(const options *given);
int command_rm(const options *given);

#endif
