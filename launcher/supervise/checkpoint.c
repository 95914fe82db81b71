#include "launcher/supervise/checkpoint.h"

#include "launcher/base/files.h"
#include "launcher/base/signals.h"
#include "launcher/display/console.h"
#include "launcher/display/monitor.h"
#include "launcher/display/progress.h"
#include "launcher/display/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only the program knows which images may change, and a save would make a mistake final. */
static int check_loss(const session_plan *plan, const pxr_schema *schema,
                      const pxr_ring_options *saved, pxr_error *error)
{
    image_loss own = largest_loss(schema);
    uint32_t max_error = saved->max_error ? saved->max_error : own.max_error;
    uint32_t quality = saved->quality ? saved->quality : own.quality;
    if (plan->has_max_error && plan->max_error != max_error)
        return set_error(error, -EINVAL,
                         "%.512s was saved with --max-error %u, not %" PRIu64 ". Give that, or "
                         "change the file first with Ring.load(path, max_error=...) and save().",
                         plan->checkpoint, max_error, plan->max_error);
    if (plan->quality && plan->quality != quality)
        return set_error(
            error, -EINVAL,
            "%.512s was saved with %s, not --quality %" PRIu64 ". Run it as before, or "
            "change the file first with Ring.load(path, quality=...) and save().",
            plan->checkpoint, quality ? format_text("--quality %u", quality).text : "no quality",
            plan->quality);
    return 0;
}

/* Flags take the place of saved settings. Steps are written again only if one differs. */
static int begin_load(const session_plan *plan, const char *name, pxr_transfer **transfer,
                      pxr_error *error)
{
    pxr_schema *schema = NULL;
    pxr_ring_options saved;
    int code = pxr_snapshot_settings(plan->checkpoint, &schema, &saved, error);
    if (code)
        return code;
    pxr_ring_options wanted = saved;
    wanted.memory = plan->memory ? plan->memory : saved.memory;
    wanted.capacity = plan->capacity ? plan->capacity : saved.capacity;
    pxr_storage storage = PXR_STORAGE_INIT;
    storage.codec = plan->has_codec ? plan->codec : PXR_UNSET;
    code = check_loss(plan, schema, &saved, error);
    if (!code)
        code = pxr_set_storage(schema, &wanted, -1, &storage, error);
    bool differs = wanted.memory != saved.memory || wanted.capacity != saved.capacity ||
                   wanted.codec != saved.codec;
    if (!differs)
        wanted = (pxr_ring_options)PXR_RING_OPTIONS_INIT;
    wanted.name = name;
    wanted.memfd_ok = true;
    wanted.streams = plan_streams(plan) > wanted.streams ? plan_streams(plan) : wanted.streams;
    if (!code)
        code = differs ? pxr_load_as_begin(plan->checkpoint, schema, &wanted, transfer, error)
                       : pxr_load_begin(plan->checkpoint, &wanted, transfer, error);
    pxr_schema_free(schema);
    return code;
}

static int load(const session_plan *plan, const char *name, pxr_ring **ring, pxr_error *error)
{
    pxr_transfer *transfer = NULL;
    int code = begin_load(plan, name, &transfer, error);
    if (code)
        return code;
    uint64_t bytes = 0;
    code = progress_complete(transfer, "loading", stop_signal, 0, &bytes, error);
    *ring = pxr_transfer_end(transfer);
    if (!code)
        console_line("Resumed %s steps from %s.", count_text((double)pxr_ring_length(*ring)).text,
                     plan->checkpoint);
    return code;
}

/* Each save replaces the checkpoint, so the lock is on a file beside it. */
static int claim(checkpoint *self, pxr_error *error)
{
    const char *path = self->plan->checkpoint;
    char real[PATH_MAX];
    self->lock_path = format_text("%s.pixring-lock", realpath(path, real) ? real : path);
    while (!self->lock) {
        int lock = open(self->lock_path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        struct stat facts = {0};
        int cause = lock < 0 || flock(lock, LOCK_EX | LOCK_NB) || fstat(lock, &facts) ? errno : 0;
        if (!cause && facts.st_nlink) /* or its holder removed it just now */
            self->lock = lock;
        else if (lock >= 0)
            close(lock);
        if (cause == EWOULDBLOCK)
            return set_error(error, -EBUSY,
                             "another run is using the checkpoint %.512s. Wait for it to end, or "
                             "give this one another file.",
                             path);
        if (cause) {
            console_warn("cannot lock %s (%s), so nothing keeps another run from saving there too.",
                         path, strerror(cause));
            break;
        }
    }
    return 0;
}

void checkpoint_release(checkpoint *self)
{
    if (!self->lock)
        return;
    unlink(self->lock_path.text);
    close(self->lock);
    self->lock = 0;
}

int checkpoint_resume(checkpoint *self, const char *name, pxr_ring **ring, pxr_error *error)
{
    const char *path = self->plan->checkpoint;
    if (!path)
        return 0;
    /* No flag forces a checkpoint: a file of another kind is refused when it is read. */
    int code = check_output(path, PXR_FILE_SNAPSHOT, true, error);
    code = code ? code : claim(self, error);
    struct stat facts;
    if (code || lstat(path, &facts) != 0 || (stat(path, &facts) == 0 && facts.st_size == 0))
        return code;
    if (!*ring)
        return load(self->plan, name, ring, error);
    code = pxr_ring_check_origin(*ring, path, error);
    if (!code)
        console_line("Going on with the kept ring \"%s\", which comes after %s.", name, path);
    return code;
}

/* An empty ring would only bind the next run to the settings of one that failed to start. */
static bool is_worth_saving(const checkpoint *self, pxr_ring *ring)
{
    return self->plan->checkpoint && (self->due > 0 || take_reading(ring).stats.written);
}

static void *save_in_background(void *argument)
{
    checkpoint *self = argument;
    pxr_transfer *transfer = NULL;
    int code = pxr_save_begin(self->ring, self->plan->checkpoint, &transfer, &self->error);
    if (code == 0) {
        uint64_t bytes = 0, total = 0;
        do
            code = pxr_transfer_advance(transfer, &bytes, &total, &self->error);
        while (code == 1 && !self->cancelled);
        if (code == 0 && pxr_transfer_notice(transfer))
            self->notice = format_text("%s", pxr_transfer_notice(transfer));
        pxr_transfer_end(transfer);
    }
    self->error.code = code;
    self->done = true;
    return NULL;
}

static void end_turn(checkpoint *self)
{
    if (self->saving)
        pthread_join(self->thread, NULL);
    self->saving = false;
    self->done = false;
    self->due = now_seconds() + self->plan->every;
    self->saves += self->error.code == 0;
    if (*self->notice.text)
        console_warn("%s", self->notice.text);
    *self->notice.text = '\0';
    if (self->error.code < 0)
        console_warn("the checkpoint was not saved, and will be tried again: %s",
                     self->error.message);
}

void checkpoint_poll(checkpoint *self, pxr_ring *ring)
{
    if (self->plan->every == 0 || !is_worth_saving(self, ring))
        return;
    if (self->due == 0)
        self->due = now_seconds() + self->plan->every;
    if (self->done)
        end_turn(self);
    if (self->saving || now_seconds() < self->due)
        return;
    self->ring = ring;
    pxr_error cause;
    self->saving = start_thread(&self->thread, save_in_background, self, &cause) == 0;
    if (!self->saving) {
        self->error = cause;
        end_turn(self);
    }
}

int checkpoint_finish(checkpoint *self, pxr_ring *ring, pxr_error *error)
{
    self->cancelled = true;
    if (self->saving)
        end_turn(self);
    if (!is_worth_saving(self, ring))
        return 0;
    const char *path = self->plan->checkpoint;
    int so_far = repeated_interrupts();
    if (stop_signal())
        console_warn("saving %s. Another Ctrl-C leaves the earlier file.", path);
    pxr_transfer *transfer = NULL;
    pxr_error cause;
    uint64_t bytes = 0;
    int code = pxr_save_begin(ring, path, &transfer, &cause);
    if (code == 0) {
        code = progress_complete(transfer, "saving", repeated_interrupts, so_far, &bytes, &cause);
        pxr_transfer_end(transfer);
    }
    if (code)
        return set_error(error, code, "the checkpoint was not saved: %.900s", cause.message);
    self->saves++;
    console_line("Saved %s steps to %s (%s).", count_text((double)pxr_ring_length(ring)).text, path,
                 size_text(bytes).text);
    return 0;
}
