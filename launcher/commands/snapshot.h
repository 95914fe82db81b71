/* `pixring save` and `load`. */
#pragma once

#include "launcher/commands/options.h"

int command_save(const options *given);
int command_load(const options *given);
