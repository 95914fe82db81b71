#include "launcher/commands/snapshot.h"

#include "launcher/base/files.h"
#include "launcher/base/signals.h"
#include "launcher/commands/subject.h"
#include "launcher/display/console.h"
#include "launcher/display/progress.h"

/* Returns the exit status. `bytes` gets how much was moved. */
static int complete(pxr_transfer *transfer, const char *verb, uint64_t *bytes)
{
    pxr_error error;
    if (progress_complete(transfer, verb, stop_signal, 0, bytes, &error) == 0)
        return 0;
    int status = console_fail(&error);
    return stop_signal() ? 128 + stop_signal() : status;
}

int command_save(const options *given)
{
    pxr_ring *ring = NULL;
    pxr_transfer *transfer = NULL;
    pxr_error error;
    if (subject_open_ring(given->name, &ring, &error))
        return console_fail(&error);
    uint64_t bytes = 0;
    int status = (given->force ? pxr_save_forced_begin : pxr_save_begin)(ring, given->file,
                                                                         &transfer, &error)
                     ? console_fail(&error)
                     : complete(transfer, "saving", &bytes);
    if (transfer)
        pxr_transfer_end(transfer);
    pxr_ring_close(ring);
    if (status == 0)
        console_line("Saved \"%s\" to %s (%s).", given->name, given->file, size_text(bytes).text);
    /* Not refused, because the snapshot is sound, and `load` takes it under any name. */
    if (status == 0 && promised_format(given->file))
        console_warn("that is a pixring snapshot, not a .%s file. Only pixring can load it.",
                     promised_format(given->file));
    return status;
}

int command_load(const options *given)
{
    pxr_ring_options wanted = PXR_RING_OPTIONS_INIT;
    wanted.name = given->name;
    wanted.keep = true;
    pxr_transfer *transfer = NULL;
    pxr_error error;
    if (pxr_load_begin(given->file, &wanted, &transfer, &error))
        return console_fail(&error);
    uint64_t bytes = 0;
    int status = complete(transfer, "loading", &bytes);
    pxr_ring *ring = pxr_transfer_end(transfer);
    if (ring) {
        console_line("Loaded %s steps into \"%s\". It stays until `pixring rm` removes it.",
                     count_text((double)pxr_ring_length(ring)).text, pxr_ring_name(ring));
        pxr_ring_close(ring);
    }
    return status;
}
