/* `pixring top`. */
#pragma once

#include "launcher/commands/options.h"

int command_top(const options *given);
