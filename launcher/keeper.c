#include "keeper.h"

#include "console.h"
#include "system.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NO_GROUP (-1)
/* Helpers such as Python's resource tracker clean up once their parent is gone. */
#define TIDY_SECONDS 0.3
/* A process that belongs to another user, or sleeps in a driver, may never die. */
#define KILL_SECONDS 10.0

/* Only our own children are signalled, because their ids cannot be reused until we reap them. */
static int signal_children(int number, pid_t spared_group)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        process_info info;
        if (pid > 0 && read_process_info(pid, &info) && info.parent == getpid() &&
            info.group != spared_group)
            count += kill(pid, number) == 0;
    }
    closedir(processes);
    return count;
}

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
    /* Each round orphans the next generation, which then becomes ours. */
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
    const char *program = command[0];
    if (strcmp(program, SELF_PATH) == 0)
        command[0] = "pixring";
    execvp(program, command);
    int number = errno;
    console_warn("cannot run %s: %s. Check its name, its permissions and PATH.", program,
                 strerror(number));
    _exit(number == ENOENT ? 127 : 126);
}

/* Returns the child's status when it exits, or at once if everything must end. */
static int watch(pid_t child)
{
    sigset_t all;
    sigfillset(&all);
    for (;;) {
        int number = sigwaitinfo(&all, NULL);
        if (number == KEEPER_END_NOW)
            return 128 + SIGKILL;
        if (number == SIGTSTP)
            kill(-child, SIGSTOP);
        if (number == SIGTERM || number == SIGINT)
            kill(-child, number);
        if (number == SIGTERM || number == SIGCONT)
            kill(-child, SIGCONT);
        int status = 0;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == child)
                return shell_status(status);
        }
    }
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

int keeper_main(const char *launcher_pid, char **command)
{
    pid_t launcher = (pid_t)strtol(launcher_pid, NULL, 10);
    /* Not "pixring", so that killing the launcher by name leaves the keepers to clean up. */
    prctl(PR_SET_NAME, "pxr-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, KEEPER_END_NOW);
    int status = getppid() == launcher && await_go() ? keep(command) : 128 + SIGKILL;
    /* Every keeper tries. The last one finds the ring without users. */
    if (getppid() != launcher)
        pxr_reclaim();
    return status;
}
