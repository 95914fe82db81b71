#include "launcher/display/workers.h"

#include "launcher/base/processes.h"
#include "launcher/base/system.h"
#include "launcher/display/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define FAR_SLOWER 3.0
#define ENOUGH_STEPS 10.0 /* with fewer in the interval, a gap may be chance */

static int by_pid(const void *left, const void *right)
{
    const collector_view *a = left, *b = right;
    return (a->stats.pid > b->stats.pid) - (a->stats.pid < b->stats.pid);
}

static int by_rate(const void *left, const void *right)
{
    const collector_view *a = left, *b = right;
    return (a->rate > b->rate) - (a->rate < b->rate);
}

/* Leaves one view for each process, and returns how many those are. */
static uint32_t join_by_process(collector_view *views, uint32_t count)
{
    qsort(views, count, sizeof *views, by_pid);
    uint32_t joined = 0;
    for (const collector_view *view = views; view < views + count; view++) {
        if (!joined || views[joined - 1].stats.pid != view->stats.pid) {
            views[joined++] = *view;
            continue;
        }
        collector_view *worker = &views[joined - 1];
        worker->rate += view->rate;
        worker->waited = fmax(worker->waited, view->waited);
        worker->is_new |= view->is_new;
        worker->stats.steps += view->stats.steps;
    }
    return joined;
}

slow_worker find_slow_worker(const collector_view *views, uint32_t count, double seconds)
{
    collector_view *workers = allocated(calloc(count + 1, sizeof *workers));
    for (uint32_t i = 0; i < count; i++)
        workers[i] = views[i];
    uint32_t known = 0; /* the rate of one that is starting, or changing streams, is not */
    for (uint32_t i = 0, joined = join_by_process(workers, count); i < joined; i++) {
        if (!workers[i].is_new && workers[i].stats.steps)
            workers[known++] = workers[i];
    }
    qsort(workers, known, sizeof *workers, by_rate);
    double usual = known > 1 ? workers[known / 2].rate : 0;
    slow_worker slow = {0};
    if (usual * seconds >= ENOUGH_STEPS && workers->rate * FAR_SLOWER < usual &&
        workers->waited < 0.5)
        slow = (slow_worker){workers->stats.pid, process_rank((pid_t)workers->stats.pid),
                             workers->rate, usual};
    free(workers);
    return slow;
}

long_text slow_worker_text(const slow_worker *slow)
{
    long_text rank = format_text("collector %d, ", slow->rank);
    return format_text("%spid %" PRId64 ": %s steps/s, where the others write %s each",
                       slow->rank < 0 ? "" : rank.text, slow->pid, count_text(slow->rate).text,
                       count_text(slow->usual).text);
}

json_t *slow_worker_to_json(const slow_worker *slow)
{
    if (!slow->pid)
        return json_null();
    const report_entry entries[] = {
        {"pid", json_integer(slow->pid)},
        {"rank", slow->rank < 0 ? json_null() : json_integer(slow->rank)},
        {"steps_per_s", json_real(slow->rate)},
        {"usual_steps_per_s", json_real(slow->usual)},
    };
    return report_object(entries, COUNT_OF(entries));
}

uint32_t count_started_workers(pxr_ring *ring)
{
    collector_view *views = allocated(calloc(PXR_MAX_STREAMS, sizeof *views));
    pxr_stream_stats stats = {.size = sizeof stats, .stream = -1};
    uint32_t count = 0;
    while (count < PXR_MAX_STREAMS && pxr_ring_next_stream(ring, stats.stream, &stats) == 0) {
        if (stats.steps || stats.waiting)
            views[count++].stats = stats;
    }
    count = join_by_process(views, count);
    free(views);
    return count;
}
