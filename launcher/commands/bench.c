#include "launcher/commands/bench.h"

#include "launcher/base/files.h"
#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/commands/summary.h"
#include "launcher/display/console.h"
#include "launcher/display/outlet.h"
#include "launcher/display/plot.h"
#include "launcher/display/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SECONDS 2.0
#define MOST_WARM_UP_SECONDS 2.0

/* The repeats of one count. */
typedef struct series {
    uint32_t collectors;
    uint32_t length;
    double steps[MAX_REPEATS];
    double samples[MAX_REPEATS];
    slow_worker slow[MAX_REPEATS];
    json_t *summaries[MAX_REPEATS];
} series;

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Of an even number, the median is the lower of the middle two, so that it was measured. */
static spread spread_of(const double *values, uint32_t count)
{
    double sorted[MAX_REPEATS];
    memcpy(sorted, values, count * sizeof *values);
    qsort(sorted, count, sizeof *sorted, ascending);
    return (spread){sorted[0], sorted[(count - 1) / 2], sorted[count - 1]};
}

static plot_point point_of(const series *runs)
{
    return (plot_point){runs->collectors, spread_of(runs->steps, runs->length),
                        spread_of(runs->samples, runs->length)};
}

static json_t *median_summary(const series *runs)
{
    uint32_t i = 0;
    for (double median = point_of(runs).steps.median; runs->steps[i] != median;)
        i++;
    return runs->summaries[i];
}

static const char *text_in(const json_t *summary, const char *key)
{
    const char *text = json_string_value(json_object_get(summary, key));
    return text ? text : "none";
}

static void print_row(const series *runs)
{
    plot_point point = point_of(runs);
    const json_t *summary = median_summary(runs);
    console_line("%7u %11s %11s %11s %11s %11s %10s  %-6s %s", point.collectors,
                 count_text(point.steps.median).text, count_text(point.steps.least).text,
                 count_text(point.steps.most).text,
                 count_text(point.steps.median / point.collectors).text,
                 count_text(point.samples.median).text,
                 count_text(json_real_value(json_object_get(summary, "bytes_per_step"))).text,
                 text_in(summary, "feed"), text_in(summary, "device"));
}

/* Only one that was slow in most rounds, or a busy moment would be blamed on it. */
static const slow_worker *usual_laggard(const series *runs)
{
    static const slow_worker none;
    for (const slow_worker *slow = runs->slow; slow < runs->slow + runs->length; slow++) {
        uint32_t rounds = 0;
        for (uint32_t i = 0; i < runs->length; i++)
            rounds += runs->slow[i].pid && runs->slow[i].rank == slow->rank;
        if (slow->pid && 2 * rounds > runs->length)
            return slow;
    }
    return &none;
}

/* The ratio is taken within each round, so that a machine that drifts affects both sides. */
static void print_scaling(const series *all, uint32_t count, unsigned cpus)
{
    const series *peak = all;
    const series *most = all;
    for (const series *runs = all; runs < all + count; runs++) {
        peak = point_of(runs).steps.median > point_of(peak).steps.median ? runs : peak;
        most = runs->collectors > most->collectors ? runs : most;
    }
    double ratios[MAX_REPEATS];
    uint32_t rounds = most->length < peak->length ? most->length : peak->length;
    for (uint32_t i = 0; i < rounds; i++)
        ratios[i] = most->steps[i] / fmax(peak->steps[i], 1);
    spread ratio = spread_of(ratios, rounds);
    long_text range = format_text(" (%.2f to %.2f in %u rounds)", ratio.least, ratio.most, rounds);
    if (peak != most)
        console_line("With %u workers, steps/s is %.2f of its peak at %u%s.", most->collectors,
                     ratio.median, peak->collectors, rounds > 1 ? range.text : "");
    for (const series *runs = all; runs < all + count; runs++) {
        if (usual_laggard(runs)->pid)
            console_line("Of %u workers, one is far slower than the rest. It is %s.",
                         runs->collectors, slow_worker_text(usual_laggard(runs)).text);
    }
    if (most->collectors >= cpus)
        console_line("From %u workers on, the learner has to share a CPU with them.", cpus);
}

static json_t *series_to_json(const series *runs)
{
    json_t *repeats = json_array();
    for (uint32_t i = 0; i < runs->length; i++) {
        const report_entry entries[] = {{"steps_per_s", json_real(runs->steps[i])},
                                        {"samples_per_s", json_real(runs->samples[i])}};
        json_array_append_new(repeats, report_object(entries, COUNT_OF(entries)));
    }
    json_t *summary = json_incref(median_summary(runs));
    json_object_set_new(summary, "repeats", repeats);
    json_object_set_new(summary, "slow_worker", slow_worker_to_json(usual_laggard(runs)));
    return summary;
}

/* Returns the exit status with which the benchmark must end, or 0. */
static int run_once(const session_plan *plan, session_result *result)
{
    session_run(plan, result);
    /* Nobody could find this ring again, as its name was made up. A file has the user's name. */
    if (result->last.stats.keep && result->last.stats.backing != PXR_BACKING_FILE)
        pxr_ring_remove(result->name.text, false, NULL);
    /* How a learner takes the end of the run does not change what was measured. */
    if (!result->ended_early && !stop_signal() && result->status == result->fleet.learner_status)
        return 0;
    if (result->status)
        return result->status;
    console_warn("a collector or the learner exited before %g s were measured. Each must call "
                 "connect(), and go on until the ring is shut down.",
                 plan->seconds);
    return EXIT_FAILURE;
}

/* The counts take turns, or a busy minute would look like the fault of one of them. */
static int measure(session_plan *plan, const options *given, series *all)
{
    session_result result;
    for (uint32_t round = 0; round < given->repeats; round++) {
        for (uint32_t i = 0; i < given->counts.length; i++) {
            series *runs = &all[i];
            plan->collectors = runs->collectors = given->counts.items[i];
            long_text turn =
                format_text("round %u of %u: %u worker%s", round + 1, (uint32_t)given->repeats,
                            plan->collectors, plan->collectors == 1 ? "" : "s");
            console_set_panel(format_text("%s, measuring...", turn.text).text);
            int status = run_once(plan, &result);
            if (status)
                return status;
            runs->slow[round] = result.slow;
            runs->steps[round] = steps_per_second(&result.start, &result.end);
            runs->samples[round] = samples_per_second(&result.start, &result.end);
            runs->summaries[runs->length++] = summary_to_json(plan, &result);
            if (!console_is_live())
                console_line("%s, %s steps/s", turn.text, count_text(runs->steps[round]).text);
        }
    }
    return 0;
}

static void report(const options *given, const series *all, plot *chart)
{
    json_t *results = json_array();
    for (const series *runs = all; runs < all + given->counts.length && runs->length; runs++) {
        if (runs == all)
            console_line("%7s %11s %11s %11s %11s %11s %10s  %-6s %s", "workers", "steps/s",
                         "least", "most", "per worker", "samples/s", "bytes/step", "feed",
                         "device");
        print_row(runs);
        chart->points[chart->count++] = point_of(runs);
        json_array_append_new(results, series_to_json(runs));
    }
    if (chart->count) {
        print_scaling(all, chart->count, chart->cpus);
        const json_t *summary = median_summary(all);
        snprintf(chart->subtitle, sizeof chart->subtitle,
                 "codec %s, feed %s, device %s, %u CPUs; median and range of %u",
                 text_in(summary, "codec"), text_in(summary, "feed"), text_in(summary, "device"),
                 chart->cpus, all->length);
    }
    if (given->json)
        report_print(results);
    else
        json_decref(results);
}

int command_bench(const options *given)
{
    session_plan plan = given->plan;
    plan.is_bench = true;
    plan.seconds = plan.seconds > 0 ? plan.seconds : DEFAULT_SECONDS;
    plan.warm_up = fmin(plan.seconds, MOST_WARM_UP_SECONDS);
    pxr_error error;
    if ((given->file && check_output(given->file, PXR_FILE_PLOT, given->force, &error)) ||
        (!plan.learner && learner_settle_device(&plan.device, &error)))
        return console_fail(&error);

    long_text envs = format_text(", %u envs a worker", (uint32_t)plan.envs);
    long_text title = format_text("%s%s%s", plan_title(&plan).text, plan.envs > 1 ? envs.text : "",
                                  plan.policy ? ", served actions" : "");
    plot_point points[MAX_LIST];
    plot chart = {.title = title.text, .points = points, .cpus = pxr_usable_cpus()};
    console_line("%s, codec %s, %u x %g s for each count after start-up, %u CPUs", chart.title,
                 pxr_codec_name(plan.codec), (uint32_t)given->repeats, plan.seconds, chart.cpus);
    series *all = allocated(calloc(given->counts.length, sizeof *all));
    int status = measure(&plan, given, all);

    /* What was measured before a failure or Ctrl-C is still reported. */
    console_set_panel("");
    report(given, all, &chart);
    for (series *runs = all; runs < all + given->counts.length; runs++) {
        while (runs->length)
            json_decref(runs->summaries[--runs->length]);
    }
    free(all);
    outlet_drain(stdout, INFINITY); /* the plot may go there too */
    if (given->file && chart.count && plot_write(&chart, given->file, &error))
        return console_fail(&error);
    return status;
}
