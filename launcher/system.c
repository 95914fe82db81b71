#include "system.h"

#include "text.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t first_signal;
static volatile sig_atomic_t urgent;

double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_seconds(double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

unsigned usable_cpus(void)
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) == 0)
        return (unsigned)CPU_COUNT(&set);
    return (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
}

static void note_stop(int number)
{
    static _Atomic double first_time;
    if (!first_signal) {
        first_signal = number;
        first_time = now_seconds();
    }
    /* timeout(1) sends its one signal twice, to the process and to its group. */
    if (number == SIGINT && now_seconds() - first_time > 0.1)
        urgent = 1;
}

void catch_stop_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        sigaction(numbers[i], NULL, &before);
        bool under_nohup = numbers[i] == SIGHUP && before.sa_handler == SIG_IGN;
        /* No SA_RESTART: a write to a stalled pipe must not hold up the stop. */
        if (!under_nohup)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = note_stop}, NULL);
    }
}

int stop_signal(void)
{
    return first_signal;
}

bool stop_is_urgent(void)
{
    return urgent;
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

bool read_process_info(pid_t pid, process_info *info)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/stat", pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    line[fread(line, 1, sizeof line - 1, file)] = 0;
    fclose(file);
    /* The process's name comes first, and may itself hold parentheses. */
    const char *fields = strrchr(line, ')');
    return fields && sscanf(fields, ") %c %d %d", &info->state, &info->parent, &info->group) == 3;
}

static int cannot_write(const char *path, pxr_error *error)
{
    return set_error(error, errno ? -errno : -EIO,
                     "cannot write %.512s: %s. Name a file in a writable folder with free space.",
                     path, strerror(errno));
}

int check_writable(const char *path, pxr_error *error)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return cannot_write(path, error);
    }
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    bool in_place = exists && !S_ISREG(status.st_mode);
    return access(in_place ? path : dirname(copy), W_OK) ? cannot_write(path, error) : 0;
}

static bool write_all(const char *path, const char *mode, const void *bytes, size_t size)
{
    FILE *file = fopen(path, mode);
    if (!file)
        return false;
    bool written = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && written;
}

int replace_file(const char *path, const void *bytes, size_t size, pxr_error *error)
{
    /* A rename would replace a link, pipe or device itself. */
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_all(path, "we", bytes, size) ? 0 : cannot_write(path, error);

    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.tmp", path, getpid());
    if (write_all(draft, "wxe", bytes, size) && rename(draft, path) == 0)
        return 0;
    int code = cannot_write(path, error);
    if (code != -EEXIST)
        unlink(draft);
    return code;
}
