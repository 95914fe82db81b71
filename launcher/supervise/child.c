#include "launcher/supervise/child.h"

#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/supervise/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void child_init(child *self, bool is_learner, uint32_t rank)
{
    self->is_learner = is_learner;
    self->rank = is_learner ? 0 : rank;
    self->pipes[CHILD_STDOUT].fd = self->pipes[CHILD_STDERR].fd = -1;
    if (is_learner)
        snprintf(self->label, sizeof self->label, "the learner");
    else
        snprintf(self->label, sizeof self->label, "collector %u", rank);
}

/* Returns 0 or a positive errno, as posix_spawn does. */
static int spawn_keeper(child *self, char *const *command, const int outputs[CHILD_PIPES])
{
    size_t words = 0;
    while (command[words])
        words++;
    long_text launcher = format_text("%d", getpid());
    long_text rank = format_text("%u", self->rank);
    long_text restarts = format_text("%u", self->starts++);
    char *head[] = {"pxr-keeper", KEEPER_WORD, launcher.text, rank.text, restarts.text};
    char **argv = allocated(calloc(COUNT_OF(head) + words + 1, sizeof *argv));
    memcpy(mempcpy(argv, head, sizeof head), command, words * sizeof *argv);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    int number = posix_spawn_file_actions_adddup2(&files, outputs[CHILD_STDOUT], STDOUT_FILENO);
    if (!number)
        number = posix_spawn_file_actions_adddup2(&files, outputs[CHILD_STDERR], STDERR_FILENO);
    if (!number && !self->is_learner)
        number = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

    /*
     * In a group of its own it misses Ctrl-C, which lets the launcher stop things in order. The
     * learner gets a session too, or reading the terminal from outside the foreground would stop
     * it.
     */
    short apart = self->is_learner ? POSIX_SPAWN_SETSID : POSIX_SPAWN_SETPGROUP;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, apart | POSIX_SPAWN_SETSIGMASK);

    pid_t keeper = 0;
    if (!number)
        number = posix_spawn(&keeper, SELF_PATH, &files, &attributes, argv, environ);
    self->keeper = number ? 0 : keeper;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    free(argv);
    return number;
}

int child_start(child *self, char *const *command, pxr_error *error)
{
    int outputs[CHILD_PIPES] = {-1, -1};
    int number = 0;
    for (int i = 0; i < CHILD_PIPES && !number; i++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
            number = errno;
        self->pipes[i].fd = ends[0];
        outputs[i] = ends[1];
    }
    self->tail_used = 0;
    if (!number)
        number = spawn_keeper(self, command, outputs);
    for (int i = 0; i < CHILD_PIPES; i++) {
        if (outputs[i] >= 0)
            close(outputs[i]);
    }
    if (!number)
        return 0;
    child_finish(self);
    return set_error(error, -number, "cannot start %s: %s. Lower -n, or raise ulimit -u and -n.",
                     self->label, strerror(number));
}

void child_signal(const child *self, int number)
{
    if (self->keeper)
        kill(self->keeper, number);
}

static void remember(child *self, const char *bytes, size_t size)
{
    size_t fresh = size < sizeof self->tail ? size : sizeof self->tail;
    size_t room = sizeof self->tail - fresh;
    size_t kept = self->tail_used < room ? self->tail_used : room;
    memmove(self->tail, self->tail + self->tail_used - kept, kept);
    memcpy(self->tail + kept, bytes + size - fresh, fresh);
    self->tail_used = kept + fresh;
}

static void relay_lines(const child *self, int which, const char *bytes, size_t size)
{
    char prefix[sizeof self->label + 4] = "";
    if (which == CHILD_STDERR && !self->is_learner)
        snprintf(prefix, sizeof prefix, "[%s] ", self->label);
    for (const char *end = bytes + size; bytes < end;) {
        const char *newline = memchr(bytes, '\n', (size_t)(end - bytes));
        size_t length = (size_t)((newline ? newline + 1 : end) - bytes);
        console_relay(&self->pipes[which], which == CHILD_STDERR, prefix, bytes, length);
        bytes += length;
    }
}

/* Pass on the first `size` bytes that the pipe has buffered. */
static void relay(child *self, int which, size_t size)
{
    child_pipe *pipe = &self->pipes[which];
    if (which == CHILD_STDERR)
        remember(self, pipe->line, size);
    if (which == CHILD_STDOUT || !self->muted)
        relay_lines(self, which, pipe->line, size);
    pipe->used -= size;
    memmove(pipe->line, pipe->line + size, pipe->used);
}

static void close_pipe(child *self, int which)
{
    child_pipe *pipe = &self->pipes[which];
    relay(self, which, pipe->used);
    if (pipe->fd >= 0)
        close(pipe->fd);
    pipe->fd = -1;
}

bool child_read(child *self, int which)
{
    child_pipe *pipe = &self->pipes[which];
    if (pipe->fd < 0)
        return false;
    ssize_t count = read(pipe->fd, pipe->line + pipe->used, sizeof pipe->line - pipe->used);
    if (count == 0)
        close_pipe(self, which);
    if (count <= 0)
        return false;
    pipe->used += (size_t)count;
    const char *newline = memrchr(pipe->line, '\n', pipe->used);
    if (newline)
        relay(self, which, (size_t)(newline + 1 - pipe->line));
    else if (pipe->used == sizeof pipe->line)
        relay(self, which, pipe->used);
    return true;
}

void child_flush(child *self)
{
    for (int i = 0; i < CHILD_PIPES; i++)
        relay(self, i, self->pipes[i].used);
}

void child_finish(child *self)
{
    /* Bounded, because the strays of a killed keeper may still be writing. */
    enum { MOST_READS = 512 };
    for (int i = 0; i < CHILD_PIPES; i++) {
        for (int reads = 0; reads < MOST_READS && child_read(self, i);)
            reads++;
        close_pipe(self, i);
    }
    self->keeper = 0;
}

void child_mute(child *self)
{
    self->muted = true;
    self->tail_used = 0;
}

void child_show_tail(const child *self)
{
    const char *start = self->tail;
    const char *newline = memchr(start, '\n', sizeof self->tail - 1);
    if (self->tail_used == sizeof self->tail && newline)
        start = newline + 1;
    relay_lines(self, CHILD_STDERR, start, self->tail_used - (size_t)(start - self->tail));
}
