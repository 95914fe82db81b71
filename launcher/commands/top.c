#include "launcher/commands/top.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/monitor.h"
#include "launcher/display/outlet.h"
#include "launcher/display/report.h"

#include <errno.h>
#include <limits.h>
#include <math.h>

#define INTERVAL_SECONDS 1.0

/* The ring is open only for a moment, so that watching it does not keep it alive. */
static int update(monitor *view, const char *name, pxr_error *error)
{
    pxr_ring *ring = NULL;
    int code = pxr_ring_open(name, &ring, error);
    if (code == 0) {
        monitor_update(view, ring);
        pxr_ring_close(ring);
    }
    return code;
}

int command_top(const options *given)
{
    monitor view = {0};
    pxr_error error;
    if (update(&view, given->name, &error))
        return console_fail(&error);

    bool live = console_is_live() && !given->json;
    double usual = live ? INFINITY : INTERVAL_SECONDS;
    double deadline = view.after.time + (given->seconds > 0 ? given->seconds : usual);
    if (given->seconds > 0)
        outlets_set_deadline(deadline);
    int code = 0;
    do {
        sleep_seconds(fmax(fmin(INTERVAL_SECONDS, deadline - now_seconds()), 0));
        if (stop_signal() || (code = update(&view, given->name, &error)))
            break;
        if (outlet_is_full(stdout))
            continue;
        if (given->json)
            report_print(monitor_to_json(&view, given->name));
        else if (live)
            monitor_show(&view, given->name);
        else
            monitor_print(&view, given->name, INT_MAX, console_out());
        fflush(stdout);
    } while (deadline - now_seconds() > INTERVAL_SECONDS / 10);

    /* The last view stays on the screen. */
    console_set_panel("");
    if (live && view.after.time > view.before.time)
        monitor_print(&view, given->name, console_panel_rows(), console_out());
    monitor_free(&view);
    if (code == -ENOENT)
        console_line("The ring is gone: its last user has exited.");
    return code && code != -ENOENT ? console_fail(&error) : 0;
}
