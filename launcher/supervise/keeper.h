/*
 * A keeper stands between the launcher and each child. It adopts all that the child starts, even
 * daemons, and ends them when the child exits or the launcher dies, by SIGKILL too.
 *
 * It passes on SIGINT, SIGTERM, SIGTSTP and SIGCONT, and exits with the child's status.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>

#define SELF_PATH "/proc/self/exe"
#define KEEPER_WORD "_keep"
/* Real-time signals, because a scheduler may send SIGUSR1 or SIGUSR2 to every process of a job. */
#define KEEPER_END_NOW (SIGRTMIN + 1)
/* It starts its child only on this, or the first children would slow the start of all the rest. */
#define KEEPER_GO (SIGRTMIN + 2)

/* `pixring _keep LAUNCHER_PID RANK RESTARTS COMMAND...`, in a new group with signals blocked. */
int keeper_main(const char *launcher_pid, const char *rank, const char *restarts, char **command);

/* Kill and reap this subreaper's descendants, but not the children in `spared_group`. */
void kill_descendants(pid_t spared_group);
