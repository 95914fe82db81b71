#include "launcher/commands/subject.h"

#include "launcher/base/files.h"
#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/display/console.h"
#include "launcher/display/progress.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int load(subject *self, const char *backing, pxr_error *error)
{
    pxr_ring_options wanted = PXR_RING_OPTIONS_INIT;
    wanted.path = backing;
    wanted.keep = false;
    pxr_transfer *transfer = NULL;
    uint64_t bytes = 0;
    int code = pxr_load_begin(self->file.text, &wanted, &transfer, error);
    if (code)
        return code;
    code = progress_complete(transfer, "reading", stop_signal, 0, &bytes, error);
    self->ring = pxr_transfer_end(transfer);
    return code;
}

/* `file` gets the path, if no ring has this name and it may be a file that is no ring. */
static int open_ring(const char *name_or_file, pxr_ring **ring, long_text *file, pxr_error *error)
{
    int code = pxr_ring_open(name_or_file, ring, error);
    long_text path = expand_home(name_or_file);
    /* -EINVAL is for text that cannot be a name. */
    if ((code != -ENOENT && code != -EINVAL) ||
        (!strchr(path.text, '/') && access(path.text, F_OK)))
        return code;
    code = pxr_ring_open_path(path.text, ring, error);
    bool is_damaged_ring = code == -EBADMSG && !strstr(error->message, "not a pixring ring") &&
                           pxr_check_replace(path.text, PXR_FILE_SNAPSHOT, false, NULL);
    if (code && !is_damaged_ring)
        *file = path;
    return code;
}

int subject_open_ring(const char *name_or_file, pxr_ring **ring, pxr_error *error)
{
    return open_ring(name_or_file, ring, &(long_text){""}, error);
}

int subject_inspect(const char *name_or_file, subject *out, pxr_transfer **snapshot,
                    pxr_error *error)
{
    *out = (subject){0};
    int code = open_ring(name_or_file, &out->ring, &out->file, error);
    if (!*out->file.text)
        return code;
    code = pxr_inspect_begin(out->file.text, snapshot, error);
    return code ? code
                : progress_complete(*snapshot, "reading", stop_signal, 0, &(uint64_t){0}, error);
}

int subject_open(const char *name_or_file, subject *out, pxr_error *error)
{
    *out = (subject){0};
    int code = open_ring(name_or_file, &out->ring, &out->file, error);
    const char *file = out->file.text;
    if (!*file)
        return code;
    code = load(out, NULL, error);
    if (code != -ENOSPC && code != -ENOMEM)
        return code;
    console_warn("%s does not fit in memory, so it is unpacked beside itself for now.", file);
    return load(out, format_text("%s.%s.tmp", file, unique_text().text).text, error);
}
