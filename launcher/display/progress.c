#include "launcher/display/progress.h"

#include "launcher/base/system.h"
#include "launcher/display/console.h"

#include <errno.h>

#define REDRAW_SECONDS 0.1

static void show_progress(const char *verb, uint64_t done, uint64_t total, double seconds)
{
    double share = total ? (double)done / (double)total : 1;
    console_set_panel(format_text("%s %s %3.0f%%  %s of %s, %s/s", verb, bar_text(share).text,
                                  100 * share, size_text(done).text, size_text(total).text,
                                  size_text((uint64_t)((double)done / seconds)).text)
                          .text);
}

int progress_complete(pxr_transfer *transfer, const char *verb, int (*interruptions)(void),
                      int allowed, uint64_t *bytes, pxr_error *error)
{
    double started = now_seconds();
    double drawn = 0;
    int code = 1;
    while (code == 1 && interruptions() <= allowed) {
        uint64_t total = 0;
        code = pxr_transfer_advance(transfer, bytes, &total, error);
        if (code >= 0 && now_seconds() - drawn >= REDRAW_SECONDS) {
            drawn = now_seconds();
            show_progress(verb, *bytes, total, drawn - started + 1e-6);
        }
    }
    console_set_panel("");
    if (pxr_transfer_notice(transfer))
        console_warn("%s", pxr_transfer_notice(transfer));
    return code == 1 ? set_error(error, -EINTR, "interrupted. Nothing was changed.") : code;
}
