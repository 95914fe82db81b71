/* Signals, noted when they arrive and acted on later. */
#pragma once

#include <stdbool.h>

/* From now on, note the signals that stop a command, and those that schedulers warn with. */
void signals_catch(void);

/* The first of SIGINT, SIGTERM, SIGHUP and SIGPIPE to arrive, or 0. */
int stop_signal(void);

/* How often, and whether, Ctrl-C came after it. */
int repeated_interrupts(void);
bool stop_is_urgent(void);

/* Note this signal too. It also ends a sleep or a poll(). */
void signal_catch(int number);

/* Whether it has arrived since it was last taken. */
bool signal_take(int number);

/* Take one of the schedulers' warnings, such as SIGUSR1, or return 0. */
int signal_take_warning(void);
