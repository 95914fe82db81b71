/* `pixring doctor`. */
#ifndef LAUNCHER_COMMANDS_DOCTOR_H
#define LAUNCHER_COMMANDS_DOCTOR_H

#include "launcher/commands/options.h"

int command_doctor(const options *given);

#endif
