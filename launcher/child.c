#include "child.h"

#include "console.h"
#include "keeper.h"
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void child_init(child *process, bool is_learner, uint32_t rank)
{
    process->is_learner = is_learner;
    process->pipes[CHILD_STDOUT].fd = process->pipes[CHILD_STDERR].fd = -1;
    if (is_learner)
        snprintf(process->label, sizeof process->label, "the learner");
    else
        snprintf(process->label, sizeof process->label, "collector %u", rank);
}

/* Returns 0 or a positive errno, as posix_spawn does. */
static int spawn_keeper(child *process, char *const *command, char *const *environment,
                        const int outputs[CHILD_PIPES])
{
    size_t words = 0;
    while (command[words])
        words++;
    char **argv = allocated(calloc(words + 4, sizeof *argv));
    char launcher[16];
    snprintf(launcher, sizeof launcher, "%d", getpid());
    argv[0] = "pxr-keeper";
    argv[1] = KEEPER_WORD;
    argv[2] = launcher;
    memcpy(argv + 3, command, words * sizeof *argv);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    int number = posix_spawn_file_actions_adddup2(&files, outputs[CHILD_STDOUT], STDOUT_FILENO);
    if (!number)
        number = posix_spawn_file_actions_adddup2(&files, outputs[CHILD_STDERR], STDERR_FILENO);
    if (!number && !process->is_learner)
        number = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

    /*
     * In a group of its own it misses Ctrl-C, which lets the launcher stop things in order. The
     * learner gets a session too, or reading the terminal from outside the foreground would stop
     * it.
     */
    short apart = process->is_learner ? POSIX_SPAWN_SETSID : POSIX_SPAWN_SETPGROUP;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, apart | POSIX_SPAWN_SETSIGMASK);

    pid_t keeper = 0;
    if (!number)
        number = posix_spawn(&keeper, SELF_PATH, &files, &attributes, argv, environment);
    process->keeper = number ? 0 : keeper;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    free(argv);
    return number;
}

int child_start(child *process, char *const *command, char *const *environment, pxr_error *error)
{
    int outputs[CHILD_PIPES] = {-1, -1};
    int number = 0;
    for (int i = 0; i < CHILD_PIPES && !number; i++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
            number = errno;
        process->pipes[i].fd = ends[0];
        outputs[i] = ends[1];
    }
    process->tail_used = 0;
    if (!number)
        number = spawn_keeper(process, command, environment, outputs);
    for (int i = 0; i < CHILD_PIPES; i++) {
        if (outputs[i] >= 0)
            close(outputs[i]);
    }
    if (!number)
        return 0;
    child_finish(process);
    return set_error(error, -number, "cannot start %s: %s. Lower -n, or raise ulimit -u and -n.",
                     process->label, strerror(number));
}

void child_signal(const child *process, int number)
{
    if (process->keeper)
        kill(process->keeper, number);
}

static void remember(child *process, const char *bytes, size_t size)
{
    size_t fresh = size < sizeof process->tail ? size : sizeof process->tail;
    size_t room = sizeof process->tail - fresh;
    size_t kept = process->tail_used < room ? process->tail_used : room;
    memmove(process->tail, process->tail + process->tail_used - kept, kept);
    memcpy(process->tail + kept, bytes + size - fresh, fresh);
    process->tail_used = kept + fresh;
}

static void relay_lines(const child *process, int which, const char *bytes, size_t size)
{
    char prefix[sizeof process->label + 4] = "";
    if (which == CHILD_STDERR && !process->is_learner)
        snprintf(prefix, sizeof prefix, "[%s] ", process->label);
    for (const char *end = bytes + size; bytes < end;) {
        const char *newline = memchr(bytes, '\n', (size_t)(end - bytes));
        size_t length = (size_t)((newline ? newline + 1 : end) - bytes);
        console_relay(&process->pipes[which], which == CHILD_STDERR, prefix, bytes, length);
        bytes += length;
    }
}

/* Pass on the first `size` bytes that the pipe has buffered. */
static void relay(child *process, int which, size_t size)
{
    child_pipe *pipe = &process->pipes[which];
    if (which == CHILD_STDERR)
        remember(process, pipe->line, size);
    if (which == CHILD_STDOUT || !process->muted)
        relay_lines(process, which, pipe->line, size);
    pipe->used -= size;
    memmove(pipe->line, pipe->line + size, pipe->used);
}

static void close_pipe(child *process, int which)
{
    child_pipe *pipe = &process->pipes[which];
    relay(process, which, pipe->used);
    if (pipe->fd >= 0)
        close(pipe->fd);
    pipe->fd = -1;
}

bool child_read(child *process, int which)
{
    child_pipe *pipe = &process->pipes[which];
    if (pipe->fd < 0)
        return false;
    ssize_t count = read(pipe->fd, pipe->line + pipe->used, sizeof pipe->line - pipe->used);
    if (count == 0)
        close_pipe(process, which);
    if (count <= 0)
        return false;
    pipe->used += (size_t)count;
    const char *newline = memrchr(pipe->line, '\n', pipe->used);
    if (newline)
        relay(process, which, (size_t)(newline + 1 - pipe->line));
    else if (pipe->used == sizeof pipe->line)
        relay(process, which, pipe->used);
    return true;
}

void child_flush(child *process)
{
    for (int i = 0; i < CHILD_PIPES; i++)
        relay(process, i, process->pipes[i].used);
}

void child_finish(child *process)
{
    /* Bounded, because the strays of a killed keeper may still be writing. */
    enum { MOST_READS = 512 };
    for (int i = 0; i < CHILD_PIPES; i++) {
        for (int reads = 0; reads < MOST_READS && child_read(process, i);)
            reads++;
        close_pipe(process, i);
    }
    process->keeper = 0;
}

void child_mute(child *process)
{
    process->muted = true;
    process->tail_used = 0;
}

void child_show_tail(const child *process)
{
    const char *start = process->tail;
    const char *newline = memchr(start, '\n', sizeof process->tail - 1);
    if (process->tail_used == sizeof process->tail && newline)
        start = newline + 1;
    relay_lines(process, CHILD_STDERR, start, process->tail_used - (size_t)(start - process->tail));
}
