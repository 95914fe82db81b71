/* `pixring run`. */
#pragma once

#include "launcher/commands/options.h"

int command_run(const options *given);
