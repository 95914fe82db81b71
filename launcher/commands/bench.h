/* `pixring bench`. */
#pragma once

#include "launcher/commands/options.h"

int command_bench(const options *given);
