/* `pixring peek`. */
#ifndef LAUNCHER_COMMANDS_PEEK_H
#define LAUNCHER_COMMANDS_PEEK_H

#include "launcher/commands/options.h"

int command_peek(const options *given);

#endif
