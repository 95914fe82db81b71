/* `pixring run`. */
#ifndef LAUNCHER_COMMANDS_RUN_H
#define LAUNCHER_COMMANDS_RUN_H

#include "launcher/commands/options.h"

int command_run(const options *given);

#endif
