/* `pixring ls`, `info` and `rm`. */
#pragma once

#include "launcher/commands/options.h"

int command_ls(const options *given);
int command_info(const options *given);
int command_rm(const options *given);
