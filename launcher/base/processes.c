#include "launcher/base/processes.h"

#include "launcher/base/text.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct process {
    pid_t pid, parent, group;
    char state;
    unsigned long blocked, caught; /* bit N - 1 for signal N */
} process;

static bool read_proc_file(pid_t pid, const char *name, char *text, size_t room)
{
    snprintf(text, room, "/proc/%d/%s", pid, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, room - 1, file)] = 0;
    fclose(file);
    return true;
}

static bool read_process(pid_t pid, process *out)
{
    enum { FIELDS_BEFORE_SIGNALS = 26 }; /* after the group; see proc(5) */
    char line[1024];
    /* The process's name comes first, and may itself hold parentheses. */
    const char *at = read_proc_file(pid, "stat", line, sizeof line) ? strrchr(line, ')') : NULL;
    int used = 0;
    out->pid = pid;
    if (!at || sscanf(at, ") %c %d %d%n", &out->state, &out->parent, &out->group, &used) != 3)
        return false;
    at += used;
    for (int field = 0; at && field < FIELDS_BEFORE_SIGNALS; field++)
        at = strchr(at + 1, ' ');
    return at && sscanf(at, "%lu %*s %lu", &out->blocked, &out->caught) == 2;
}

bool process_is_stopped(pid_t pid)
{
    process found;
    return read_process(pid, &found) && found.state == 'T';
}

/* `all` lists /proc, and is closed after the last child. */
static bool next_child(DIR *all, pid_t parent, process *child)
{
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && read_process(pid, child) && child->parent == parent)
            return true;
    }
    if (all)
        closedir(all);
    return false;
}

int process_rank(pid_t pid)
{
    static const char prefix[] = "PIXRING_RANK=";
    FILE *file = fopen(format_text("/proc/%d/environ", pid).text, "re");
    if (!file)
        return -1;
    char *variable = NULL;
    size_t size = 0;
    int rank = -1;
    while (rank < 0 && getdelim(&variable, &size, '\0', file) > 0) {
        if (strncmp(variable, prefix, strlen(prefix)) == 0)
            rank = (int)strtol(variable + strlen(prefix), NULL, 10);
    }
    free(variable);
    fclose(file);
    return rank;
}

int signal_children(int number, pid_t spared_group)
{
    int count = 0;
    process child;
    for (DIR *all = opendir("/proc"); next_child(all, getpid(), &child);)
        count += child.group != spared_group && kill(child.pid, number) == 0;
    return count;
}

/* A signal that is blocked is taken by sigwait(), which unblocks it for as long as it waits. */
static bool expects(const process *one, int number)
{
    char waiting_in[64];
    return (one->caught | one->blocked) >> (number - 1) & 1 ||
           (read_proc_file(one->pid, "wchan", waiting_in, sizeof waiting_in) &&
            strstr(waiting_in, "sigtimedwait"));
}

int signal_handlers(pid_t root, int number)
{
    int count = 0;
    process child;
    for (DIR *all = opendir("/proc"); next_child(all, root, &child);)
        count += expects(&child, number) ? kill(child.pid, number) == 0
                                         : signal_handlers(child.pid, number);
    return count;
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
