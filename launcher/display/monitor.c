#include "launcher/display/monitor.h"

#include "launcher/base/processes.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/report.h"
#include "launcher/display/storage.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define ROWS_ABOVE_COLLECTORS 8
#define NOTABLE_WAIT 0.05

reading take_reading(pxr_ring *ring)
{
    /* On a crowded machine we can lose the CPU between the counters and the clock. */
    reading now = {.stats.size = sizeof now.stats};
    for (int attempt = 0; attempt < 4; attempt++) {
        now.time = now_seconds();
        pxr_ring_get_stats(ring, &now.stats);
        if (now_seconds() - now.time < 0.005)
            break;
    }
    return now;
}

static double rate(uint64_t from, uint64_t to, double seconds)
{
    return seconds > 0 && to > from ? (double)(to - from) / seconds : 0;
}

static double share(uint64_t from_ns, uint64_t to_ns, double seconds)
{
    return fmin(rate(from_ns, to_ns, seconds) / 1e9, 1);
}

double steps_per_second(const reading *from, const reading *to)
{
    return rate(from->stats.written, to->stats.written, to->time - from->time);
}

double samples_per_second(const reading *from, const reading *to)
{
    return rate(from->stats.delivered, to->stats.delivered, to->time - from->time);
}

double bytes_per_step(const pxr_ring_stats *stats)
{
    return stats->steps ? (double)stats->bytes_used / (double)stats->steps : 0;
}

long_text episodes_line(const pxr_ring_stats *stats)
{
    if (!stats->recent_episodes)
        return format_text("  return     no episode has finished");
    return format_text("  return     %11.6g in %s steps, over the last %" PRIu64 " episodes",
                       stats->episode_return, count_text(stats->episode_length).text,
                       stats->recent_episodes);
}

json_t *with_episodes(json_t *object, const pxr_ring_stats *stats)
{
    bool known = stats->recent_episodes;
    json_object_set_new(object, "episode_return", report_real(known ? stats->episode_return : NAN));
    json_object_set_new(object, "episode_length", report_real(known ? stats->episode_length : NAN));
    return object;
}

static const char *state_of(const collector_view *view)
{
    if (view->rate == 0 && process_is_stopped((pid_t)view->stats.pid))
        return "stopped";
    if (view->waited > 0.5 || (view->stats.waiting && view->rate == 0))
        return "waiting";
    if (view->rate > 0)
        return "writing";
    return view->stats.steps ? "idle" : "starting";
}

static collector_view view_stream(const monitor *self, const pxr_stream_stats *stats,
                                  const pxr_stream_stats *earlier)
{
    double seconds = self->after.time - self->before.time;
    collector_view view = {.stats = *stats,
                           .rate = rate(earlier->steps, stats->steps, seconds),
                           .waited = share(earlier->wait_ns, stats->wait_ns, seconds)};
    if (stats->last_index >= 0 && self->after.stats.written > (uint64_t)stats->last_index)
        view.lag = self->after.stats.written - 1 - (uint64_t)stats->last_index;
    if (stats->waiting && view.rate == 0)
        view.waited = 1;
    view.state = state_of(&view);
    return view;
}

void monitor_update(monitor *self, pxr_ring *ring)
{
    reading now = take_reading(ring);
    self->before = self->after.time > 0 ? self->after : now;
    self->after = now;
    self->encodings = encodings_text(ring, &now.stats);

    uint32_t room = now.stats.writers < PXR_MAX_STREAMS ? now.stats.writers + 1 : PXR_MAX_STREAMS;
    collector_view *views = allocated(calloc(room, sizeof *views));
    const pxr_stream_stats fresh = {0};
    pxr_stream_stats stats = {.size = sizeof stats, .stream = -1};
    uint32_t count = 0;
    for (uint32_t old = 0; count < room && pxr_ring_next_stream(ring, stats.stream, &stats) == 0;) {
        while (old < self->count && self->collectors[old].stats.stream < stats.stream)
            old++;
        bool known = old < self->count && self->collectors[old].stats.stream == stats.stream;
        views[count] = view_stream(self, &stats, known ? &self->collectors[old].stats : &fresh);
        views[count++].is_new = !known;
    }
    free(self->collectors);
    self->collectors = views;
    self->count = count;
    self->slow = find_slow_worker(views, count, self->after.time - self->before.time);
}

void monitor_free(monitor *self)
{
    free(self->collectors);
    *self = (monitor){0};
}

static double learner_wait(const monitor *self)
{
    return share(self->before.stats.reader_wait_ns, self->after.stats.reader_wait_ns,
                 self->after.time - self->before.time);
}

static double collector_wait(const monitor *self)
{
    double sum = 0;
    for (uint32_t i = 0; i < self->count; i++)
        sum += self->collectors[i].waited;
    return self->count ? sum / self->count : 0;
}

typedef struct verdict {
    const char *side; /* "learner", "collectors" or "none" */
    long_text reason;
} verdict;

static verdict find_bottleneck(const monitor *self)
{
    double collectors = collector_wait(self);
    double learner = learner_wait(self);
    double steps = steps_per_second(&self->before, &self->after);
    double samples = samples_per_second(&self->before, &self->after);
    if (collectors > NOTABLE_WAIT && collectors >= learner)
        return (verdict){
            "learner", format_text("collectors wait for it %.0f%% of the time", 100 * collectors)};
    if (learner > NOTABLE_WAIT)
        return (verdict){"collectors", format_text("the learner waits for them %.0f%% of the time",
                                                   100 * learner)};
    if (steps > 0 && samples > 0)
        return (verdict){"none",
                         format_text("neither side waits; %.2f samples per step", samples / steps)};
    const char *idle = steps > 0 ? "read" : samples > 0 ? "written" : "written or read";
    return (verdict){"none", format_text("nothing is being %s", idle)};
}

static uint64_t weights_lag(const monitor *self, const collector_view *view)
{
    uint64_t newest = self->after.stats.weights_version;
    return newest > view->stats.version ? newest - view->stats.version : 0;
}

static void print_totals(const monitor *self, FILE *file)
{
    const pxr_ring_stats *stats = &self->after.stats;
    fprintf(file, "  collectors %11s steps/s    %s written, %s episodes",
            count_text(steps_per_second(&self->before, &self->after)).text,
            count_text((double)stats->written).text, count_text((double)stats->episodes).text);
    if (stats->writers_died)
        fprintf(file, ", %" PRIu64 " died", stats->writers_died);
    fprintf(file, "\n  learner    %11s samples/s  %s delivered\n",
            count_text(samples_per_second(&self->before, &self->after)).text,
            count_text((double)stats->delivered).text);
    fprintf(file, "%s\n", episodes_line(stats).text);

    double full = stats->bytes_limit ? (double)stats->bytes_used / (double)stats->bytes_limit : 0;
    fprintf(file, "  memory     %s %s of %s\n", bar_text(full).text,
            size_text(stats->bytes_used).text, size_text(stats->bytes_limit).text);
    fprintf(file, "  held       %11s steps      %s bytes each, %s, %s%s\n",
            count_text((double)stats->steps).text, count_text(bytes_per_step(stats)).text,
            self->encodings.text, pxr_mode_name(stats->mode),
            stats->shut_down ? ", shut down" : "");
    verdict found = find_bottleneck(self);
    fprintf(file, "  bottleneck %s: %s\n", found.side, found.reason.text);
    if (self->slow.pid)
        fprintf(file, "  far slower %s\n", slow_worker_text(&self->slow).text);
}

void monitor_print(const monitor *self, const char *title, int rows, FILE *file)
{
    fprintf(file, "%s\n", escape(title).text);
    print_totals(self, file);
    if (!self->count)
        return;
    fprintf(file, "  %6s %8s  %-8s %10s %14s %11s %7s %5s\n", "stream", "pid", "state", "steps/s",
            "steps", "lag", "weights", "wait");
    int64_t room = (int64_t)rows - ROWS_ABOVE_COLLECTORS - (self->slow.pid != 0);
    int64_t shown = self->count <= room ? self->count : room - 1;
    for (int64_t i = 0; i < shown; i++) {
        const collector_view *view = &self->collectors[i];
        fprintf(file, "  %6" PRId64 " %8" PRId64 "  %-8s %10s %14s %11s %7" PRId64 " %4.0f%%\n",
                view->stats.stream, view->stats.pid, view->state, count_text(view->rate).text,
                count_text((double)view->stats.steps).text, count_text((double)view->lag).text,
                -(int64_t)weights_lag(self, view), 100 * view->waited);
    }
    if (shown >= 0 && shown < self->count)
        fprintf(file, "  and %" PRId64 " more\n", self->count - shown);
}

void monitor_show(const monitor *self, const char *title)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = allocated(open_memstream(&text, &size));
    monitor_print(self, title, console_panel_rows(), file);
    if (fclose(file) == 0)
        console_set_panel(text);
    free(text);
}

void monitor_log(const monitor *self, const char *title)
{
    const pxr_ring_stats *stats = &self->after.stats;
    long_text score = format_text("  return %.6g", stats->episode_return);
    console_line("%s  %s steps/s  %s samples/s%s  %s steps held  memory %s of %s", title,
                 count_text(steps_per_second(&self->before, &self->after)).text,
                 count_text(samples_per_second(&self->before, &self->after)).text,
                 stats->recent_episodes ? score.text : "", count_text((double)stats->steps).text,
                 size_text(stats->bytes_used).text, size_text(stats->bytes_limit).text);
}

static json_t *collector_to_json(const monitor *self, const collector_view *view)
{
    const report_entry entries[] = {
        {"stream", json_integer(view->stats.stream)},
        {"pid", json_integer(view->stats.pid)},
        {"state", report_text(view->state)},
        {"steps_per_s", json_real(view->rate)},
        {"steps", json_integer(view->stats.steps)},
        {"lag", json_integer(view->lag)},
        {"weights_lag", json_integer(weights_lag(self, view))},
        {"wait", json_real(view->waited)},
    };
    return report_object(entries, COUNT_OF(entries));
}

json_t *monitor_to_json(const monitor *self, const char *name)
{
    const pxr_ring_stats *stats = &self->after.stats;
    json_t *collectors = json_array();
    for (uint32_t i = 0; i < self->count; i++)
        json_array_append_new(collectors, collector_to_json(self, &self->collectors[i]));
    const report_entry entries[] = {
        {"name", report_text(name)},
        {"steps_per_s", json_real(steps_per_second(&self->before, &self->after))},
        {"samples_per_s", json_real(samples_per_second(&self->before, &self->after))},
        {"steps", json_integer(stats->steps)},
        {"bytes_used", json_integer(stats->bytes_used)},
        {"bytes_limit", json_integer(stats->bytes_limit)},
        {"encodings", report_text(self->encodings.text)},
        {"learner_wait", json_real(learner_wait(self))},
        {"bottleneck", report_text(find_bottleneck(self).side)},
        {"slow_worker", slow_worker_to_json(&self->slow)},
        {"collectors", collectors},
    };
    return with_episodes(report_object(entries, COUNT_OF(entries)), stats);
}
