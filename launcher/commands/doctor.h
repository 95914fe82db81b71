/* `pixring doctor`. */
#pragma once

#include "launcher/commands/options.h"

int command_doctor(const options *given);
