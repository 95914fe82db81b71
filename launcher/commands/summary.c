#include "launcher/commands/summary.h"

#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/report.h"
#include "launcher/display/storage.h"

void summary_print(const session_plan *plan, const session_result *result)
{
    const pxr_ring_stats *origin = &result->origin.stats;
    const pxr_ring_stats *last = &result->last.stats;
    const learner_stats *builtin = &result->learner;
    console_line(
        "Measured %.1f s of %u x %s, with %u restarts:", result->end.time - result->start.time,
        plan->collectors, plan_title(plan).text, result->fleet.restarts);
    console_line("  collectors %11s steps/s    %s written, %s episodes",
                 count_text(steps_per_second(&result->start, &result->end)).text,
                 count_text((double)(last->written - origin->written)).text,
                 count_text((double)(last->episodes - origin->episodes)).text);
    console_line("  learner    %11s samples/s  %s delivered",
                 count_text(samples_per_second(&result->start, &result->end)).text,
                 count_text((double)(last->delivered - origin->delivered)).text);
    console_line("%s", episodes_line(last).text);
    console_line("  held       %11s steps      %s bytes each, codec %s",
                 count_text((double)last->steps).text, count_text(result->bytes_per_step).text,
                 with_loss(format_text("%s", pxr_codec_name(last->codec)),
                           (image_loss){last->max_error, last->quality})
                     .text);
    console_line("  memory     %11s of %s", size_text(last->bytes_used).text,
                 size_text(last->bytes_limit).text);
    if (builtin->batch_size)
        console_line("  batches    %11u steps      feed %s, expand %s, device %s%s%s",
                     builtin->batch_size, pxr_feed_name(builtin->feed), builtin->expand,
                     plan->device.name, plan->device.model[0] ? ", " : "", plan->device.model);
}

json_t *summary_to_json(const session_plan *plan, const session_result *result)
{
    const pxr_ring_stats *origin = &result->origin.stats;
    const pxr_ring_stats *last = &result->last.stats;
    const learner_stats *builtin = &result->learner;
    bool ran = builtin->batch_size != 0;
    json_t *fallbacks = json_array();
    for (uint32_t i = 0; i < result->fallback_count; i++)
        json_array_append_new(fallbacks, report_text(result->fallbacks[i].text));
    const report_entry entries[] = {
        {"workers", json_integer(plan->collectors)},
        {"envs", json_integer(plan_streams(plan) / plan->collectors)},
        {"policy", json_boolean(plan->policy)},
        {"steps_per_s", json_real(steps_per_second(&result->start, &result->end))},
        {"samples_per_s", json_real(samples_per_second(&result->start, &result->end))},
        {"bytes_per_step", json_real(result->bytes_per_step)},
        {"feed", report_text(ran ? pxr_feed_name(builtin->feed) : NULL)},
        {"device", report_text(ran ? plan->device.name : NULL)},
        {"expand", report_text(ran ? builtin->expand : NULL)},
        {"batch_size", ran ? json_integer(builtin->batch_size) : json_null()},
        {"staged_bytes_per_sample",
         builtin->samples ? json_real((double)builtin->staged_bytes / (double)builtin->samples)
                          : json_null()},
        {"seconds", json_real(result->end.time - result->start.time)},
        {"name", report_text(result->name.text)},
        {"source", report_text(plan_source(plan))},
        {"codec", report_text(result->had_ring ? pxr_codec_name(last->codec) : NULL)},
        {"max_error", json_integer(last->max_error)},
        {"quality", report_quality(last->quality)},
        {"written", json_integer(last->written - origin->written)},
        {"delivered", json_integer(last->delivered - origin->delivered)},
        {"episodes", json_integer(last->episodes - origin->episodes)},
        {"steps", json_integer(last->steps)},
        {"bytes_used", json_integer(last->bytes_used)},
        {"bytes_limit", json_integer(last->bytes_limit)},
        {"restarts", json_integer(result->fleet.restarts)},
        {"checkpoints", json_integer(result->checkpoints)},
        {"cpus", json_integer(pxr_usable_cpus())},
        {"fallbacks", fallbacks},
        {"exit_status", json_integer(result->status)},
    };
    return with_episodes(report_object(entries, COUNT_OF(entries)), last);
}
