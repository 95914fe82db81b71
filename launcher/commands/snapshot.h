/* `pixring save` and `load`. */
#ifndef LAUNCHER_COMMANDS_SNAPSHOT_H
#define LAUNCHER_COMMANDS_SNAPSHOT_H

#include "launcher/commands/options.h"

int command_save(const options *given);
int command_load(const options *given);

#endif
