/* `pixring top`. */
#ifndef LAUNCHER_COMMANDS_TOP_H
#define LAUNCHER_COMMANDS_TOP_H

#include "launcher/commands/options.h"

int command_top(const options *given);

#endif
