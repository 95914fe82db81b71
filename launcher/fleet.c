#include "fleet.h"

#include "child.h"
#include "console.h"
#include "game_collector.h"
#include "keeper.h"
#include "outlet.h"
#include "processes.h"
#include "system.h"

#include <errno.h>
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
#define FULL_OUTPUT_POLL_SECONDS 0.005
#define QUIET_STOP_SECONDS 2.0

typedef struct member {
    child process;
    double due; /* when to start it, or INFINITY */
    double started;
    uint64_t written_at_start;
    uint32_t failures; /* in a row */
    bool terminated;   /* we had to send it SIGTERM */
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
    uint64_t written_before; /* by earlier runs on a kept ring */
    double flushed;
    bool retired;
    bool told_nice;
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

/* NULL removes the variable, so that one inherited from an outer run cannot apply. */
static void export_text(const char *name, const char *text)
{
    if (text ? setenv(name, text, 1) : unsetenv(name))
        allocated(NULL);
}

static void export_count(const char *name, uint64_t count)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, count);
    export_text(name, count ? text : NULL);
}

static void export_settings(const fleet *self, const char *ring_name)
{
    export_text("PIXRING_NAME", ring_name);
    export_text("PIXRING_RANK", NULL);
    export_count("PIXRING_WORKERS", self->workers);
    export_count("PIXRING_SUPERVISED", 1);
    export_count("PIXRING_MEMORY", self->given->memory);
    export_count("PIXRING_CAPACITY", self->given->capacity);
    export_text("PIXRING_CODEC", self->given->codec_given ? codec_names[self->given->codec] : NULL);
    /* Behind a pipe, Python would hold its output back. */
    if (!getenv("PYTHONUNBUFFERED"))
        export_text("PYTHONUNBUFFERED", "1");
}

/* If this fails, child_start() names the limit when it is reached. */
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
    fleet *self = allocated(malloc(sizeof *self));
    member *members = allocated(calloc(workers + 1, sizeof *members));
    struct pollfd *polled = allocated(calloc((size_t)(workers + 1) * CHILD_PIPES, sizeof *polled));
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
    char **environment = allocated(calloc(count + 2, sizeof *environment));
    memcpy(environment, environ, count * sizeof *environment);
    environment[count] = variable;
    pxr_error error;
    if (child_start(&one->process, command, environment, &error) == 0)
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
    if (self->given->env && status != EX_CONFIG && self->written == self->written_before)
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
        self->status.learner_exited = true;
        self->status.learner_status = one->terminated && !status ? 128 + SIGTERM : status;
        if (one->terminated)
            console_warn("the learner was still running, and was ended. --grace gives it longer.");
        else if (status)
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
    outlet_drain(console_out(), FLUSH_SECONDS);
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    catch_signal(SIGTSTP);
    signal_all(self, SIGCONT);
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

void fleet_watch(fleet *self, pxr_ring *ring, uint64_t written_before)
{
    self->ring = ring;
    self->written = self->written_before = written_before;
}

static child_pipe *pipe_at(const fleet *self, size_t i)
{
    return &self->members[i / CHILD_PIPES].process.pipes[i % CHILD_PIPES];
}

/* A pipe is left unread while its output has no room, so a slow reader slows only its child. */
static void relay_output(fleet *self, double timeout)
{
    bool is_full[CHILD_PIPES] = {console_is_full(false), console_is_full(true)};
    if (is_full[CHILD_STDOUT] || is_full[CHILD_STDERR])
        timeout = fmin(timeout, FULL_OUTPUT_POLL_SECONDS);
    size_t pipes = (size_t)(self->workers + 1) * CHILD_PIPES;
    /* Only open pipes are listed, because poll() refuses a list longer than ulimit -n. */
    size_t count = 0;
    for (size_t i = 0; i < pipes; i++) {
        if (pipe_at(self, i)->fd >= 0 && !is_full[i % CHILD_PIPES])
            self->polled[count++] = (struct pollfd){.fd = pipe_at(self, i)->fd, .events = POLLIN};
    }
    poll(self->polled, count, (int)ceil(fmax(timeout, 0) * 1000));
    check_ring(self);
    for (size_t i = 0, listed = 0; listed < count; i++) {
        if (pipe_at(self, i)->fd == self->polled[listed].fd && self->polled[listed++].revents)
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
static void share_cpus(fleet *self, const child *process)
{
    const double weight_per_level = 1.25;
    long levels = lround(log((double)self->workers / usable_cpus()) / log(weight_per_level));
    if (self->given->collector || levels <= 0 || !process->keeper)
        return;
    int nice = getpriority(PRIO_PROCESS, 0) + (int)levels;
    if (setpriority(PRIO_PROCESS, (id_t)process->keeper, nice) && !self->told_nice) {
        console_warn("cannot make the collectors nicer (%s), so they may starve the learner.",
                     strerror(errno));
        self->told_nice = true;
    }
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

static void pass_on_warnings(const fleet *self)
{
    pid_t keeper = self->members[self->workers].process.keeper;
    for (int number; (number = take_warning_signal());) {
        if (!keeper || !signal_handlers(keeper, number))
            console_warn("ignored signal %d (%s), as no learner has a handler for it.", number,
                         strsignal(number));
    }
}

void fleet_poll(fleet *self, double timeout)
{
    start_due_collectors(self);
    relay_output(self, timeout);
    reap(self);
    pass_on_warnings(self);
    if (suspend_asked)
        suspend(self);
}

const fleet_status *fleet_get_status(const fleet *self)
{
    return &self->status;
}

/* `waited` counts from the start of the stop. */
static void press(const fleet *self, member *one, double waited)
{
    double grace =
        one->process.is_learner ? self->given->learner_grace : self->given->collector_grace;
    double patience = self->ring ? grace : 0;
    if (!one->terminated && (waited >= patience || stop_is_urgent())) {
        child_signal(&one->process, SIGTERM);
        one->terminated = true;
    }
    if (waited >= patience + grace || stop_is_urgent()) {
        child_signal(&one->process, KEEPER_END_NOW);
        child_signal(&one->process, SIGCONT); /* in case someone stopped the keeper */
    }
}

void fleet_stop(fleet *self)
{
    retire(self);
    const member *learner = &self->members[self->workers];
    bool told = false;
    for (double began = now_seconds(); self->status.running; fleet_poll(self, 0.02)) {
        double waited = now_seconds() - began;
        for (member *one = self->members; one <= learner; one++)
            press(self, one, waited);
        if (!told && waited > QUIET_STOP_SECONDS && learner->process.keeper &&
            !learner->terminated) {
            console_warn("giving the learner up to %g s to finish. Ctrl-C twice ends it now.",
                         self->given->learner_grace);
            told = true;
        }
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
