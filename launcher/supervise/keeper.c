#include "launcher/supervise/keeper.h"

#include "launcher/base/files.h"
#include "launcher/base/processes.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Helpers such as Python's resource tracker clean up once their parent is gone. */
#define TIDY_SECONDS 0.3
/* A process that belongs to another user, or sleeps in a driver, may never die. */
#define KILL_SECONDS 10.0

/* Reap the dead, and say whether any child is left. */
static bool has_children(void)
{
    pid_t pid = 0;
    do
        pid = waitpid(-1, NULL, WNOHANG);
    while (pid > 0);
    return pid == 0;
}

void kill_descendants(pid_t spared_group)
{
    /*
     * Only our own children are signalled, because their ids cannot be reused until we reap them.
     * Each round orphans the next generation, which then becomes ours.
     */
    double deadline = now_seconds() + KILL_SECONDS;
    while (has_children() && signal_children(SIGKILL, spared_group) && now_seconds() < deadline)
        sleep_seconds(0.005);
}

static void end_descendants(void)
{
    if (has_children())
        signal_children(SIGTERM, NO_GROUP);
    for (double deadline = now_seconds() + TIDY_SECONDS;
         has_children() && now_seconds() < deadline;)
        sleep_seconds(0.01);
    kill_descendants(NO_GROUP);
}

static _Noreturn void become(char **command, pid_t keeper)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper)
        _exit(EXIT_FAILURE);
    setpgid(0, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    long_text program = expand_home(command[0]);
    if (strcmp(program.text, SELF_PATH) == 0)
        command[0] = "pixring";
    else
        command[0] = program.text;
    execvp(program.text, command);
    int number = errno;
    console_warn("cannot run %s: %s. Check its name, its permissions and PATH.", program.text,
                 strerror(number));
    _exit(number == ENOENT ? 127 : 126);
}

static bool has_child_in(pid_t group)
{
    siginfo_t unused;
    return waitid(P_PGID, (id_t)group, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Returns the child's status when it exits, or at once if everything must end. */
static int watch(pid_t child)
{
    sigset_t all;
    sigfillset(&all);
    int child_status = -1;
    /* SIGTERM ends a shell at once, while the program that it started may need time to save. */
    for (bool terminated = false; child_status < 0 || (terminated && has_child_in(child));) {
        int number = sigwaitinfo(&all, NULL);
        if (number == KEEPER_END_NOW)
            return 128 + SIGKILL;
        if (number == SIGTSTP)
            kill(-child, SIGSTOP);
        if (number == SIGTERM || number == SIGINT)
            kill(-child, number);
        if (number == SIGTERM || number == SIGCONT)
            kill(-child, SIGCONT);
        terminated |= number == SIGTERM;
        int status = 0;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == child)
                child_status = shell_status(status);
        }
    }
    return child_status;
}

static bool await_go(void)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, KEEPER_GO);
    sigaddset(&wanted, KEEPER_END_NOW);
    int number = 0;
    sigwait(&wanted, &number);
    return number == KEEPER_GO;
}

/* Returns the status to exit with. */
static int keep(char **command)
{
    pid_t keeper = getpid();
    pid_t child = fork();
    if (child == 0)
        become(command, keeper);
    if (child < 0) {
        console_warn("cannot start a process: %s. Lower -n, or raise ulimit -u.", strerror(errno));
        return EXIT_FAILURE;
    }
    setpgid(child, child);
    int status = watch(child);
    end_descendants();
    return status;
}

int keeper_main(const char *launcher_pid, const char *rank, const char *restarts, char **command)
{
    set_variable("PIXRING_RANK", rank);
    set_variable("PIXRING_RESTARTS", restarts);
    pid_t launcher = (pid_t)strtol(launcher_pid, NULL, 10);
    /* Not "pixring", so that killing the launcher by name leaves the keepers to clean up. */
    prctl(PR_SET_NAME, "pxr-keeper");
    if (prctl(PR_SET_PDEATHSIG, KEEPER_END_NOW) | prctl(PR_SET_CHILD_SUBREAPER, 1))
        console_warn("prctl() is refused here (%s), so this child's processes may outlive the run.",
                     strerror(errno));
    int status = getppid() == launcher && await_go() ? keep(command) : 128 + SIGKILL;
    /* Every keeper tries. The last one finds the ring without users. */
    if (getppid() != launcher)
        pxr_reclaim();
    return status;
}
