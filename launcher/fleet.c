#include "fleet.h"

#include "child.h"
#include "console.h"
#include "game_collector.h"
#include "keeper.h"
#include "system.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#define CRASH_LOOP_FAILURES 5
#define FIRST_BACKOFF_SECONDS 0.1
#define HEALTHY_SECONDS 10.0
#define FLUSH_SECONDS 0.1

typedef struct member {
    child process;
    double due; /* when to start it, or INFINITY */
    double started;
    uint64_t written_at_start;
    uint32_t failures; /* in a row */
} member;

struct fleet {
    const options *given;
    uint32_t workers;
    member *members; /* the collectors by rank, then the learner */
    struct pollfd *polled;
    char *const *collector_command;
    char *builtin_command[5];
    char python[PATH_MAX + 16];
    pxr_ring *ring;
    uint64_t written;
    double flushed;
    bool retired;
    bool signalled;
    bool keeper_killed;
    fleet_status status;
};

static volatile sig_atomic_t suspend_asked;

static void note_signal(int number)
{
    if (number == SIGTSTP)
        suspend_asked = 1;
}

static void catch_signal(int number)
{
    sigaction(number, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART}, NULL);
}

static void find_python(char *path, size_t room)
{
    const char *chosen = getenv("PIXRING_PYTHON");
    char self[PATH_MAX] = "";
    bool located = readlink(SELF_PATH, self, sizeof self - 1) > 0;
    snprintf(path, room, "%s/python3", dirname(self));
    if (chosen && *chosen)
        snprintf(path, room, "%s", chosen);
    else if (!located || access(path, X_OK))
        snprintf(path, room, "python3");
}

static void choose_collector(fleet *self)
{
    char **words = self->builtin_command;
    self->collector_command = self->given->collector ? self->given->collector : words;
    if (self->given->env) {
        find_python(self->python, sizeof self->python);
        words[0] = self->python;
        words[1] = "-m";
        words[2] = "pixring._collect";
        words[3] = (char *)self->given->env;
    } else {
        words[0] = SELF_PATH;
        words[1] = GAME_WORD;
    }
}

/* 0 removes the variable, so that one inherited from an outer run cannot apply. */
static void export_count(const char *name, uint64_t count)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, count);
    if (count)
        setenv(name, text, 1);
    else
        unsetenv(name);
}

static void export_settings(const fleet *self, const char *ring_name)
{
    setenv("PIXRING_NAME", ring_name, 1);
    unsetenv("PIXRING_RANK");
    export_count("PIXRING_WORKERS", self->workers);
    export_count("PIXRING_SUPERVISED", 1);
    export_count("PIXRING_MEMORY", self->given->memory);
    export_count("PIXRING_CAPACITY", self->given->capacity);
    if (self->given->codec_given)
        setenv("PIXRING_CODEC", codec_names[self->given->codec], 1);
    else
        unsetenv("PIXRING_CODEC");
    /* Behind a pipe, Python would hold its output back. */
    setenv("PYTHONUNBUFFERED", "1", 0);
}

static void allow_descriptors(rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

fleet *fleet_create(const options *given, uint32_t workers, const char *ring_name)
{
    fleet *self = calloc(1, sizeof *self);
    member *members = calloc(workers + 1, sizeof *members);
    struct pollfd *polled = calloc((size_t)(workers + 1) * CHILD_PIPES, sizeof *polled);
    if (!self || !members || !polled) {
        free(self);
        free(members);
        free(polled);
        return NULL;
    }
    *self = (fleet){.given = given, .workers = workers, .members = members, .polled = polled};
    self->status.collectors_left = workers;
    for (uint32_t i = 0; i <= workers; i++)
        child_init(&members[i].process, i == workers, i);
    members[workers].due = INFINITY;
    choose_collector(self);
    export_settings(self, ring_name);
    allow_descriptors((rlim_t)workers * CHILD_PIPES + 256);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    catch_signal(SIGCHLD);
    catch_signal(SIGTSTP);
    return self;
}

/* The rank is not set with setenv(), because the built-in learner's thread may be running. */
static void start(fleet *self, member *one, char *const *command, uint32_t rank)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char variable[32];
    snprintf(variable, sizeof variable, "PIXRING_RANK=%u", rank);
    char **environment = calloc(count + 2, sizeof *environment);
    pxr_error error = {.message = "cannot start a process: out of memory. Lower -n."};
    if (environment) {
        memcpy(environment, environ, count * sizeof *environment);
        environment[count] = variable;
    }
    if (environment && child_start(&one->process, command, environment, &error) == 0)
        self->status.running++;
    else
        self->status.failed = console_fail(&error);
    free(environment);
    one->due = INFINITY;
    one->started = now_seconds();
    one->written_at_start = self->written;
}

void fleet_start_learner(fleet *self)
{
    member *learner = &self->members[self->workers];
    char *command[] = {"/bin/sh", "-c", (char *)self->given->learner, NULL};
    if (learner->started > 0)
        return;
    start(self, learner, command, 0);
    child_signal(&learner->process, KEEPER_GO);
}

/* A collector that does not expect the run's end dies with a traceback, which is no news. */
static void retire(fleet *self)
{
    for (uint32_t rank = 0; rank < self->workers && !self->retired; rank++)
        child_mute(&self->members[rank].process);
    self->retired = true;
}

static short_text describe_status(int status)
{
    short_text out;
    if (status > 128 && status < 128 + SIGRTMIN)
        snprintf(out.text, sizeof out.text, "%s", strsignal(status - 128));
    else
        snprintf(out.text, sizeof out.text, "failed");
    return out;
}

static void give_up(fleet *self, const member *one, int status)
{
    const child *process = &one->process;
    self->status.failed = true;
    if (one->failures < CRASH_LOOP_FAILURES) {
        console_warn("%s cannot start (exit status %d), and a restart would not help.",
                     process->label, status);
    } else {
        console_warn("giving up: %s failed %u times in a row, last with exit status %d. %s",
                     process->label, one->failures, status,
                     process->tail_used ? "Its last error output:" : "It printed no error.");
        child_show_tail(process);
    }
    if (self->given->env && status != EX_CONFIG && self->written == 0)
        console_warn("--env ran %s. Install pixring[gymnasium] there with pip, or set "
                     "PIXRING_PYTHON to a Python that has it.",
                     self->python);
    retire(self);
}

static void handle_crash(fleet *self, member *one, int status)
{
    bool was_healthy =
        now_seconds() - one->started >= HEALTHY_SECONDS && self->written > one->written_at_start;
    one->failures = was_healthy ? 1 : one->failures + 1;
    bool is_hopeless = status == EX_CONFIG || status == 126 || status == 127;
    if (is_hopeless || one->failures == CRASH_LOOP_FAILURES) {
        give_up(self, one, status);
        return;
    }
    double backoff = ldexp(FIRST_BACKOFF_SECONDS, (int)one->failures - 1);
    console_warn("%s: %s (exit status %d). Restarting it in %.1f s.", one->process.label,
                 describe_status(status).text, status, backoff);
    one->due = now_seconds() + backoff;
    self->status.restarts++;
}

static void handle_exit(fleet *self, member *one, int status)
{
    child_finish(&one->process);
    self->status.running--;
    if (one->process.is_learner) {
        bool by_us = self->signalled && (status == 128 + SIGTERM || status == 128 + SIGKILL);
        self->status.learner_exited = true;
        self->status.learner_status = by_us ? 0 : status;
        if (by_us && !stop_signal() && !self->status.failed)
            console_warn("the learner was still running, and was ended. --grace gives it longer.");
        else if (status && !by_us)
            console_warn("the learner: %s (exit status %d).", describe_status(status).text, status);
    } else if (status && !self->retired) {
        handle_crash(self, one, status);
    } else {
        self->status.collectors_left--;
        if (one->process.muted && status == 0)
            child_show_tail(&one->process);
    }
}

static void reap(fleet *self)
{
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (member *one = self->members; one <= self->members + self->workers; one++) {
            if (one->process.keeper == pid) {
                self->keeper_killed |= WIFSIGNALED(status);
                handle_exit(self, one, shell_status(status));
            }
        }
    }
}

static void signal_all(const fleet *self, int number)
{
    for (uint32_t i = 0; i <= self->workers; i++)
        child_signal(&self->members[i].process, number);
}

/* Ctrl-Z does not reach the children's groups by itself. */
static void suspend(const fleet *self)
{
    suspend_asked = 0;
    console_set_panel("");
    signal_all(self, SIGTSTP);
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    catch_signal(SIGTSTP);
    signal_all(self, SIGCONT);
}

void fleet_watch(fleet *self, pxr_ring *ring)
{
    self->ring = ring;
}

static void check_ring(fleet *self)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    if (self->ring)
        pxr_ring_get_stats(self->ring, &stats);
    self->written = stats.written;
    if (stats.shut_down)
        retire(self);
}

static void relay_output(fleet *self, double timeout)
{
    size_t count = (size_t)(self->workers + 1) * CHILD_PIPES;
    for (size_t i = 0; i < count; i++) {
        int fd = self->members[i / CHILD_PIPES].process.pipes[i % CHILD_PIPES].fd;
        self->polled[i] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
    poll(self->polled, count, (int)ceil(fmax(timeout, 0) * 1000));
    check_ring(self);
    for (size_t i = 0; i < count; i++) {
        if (self->polled[i].revents)
            child_read(&self->members[i / CHILD_PIPES].process, (int)(i % CHILD_PIPES));
    }
    if (console_is_live() && now_seconds() - self->flushed >= FLUSH_SECONDS) {
        child_flush(&self->members[self->workers].process);
        self->flushed = now_seconds();
    }
}

/*
 * Our own collectors never rest, so many of them would leave the learner almost no CPU time. They
 * are made nicer until together they weigh as much as one process per CPU.
 */
static void share_cpus(const fleet *self, const child *process)
{
    const double weight_per_level = 1.25;
    long levels = lround(log((double)self->workers / usable_cpus()) / log(weight_per_level));
    if (!self->given->collector && levels > 0 && process->keeper)
        setpriority(PRIO_PROCESS, (id_t)process->keeper,
                    getpriority(PRIO_PROCESS, 0) + (int)levels);
}

static void start_due_collectors(fleet *self)
{
    double now = now_seconds();
    const member *end = self->members + self->workers;
    for (member *one = self->members; one < end; one++) {
        if (one->due <= now && !self->retired && !self->status.failed && !stop_signal())
            start(self, one, self->collector_command, (uint32_t)(one - self->members));
    }
    for (const member *one = self->members; one < end; one++) {
        if (one->started < now)
            continue;
        share_cpus(self, &one->process);
        child_signal(&one->process, KEEPER_GO);
    }
}

void fleet_poll(fleet *self, double timeout)
{
    start_due_collectors(self);
    relay_output(self, timeout);
    reap(self);
    if (suspend_asked)
        suspend(self);
}

const fleet_status *fleet_get_status(const fleet *self)
{
    return &self->status;
}

static void await_exits(fleet *self, double seconds)
{
    double deadline = now_seconds() + seconds;
    while (self->status.running && now_seconds() < deadline && !stop_is_urgent())
        fleet_poll(self, 0.02);
}

void fleet_stop(fleet *self, double patience)
{
    retire(self);
    await_exits(self, patience);
    self->signalled = true;
    signal_all(self, SIGTERM);
    await_exits(self, self->given->grace);
    signal_all(self, KEEPER_END_NOW);
    while (self->status.running) {
        signal_all(self, SIGCONT); /* in case someone stopped a keeper */
        fleet_poll(self, 0.02);
    }
    /* A killed keeper leaves its processes to us. Any in our group were inherited at exec. */
    if (self->keeper_killed)
        kill_descendants(getpgrp());
}

void fleet_free(fleet *self)
{
    free(self->polled);
    free(self->members);
    free(self);
}
