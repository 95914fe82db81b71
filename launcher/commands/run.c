#include "launcher/commands/run.h"

#include "launcher/commands/summary.h"
#include "launcher/display/console.h"
#include "launcher/display/report.h"

int command_run(const options *given)
{
    session_plan plan = given->plan;
    plan.collectors = (uint32_t)given->collectors;
    pxr_error error;
    if (!plan.learner && learner_settle_device(&plan.device, &error))
        return console_fail(&error);

    session_result result;
    session_run(&plan, &result);
    if (!result.had_ring && result.status == 0)
        console_warn("no ring appeared. A collector makes it with pixring.connect() or "
                     "pxr_ring_connect().");
    if (given->json)
        report_print(summary_to_json(&plan, &result));
    else if (result.last.stats.written > result.origin.stats.written)
        summary_print(&plan, &result);
    return result.status;
}
