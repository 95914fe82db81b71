/* `pixring peek`. */
#pragma once

#include "launcher/commands/options.h"

int command_peek(const options *given);
