/* `pixring bench`. */
#ifndef LAUNCHER_COMMANDS_BENCH_H
#define LAUNCHER_COMMANDS_BENCH_H

#include "launcher/commands/options.h"

int command_bench(const options *given);

#endif
