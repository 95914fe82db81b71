#include "launcher/commands/bench.h"

#include "launcher/base/files.h"
#include "launcher/base/system.h"
#include "launcher/commands/summary.h"
#include "launcher/display/console.h"
#include "launcher/display/outlet.h"
#include "launcher/display/plot.h"
#include "launcher/display/report.h"

#include <math.h>

#define DEFAULT_SECONDS 2.0
#define MOST_WARM_UP_SECONDS 2.0

static count_list collector_counts(const options *given)
{
    /* Each Python collector needs a few hundred MiB, so their default stops earlier. */
    count_list doubling = {given->plan.env ? 4 : 7, {1, 2, 4, 8, 16, 32, 64}};
    return given->counts.length ? given->counts : doubling;
}

static void print_row(const session_plan *plan, const session_result *result,
                      const plot_point *point, bool is_first)
{
    if (is_first)
        console_line("%7s %12s %12s %12s %11s  %-6s %s", "workers", "steps/s", "per worker",
                     "samples/s", "bytes/step", "feed", "device");
    console_line("%7u %12s %12s %12s %11s  %-6s %s", point->collectors,
                 count_text(point->steps).text, count_text(point->steps / point->collectors).text,
                 count_text(point->samples).text, count_text(result->bytes_per_step).text,
                 pxr_feed_name(result->learner.feed), plan->device.name);
}

static void print_scaling(const plot *chart)
{
    const plot_point *peak = chart->points;
    const plot_point *most = chart->points;
    for (const plot_point *point = chart->points; point < chart->points + chart->count; point++) {
        peak = point->steps > peak->steps ? point : peak;
        most = point->collectors > most->collectors ? point : most;
    }
    if (peak != most)
        console_line("With %u workers, steps/s is %.2f of its peak at %u.", most->collectors,
                     most->steps / peak->steps, peak->collectors);
    if (most->collectors >= chart->cpus)
        console_line("From %u workers on, the learner has to share a CPU with them.", chart->cpus);
}

int command_bench(const options *given)
{
    session_plan plan = given->plan;
    plan.quiet = true;
    plan.seconds = plan.seconds > 0 ? plan.seconds : DEFAULT_SECONDS;
    plan.warm_up = fmin(plan.seconds, MOST_WARM_UP_SECONDS);
    pxr_error error;
    if ((given->file && check_output(given->file, (const char *[]){"svg", NULL}, &error)) ||
        learner_settle_device(&plan.device, &error))
        return console_fail(&error);

    plot_point points[MAX_LIST];
    plot chart = {.title = plan_source(&plan), .points = points, .cpus = usable_cpus()};
    console_line("%s, codec %s, %g s for each count after start-up, %u CPUs", chart.title,
                 pxr_codec_name(plan.codec), plan.seconds, chart.cpus);
    count_list counts = collector_counts(given);
    json_t *results = json_array();
    session_result result = {0};
    for (uint32_t i = 0; i < counts.length; i++) {
        plan.collectors = counts.items[i];
        console_set_panel(format_text("%7u  measuring...", plan.collectors).text);
        session_run(&plan, &result);
        if (result.status)
            break;
        plot_point *point = &chart.points[chart.count++];
        *point = (plot_point){plan.collectors, steps_per_second(&result.start, &result.end),
                              samples_per_second(&result.start, &result.end)};
        snprintf(chart.subtitle, sizeof chart.subtitle, "codec %s, feed %s, device %s, %u CPUs",
                 pxr_codec_name(plan.codec), pxr_feed_name(result.learner.feed), plan.device.name,
                 chart.cpus);
        print_row(&plan, &result, point, i == 0);
        json_array_append_new(results, summary_to_json(&plan, &result));
    }

    /* What was measured before a failure or Ctrl-C is still reported. */
    console_set_panel("");
    if (chart.count)
        print_scaling(&chart);
    if (given->json)
        report_print(results);
    else
        json_decref(results);
    outlet_drain(stdout, INFINITY); /* the plot may go there too */
    if (given->file && chart.count && plot_write(&chart, given->file, &error))
        return console_fail(&error);
    return result.status;
}
