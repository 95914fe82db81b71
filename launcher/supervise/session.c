#include "launcher/supervise/session.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/outlet.h"
#include "launcher/display/storage.h"
#include "launcher/game/collector.h"
#include "launcher/supervise/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_MEMORY (512ULL << 20)
#define START_UP_POLL_SECONDS 0.01
#define POLL_SECONDS 0.1
#define PANEL_SECONDS 0.5
#define SLOW_START_SECONDS 30.0
#define NAME_PATIENCE_SECONDS 5.0
#define STARVED_NS 1000000000U

typedef struct session {
    const session_plan *plan;
    session_result *result;
    fleet *fleet;
    pxr_ring *ring;
    learner *builtin;
    learner *server; /* built in too, with --policy */
    learner_stats served;
    checkpoint checkpoint;
    reading now;
    double launched;
    double first_step;  /* when it was seen, or 0 */
    double ready_since; /* when start-up ended, or 0 */
    bool measuring;
    bool failed;
    bool told_slow;
    reading collectors_done; /* its time is 0 until they are */
    monitor view;
    monitor measured; /* updated at each end of the measured interval */
    double next_progress;
} session;

static void fail(session *self, const pxr_error *error)
{
    console_fail(error);
    self->failed = true;
}

static int check_name_is_free(const char *name, pxr_error *error)
{
    pxr_ring_entry entry = {.size = sizeof entry};
    for (const char *after = NULL; pxr_ring_list(after, &entry, error) == 0; after = entry.name) {
        if (entry.in_use && strcmp(entry.name, name) == 0)
            return set_error(error, -EBUSY,
                             "the ring \"%s\" is in use. Choose another --name, or stop its users.",
                             name);
    }
    return error->code == -ENOENT ? 0 : error->code;
}

/*
 * A run ends with a shutdown, so it must not take over a ring that others are using. But the
 * processes of a job that was just killed take a moment to go.
 */
static int await_free_name(const char *name, pxr_error *error)
{
    double deadline = now_seconds() + NAME_PATIENCE_SECONDS;
    int code = check_name_is_free(name, error);
    if (code == -EBUSY)
        console_warn("waiting up to %g s for the users of \"%s\" to exit.", NAME_PATIENCE_SECONDS,
                     name);
    while (code == -EBUSY && now_seconds() < deadline && !stop_signal()) {
        sleep_seconds(POLL_SECONDS);
        code = check_name_is_free(name, error);
    }
    return code;
}

/* If there is a ring already, this checks that it is the game's. */
static int create_game_ring(session *self, pxr_error *error)
{
    pxr_ring_options wanted = PXR_RING_OPTIONS_INIT;
    wanted.name = self->result->name.text;
    wanted.capacity = self->plan->capacity;
    bool has_size = self->plan->memory || wanted.capacity || self->ring;
    wanted.memory = has_size ? self->plan->memory : DEFAULT_MEMORY;
    wanted.codec = self->plan->codec;
    wanted.max_error = (uint32_t)self->plan->max_error;
    wanted.quality = (uint32_t)self->plan->quality;
    wanted.streams = plan_streams(self->plan);
    wanted.memfd_ok = true;
    wanted.exist_ok = self->ring != NULL;
    pxr_ring *ring = NULL;
    int code = game_ring_create(&wanted, &ring, error);
    if (self->ring)
        pxr_ring_close(self->ring);
    self->ring = ring;
    return code;
}

/* Leaves the ring NULL if it is for a child to create. */
static int find_ring(session *self, pxr_error *error)
{
    int code = pxr_ring_open(self->result->name.text, &self->ring, error);
    return code == -ENOENT ? 0 : code;
}

/* Children that open a kept ring without connecting would never compare the flags with it. */
static int check_kept_ring(session *self, pxr_error *error)
{
    const session_plan *plan = self->plan;
    pxr_ring_stats has = take_reading(self->ring).stats;
    image_loss loss = largest_loss(pxr_ring_schema(self->ring));
    const char *flag = NULL;
    if (plan->memory && plan->memory != has.bytes_limit)
        flag = "--memory";
    else if (plan->capacity && plan->capacity != has.capacity)
        flag = "--capacity";
    else if (plan->has_codec && plan->codec != has.codec)
        flag = "--codec";
    else if (plan->has_max_error && plan->max_error != loss.max_error)
        flag = "--max-error";
    else if (plan->quality && plan->quality != loss.quality)
        flag = "--quality";
    if (!flag)
        return 0;
    return set_error(error, -EINVAL,
                     "the kept ring \"%s\" has another %s, which `pixring info` shows. Give that, "
                     "or choose another --name.",
                     pxr_ring_name(self->ring), flag);
}

static int prepare_ring(session *self, pxr_error *error)
{
    char *name = self->result->name.text;
    self->result->name = self->plan->name ? format_text("%s", self->plan->name)
                                          : format_text("run-%s", unique_text().text);
    int code = self->plan->name ? await_free_name(name, error) : 0;
    if (code)
        return code;
    pxr_reclaim();
    bool is_game = !self->plan->command && !self->plan->env;
    code = is_game ? 0 : find_ring(self, error);
    if (code == 0 && self->ring)
        code = check_kept_ring(self, error);
    if (code == 0)
        code = checkpoint_resume(&self->checkpoint, name, &self->ring, error);
    if (code == 0 && self->ring)
        self->result->origin = take_reading(self->ring);
    return code == 0 && is_game ? create_game_ring(self, error) : code;
}

/* Otherwise each refused collector would name the memory for just one writer more. */
static int check_room_for_collectors(const session *self, pxr_error *error)
{
    pxr_ring_stats stats = take_reading(self->ring).stats;
    uint32_t streams = plan_streams(self->plan);
    if (self->plan->command || !stats.writers_max || streams <= stats.writers_max)
        return 0;
    uint64_t mebibytes = (stats.bytes_limit / stats.writers_max * streams >> 20) + 1;
    return set_error(
        error, -ENOBUFS,
        "a ring of %s has room for %u environments, not %u. Lower -n or --envs, or give "
        "--memory %" PRIu64 "MiB or more.",
        size_text(stats.bytes_limit).text, stats.writers_max, streams, mebibytes);
}

static int adopt_ring(session *self, pxr_error *error)
{
    /* A kept ring has a past, even if it was a child that opened it, by its path. */
    if (take_reading(self->ring).stats.keep) {
        pxr_ring_resume(self->ring);
        self->result->origin = take_reading(self->ring);
    }
    self->result->had_ring = true;
    self->result->start = self->result->origin;
    self->result->start.time = now_seconds();
    fleet_watch(self->fleet, self->ring, self->result->origin.stats.written);
    monitor_update(&self->view, self->ring);
    self->next_progress = now_seconds() + (console_is_live() ? PANEL_SECONDS : 1);
    int code = check_room_for_collectors(self, error);
    if (code == 0)
        code = pxr_ring_supervise(self->ring, true, error);
    if (code || self->plan->learner)
        return code;
    if (self->plan->policy)
        code = learner_start(self->ring, self->plan, true, &self->server, error);
    return code ? code : learner_start(self->ring, self->plan, false, &self->builtin, error);
}

static void note_fallback(session_result *result, const char *text, const char *warning)
{
    static long_text last_shown; /* a benchmark meets the same one in every session */
    for (uint32_t i = 0; i < result->fallback_count; i++) {
        if (strcmp(result->fallbacks[i].text, text) == 0)
            return;
    }
    if (!*text || result->fallback_count == MAX_FALLBACKS)
        return;
    if (*warning && strcmp(last_shown.text, text) != 0)
        console_warn("%s", warning);
    last_shown = result->fallbacks[result->fallback_count++] = format_text("%s", text);
}

static void observe(session *self)
{
    session_result *result = self->result;
    self->now = take_reading(self->ring);
    if (self->now.stats.steps)
        result->bytes_per_step = bytes_per_step(&self->now.stats);
    if (self->builtin)
        learner_get_stats(self->builtin, &result->learner);
    if (self->server)
        learner_get_stats(self->server, &self->served);
    note_fallback(result, self->served.fallback, self->served.warning);
    note_fallback(result, result->learner.fallback, result->learner.warning);
    for (const char *notice; (notice = pxr_ring_take_notice(self->ring));)
        note_fallback(result, notice, notice);
}

static bool all_collectors_write(session *self)
{
    if (self->plan->command)
        return count_started_workers(self->ring) >= self->plan->collectors;
    uint32_t writing = 0;
    pxr_stream_stats stats = {.size = sizeof stats, .stream = -1};
    while (pxr_ring_next_stream(self->ring, stats.stream, &stats) == 0)
        writing += stats.steps || (stats.waiting && !self->plan->policy);
    return writing >= plan_streams(self->plan);
}

/* A user's collector may never write, and a user's learner may never read. */
static bool all_have_started(session *self)
{
    const session_plan *plan = self->plan;
    bool reads = self->builtin ? self->result->learner.samples
                               : !plan->is_bench || self->now.stats.delivered;
    if (reads && all_collectors_write(self))
        return true;
    if (self->first_step == 0 && self->now.stats.written > self->result->origin.stats.written)
        self->first_step = self->now.time;
    if (!plan->is_bench || !(plan->command || plan->learner) || self->first_step == 0 ||
        self->now.time - self->first_step < SLOW_START_SECONDS)
        return false;
    console_warn("measuring now, although %s.",
                 reads ? "not every collector has written" : "the learner has read nothing");
    return true;
}

/* Nothing says how many streams a user's command opens, or how long it goes on. */
static bool measures_from_first_step(const session_plan *plan)
{
    return plan->command && !plan->is_bench;
}

/* The measured interval leaves out start-up, which with many collectors can outlast it. */
static void follow_start_up(session *self)
{
    const pxr_ring_stats *stats = &self->now.stats;
    if (measures_from_first_step(self->plan)) {
        self->measuring = stats->written > self->result->origin.stats.written;
        if (!self->measuring)
            self->result->start = self->now;
        return;
    }
    if (self->ready_since == 0 && all_have_started(self))
        self->ready_since = self->now.time;
    bool warm =
        self->now.time - self->ready_since >= self->plan->warm_up || stats->written > stats->steps;
    self->measuring = self->ready_since > 0 && warm;
    if (!self->measuring)
        return;
    self->result->start = self->now;
    monitor_update(&self->measured, self->ring);
}

static double seconds_left(const session *self)
{
    if (self->plan->seconds == 0 || !(self->measuring || measures_from_first_step(self->plan)))
        return INFINITY;
    double since = self->measuring ? self->result->start.time : self->launched;
    return since + self->plan->seconds - now_seconds();
}

/* What is in a replay ring stays useful, so a user's learner goes on until it needs more. */
static void follow_last_collector(session *self)
{
    const pxr_ring_stats *stats = &self->now.stats;
    bool is_replay = stats->mode == PXR_REPLAY;
    if (self->collectors_done.time == 0) {
        self->collectors_done = self->now;
        if (is_replay && self->plan->learner && !self->plan->is_bench)
            console_line("The collectors have finished. The learner goes on with %s steps.",
                         count_text((double)stats->steps).text);
    }
    bool starved = stats->reader_wait_ns - self->collectors_done.stats.reader_wait_ns > STARVED_NS;
    if (!is_replay || starved ||
        (self->builtin && (self->result->learner.samples || !stats->steps)))
        pxr_ring_shutdown(self->ring);
}

static bool is_over(session *self)
{
    const fleet_stats *children = &self->result->fleet;
    if (self->failed || children->failed || children->learner_exited || stop_signal() ||
        self->result->learner.finished || self->served.error.code || seconds_left(self) <= 0)
        return true;
    return !self->ring && !children->collectors_left && !children->running;
}

static void show_progress(session *self)
{
    double elapsed = now_seconds() - self->launched;
    if (!self->measuring && elapsed > SLOW_START_SECONDS && !self->told_slow) {
        console_warn("still waiting for %s.",
                     self->ring ? "the collectors' first steps, or the learner's first batch"
                                : "a child to call pixring.connect() or pxr_ring_connect()");
        self->told_slow = true;
    }
    if (self->plan->is_bench || !self->ring || now_seconds() < self->next_progress ||
        console_is_full(false))
        return;
    monitor_update(&self->view, self->ring);
    if (!console_is_live()) {
        monitor_log(&self->view, clock_text(elapsed).text);
        /* A log of a run that lasts for days should stay short. */
        self->next_progress = now_seconds() + fmin(fmax(elapsed / 10, 1), 60);
        return;
    }
    const session_plan *plan = self->plan;
    long_text builtin =
        format_text("%s -> %s", pxr_feed_name(self->result->learner.feed), plan->device.name);
    long_text title = format_text("%s  %s  %u x %.64s -> %s", self->result->name.text,
                                  clock_text(elapsed).text, plan->collectors, plan_title(plan).text,
                                  plan->learner ? "your learner" : builtin.text);
    monitor_show(&self->view, title.text);
    self->next_progress = now_seconds() + PANEL_SECONDS;
}

static void tick(session *self)
{
    pxr_error error;
    if (!self->ring && find_ring(self, &error))
        fail(self, &error);
    if (self->ring && !self->result->had_ring && adopt_ring(self, &error))
        fail(self, &error);
    /* A user's collectors may be waiting for the learner to create the ring. */
    if (self->plan->learner && !self->failed && (self->ring || self->plan->command))
        fleet_start_learner(self->fleet);
    if (self->ring) {
        observe(self);
        if (!self->measuring)
            follow_start_up(self);
        if (!self->result->fleet.collectors_left && !self->now.stats.shut_down)
            follow_last_collector(self);
        checkpoint_poll(&self->checkpoint, self->ring);
    }
    show_progress(self);
    console_refresh();
}

static void finish(session *self)
{
    session_result *result = self->result;
    outlets_set_deadline(now_seconds() + seconds_left(self));
    console_set_panel("");
    result->ended_early =
        seconds_left(self) > 0 || result->fleet.collectors_left < self->plan->collectors;
    if (self->ring) {
        observe(self);
        result->end = self->now;
        monitor_update(&self->measured, self->ring);
        result->slow = self->measured.slow;
        pxr_ring_shutdown(self->ring);
    }
    fleet_stop(self->fleet);
    if (!self->ring)
        return;
    if (self->builtin)
        learner_finish(self->builtin, &result->learner);
    if (self->server)
        learner_finish(self->server, &self->served);
    self->builtin = self->server = NULL;
    observe(self);
    result->last = self->now;
    const pxr_error *cause = self->served.error.code ? &self->served.error : &result->learner.error;
    if (cause->code) {
        console_warn("the built-in learner failed: %s", cause->message);
        self->failed = true;
    }
    pxr_error error;
    if (checkpoint_finish(&self->checkpoint, self->ring, &error))
        fail(self, &error);
    result->checkpoints = self->checkpoint.saves;
    if (self->now.stats.keep)
        pxr_ring_resume(self->ring);
}

static void supervise(session *self)
{
    const session_plan *plan = self->plan;
    self->fleet = fleet_create(plan, self->result->name.text, &self->result->fleet);
    if (!plan->is_bench)
        console_line("Ring \"%s\": starting %u x %s.", self->result->name.text, plan->collectors,
                     plan_title(plan).text);
    self->launched = now_seconds();
    for (tick(self); !is_over(self); tick(self))
        fleet_poll(self->fleet, fmin(self->measuring ? POLL_SECONDS : START_UP_POLL_SECONDS,
                                     seconds_left(self)));
    finish(self);
}

void session_run(const session_plan *plan, session_result *result)
{
    *result = (session_result){0};
    session self = {.plan = plan, .result = result, .checkpoint.plan = plan};
    pxr_error error;
    if (prepare_ring(&self, &error))
        fail(&self, &error);
    else
        supervise(&self);
    result->status =
        self.failed || result->fleet.failed ? EXIT_FAILURE : result->fleet.learner_status;
    if (stop_signal())
        result->status = 128 + stop_signal();
    monitor_free(&self.view);
    monitor_free(&self.measured);
    checkpoint_release(&self.checkpoint);
    if (self.ring)
        pxr_ring_close(self.ring);
    /* For a ring that a child created just before it was killed. */
    pxr_reclaim();
}
