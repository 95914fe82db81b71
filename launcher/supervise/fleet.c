#include "launcher/supervise/fleet.h"

#include "launcher/base/processes.h"
#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/outlet.h"
#include "launcher/supervise/child.h"
#include "launcher/supervise/keeper.h"

#include <errno.h>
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

struct fleet {
    const session_plan *plan;
    fleet_stats *stats;
    char *const *collector_command;
    struct pollfd *polled;
    pxr_ring *ring;
    uint64_t written;
    uint64_t written_before; /* by earlier runs on a kept ring */
    double flushed;
    bool retired;
    bool told_nice;
    bool keeper_killed;
    child *learner;   /* the last of the children */
    child children[]; /* the collectors by rank, then the learner */
};

/* If this fails, child_start() names the limit when it is reached. */
static void allow_descriptors(rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

fleet *fleet_create(const session_plan *plan, const char *ring_name, fleet_stats *stats)
{
    size_t count = (size_t)plan->collectors + 1;
    fleet *self = allocated(calloc(1, sizeof *self + count * sizeof(child)));
    *self = (fleet){.plan = plan,
                    .stats = stats,
                    .collector_command = plan_collector_command(plan),
                    .polled = allocated(calloc(count * CHILD_PIPES, sizeof(struct pollfd))),
                    .learner = &self->children[plan->collectors]};
    *stats = (fleet_stats){.collectors_left = plan->collectors};
    for (uint32_t rank = 0; rank < count; rank++)
        child_init(&self->children[rank], rank == plan->collectors, rank);
    plan_export(plan, ring_name);
    allow_descriptors(count * CHILD_PIPES + 256);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* if it is refused, the keepers say so */
    signal_catch(SIGCHLD);
    signal_catch(SIGTSTP);
    return self;
}

static void start(fleet *self, child *one, char *const *command)
{
    pxr_error error;
    if (child_start(one, command, &error) == 0)
        self->stats->running++;
    else
        self->stats->failed = console_fail(&error);
    one->due = INFINITY;
    one->started = now_seconds();
    one->written_at_start = self->written;
}

void fleet_start_learner(fleet *self)
{
    if (self->learner->started > 0)
        return;
    start(self, self->learner, (char *[]){"/bin/sh", "-c", (char *)self->plan->learner, NULL});
    child_signal(self->learner, KEEPER_GO);
}

/* A collector that does not expect the run's end dies with a traceback, which is no news. */
static void retire(fleet *self)
{
    for (child *one = self->children; one < self->learner && !self->retired; one++)
        child_mute(one);
    self->retired = true;
}

static const char *describe_status(int status)
{
    return status > 128 && status < 128 + SIGRTMIN ? strsignal(status - 128) : "failed";
}

static void give_up(fleet *self, const child *one, int status)
{
    self->stats->failed = true;
    if (one->failures < CRASH_LOOP_FAILURES) {
        console_warn("%s cannot start (exit status %d), and a restart would not help.", one->label,
                     status);
    } else {
        console_warn("giving up: %s failed %u times in a row, last with exit status %d. %s",
                     one->label, one->failures, status,
                     one->tail_used ? "Its last error output:" : "It printed no error.");
        child_show_tail(one);
    }
    if (self->plan->env && status != EX_CONFIG && self->written == self->written_before)
        console_warn("--env ran %s. Install pixring there with its gymnasium extra, or set "
                     "PIXRING_PYTHON to a Python that has it.",
                     self->collector_command[0]);
    retire(self);
}

static void handle_crash(fleet *self, child *one, int status)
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
    console_warn("%s: %s (exit status %d). Restarting it in %.1f s.", one->label,
                 describe_status(status), status, backoff);
    one->due = now_seconds() + backoff;
    self->stats->restarts++;
}

static void handle_exit(fleet *self, child *one, int status)
{
    child_finish(one);
    self->stats->running--;
    if (one->is_learner) {
        self->stats->learner_exited = true;
        self->stats->learner_status = one->terminated && !status ? 128 + SIGTERM : status;
        if (one->terminated)
            console_warn("the learner was still running, and was ended. --grace gives it longer.");
        else if (status)
            console_warn("the learner: %s (exit status %d).", describe_status(status), status);
    } else if (status && !self->retired) {
        handle_crash(self, one, status);
    } else {
        self->stats->collectors_left--;
        if (one->muted && status == 0)
            child_show_tail(one);
    }
}

static void reap(fleet *self)
{
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (child *one = self->children; one <= self->learner; one++) {
            if (one->keeper == pid) {
                self->keeper_killed |= WIFSIGNALED(status);
                handle_exit(self, one, shell_status(status));
            }
        }
    }
}

static void signal_all(const fleet *self, int number)
{
    for (const child *one = self->children; one <= self->learner; one++)
        child_signal(one, number);
}

/* Ctrl-Z does not reach the children's groups by itself. */
static void suspend(const fleet *self)
{
    console_set_panel("");
    signal_all(self, SIGTSTP);
    outlet_drain(console_out(), FLUSH_SECONDS);
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    signal_catch(SIGTSTP);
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

/* A pipe is left unread while its output has no room, so a slow reader slows only its child. */
static void relay_output(fleet *self, double timeout)
{
    bool is_full[CHILD_PIPES] = {console_is_full(false), console_is_full(true)};
    if (is_full[CHILD_STDOUT] || is_full[CHILD_STDERR])
        timeout = fmin(timeout, FULL_OUTPUT_POLL_SECONDS);
    /* Only open pipes are listed, because poll() refuses a list longer than ulimit -n. */
    struct pollfd *end = self->polled;
    for (const child *one = self->children; one <= self->learner; one++) {
        for (int i = 0; i < CHILD_PIPES; i++) {
            if (one->pipes[i].fd >= 0 && !is_full[i])
                *end++ = (struct pollfd){.fd = one->pipes[i].fd, .events = POLLIN};
        }
    }
    poll(self->polled, (nfds_t)(end - self->polled), (int)ceil(fmax(timeout, 0) * 1000));
    check_ring(self);
    const struct pollfd *next = self->polled;
    for (child *one = self->children; one <= self->learner; one++) {
        for (int i = 0; i < CHILD_PIPES && next < end; i++) {
            if (one->pipes[i].fd == next->fd && next++->revents)
                child_read(one, i);
        }
    }
    if (console_is_live() && now_seconds() - self->flushed >= FLUSH_SECONDS) {
        child_flush(self->learner);
        self->flushed = now_seconds();
    }
}

/*
 * Our own collectors never rest, so many of them would leave the learner almost no CPU time. They
 * are made nicer until together they weigh as much as one process per CPU.
 */
static void share_cpus(fleet *self, const child *one)
{
    const double weight_per_level = 1.25;
    long levels =
        lround(log((double)self->plan->collectors / pxr_usable_cpus()) / log(weight_per_level));
    if (self->plan->command || levels <= 0 || !one->keeper)
        return;
    int nice = getpriority(PRIO_PROCESS, 0) + (int)levels;
    if (setpriority(PRIO_PROCESS, (id_t)one->keeper, nice) && !self->told_nice) {
        console_warn("cannot make the collectors nicer (%s), so they may starve the learner.",
                     strerror(errno));
        self->told_nice = true;
    }
}

static void start_due_collectors(fleet *self)
{
    double now = now_seconds();
    for (child *one = self->children; one < self->learner; one++) {
        if (one->due <= now && !self->retired && !self->stats->failed && !stop_signal())
            start(self, one, self->collector_command);
    }
    for (const child *one = self->children; one < self->learner; one++) {
        if (one->started < now)
            continue;
        share_cpus(self, one);
        child_signal(one, KEEPER_GO);
    }
}

static void pass_on_warnings(const fleet *self)
{
    pid_t keeper = self->learner->keeper;
    for (int number; (number = signal_take_warning());) {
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
    if (signal_take(SIGTSTP))
        suspend(self);
}

/* `waited` counts from the start of the stop. */
static void press(const fleet *self, child *one, double waited)
{
    double grace = plan_grace(self->plan, one->is_learner);
    double patience = self->ring ? grace : 0;
    if (!one->terminated && (waited >= patience || stop_is_urgent())) {
        child_signal(one, SIGTERM);
        one->terminated = true;
    }
    if (waited >= patience + grace || stop_is_urgent()) {
        child_signal(one, KEEPER_END_NOW);
        child_signal(one, SIGCONT); /* in case someone stopped the keeper */
    }
}

void fleet_stop(fleet *self)
{
    retire(self);
    const child *learner = self->learner;
    bool told = false;
    for (double began = now_seconds(); self->stats->running; fleet_poll(self, 0.02)) {
        double waited = now_seconds() - began;
        for (child *one = self->children; one <= learner; one++)
            press(self, one, waited);
        if (!told && waited > QUIET_STOP_SECONDS && learner->keeper && !learner->terminated) {
            console_warn("giving the learner up to %g s to finish. Ctrl-C twice ends it now.",
                         plan_grace(self->plan, true));
            told = true;
        }
    }
    /* A killed keeper leaves its processes to us. Any in our group were inherited at exec. */
    if (self->keeper_killed)
        kill_descendants(getpgrp());
    free(self->polled);
    free(self);
}
