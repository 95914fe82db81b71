#include "commands.h"
#include "console.h"
#include "report.h"
#include "session.h"

#define DEFAULT_WORKERS 2

static void print_summary(const session_plan *plan, const session_result *result)
{
    const pxr_ring_stats *origin = &result->origin.stats;
    const pxr_ring_stats *last = &result->last.stats;
    const learner_report *report = &result->learner;
    console_line(
        "Measured %.1f s of %u x %s, with %u restarts:", result->end.time - result->start.time,
        plan->workers, session_source(plan->given), result->restarts);
    console_line("  collectors %11s steps/s    %s written, %s episodes",
                 count_text(steps_per_second(&result->start, &result->end)).text,
                 count_text((double)(last->written - origin->written)).text,
                 count_text((double)(last->episodes - origin->episodes)).text);
    console_line("  learner    %11s samples/s  %s delivered",
                 count_text(samples_per_second(&result->start, &result->end)).text,
                 count_text((double)(last->delivered - origin->delivered)).text);
    console_line("  held       %11s steps      %s bytes each, codec %s",
                 count_text((double)last->steps).text, count_text(result->bytes_per_step).text,
                 name_of(codec_names, last->codec));
    console_line("  memory     %11s of %s", size_text(last->bytes_used).text,
                 size_text(last->bytes_limit).text);
    if (report->batch_size)
        console_line("  batches    %11u steps      feed %s, expand %s, device %s%s%s",
                     report->batch_size, name_of(feed_names, report->feed), report->expand,
                     plan->device.name, plan->device.model[0] ? ", " : "", plan->device.model);
}

int command_run(const options *given)
{
    session_plan plan = {.given = given,
                         .workers =
                             given->workers.length ? given->workers.items[0] : DEFAULT_WORKERS,
                         .seconds = given->seconds};
    if (given->learner && given->learner_flags_given)
        console_warn("--device, --feed and --batch-size set the built-in learner. They have no "
                     "effect on a --learner command.");
    pxr_error error;
    if (learner_find_device(given->learner ? PXR_HOST : given->device, &plan.device, &error))
        return console_fail(&error);

    session_result result;
    session_run(&plan, &result);
    if (!result.had_ring && result.status == 0)
        console_warn("no ring appeared. A collector makes it with pixring.connect() or "
                     "pxr_ring_connect().");
    if (given->json)
        report_print(session_to_json(&plan, &result));
    else if (result.last.stats.written > result.origin.stats.written)
        print_summary(&plan, &result);
    return result.status;
}
