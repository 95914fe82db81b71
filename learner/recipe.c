#include "learner/recipe.h"

#include "lib/error.h"
#include "shm/log/queue.h"

#include <inttypes.h>
#include <math.h>

/* Beyond this the masses of finite priorities could overflow a double when summed. */
#define MAX_ALPHA 4
#define DEVICE_PREFETCH 2

static const char *const read_names[] = {"transitions", "sequences", "rollouts",
                                         "episodes",    "gather",    "server"};

static int check_range(const char *name, double value, double least, double most, pxr_error *error)
{
    if (value >= least && value <= most)
        return 0;
    return fail(error, -EINVAL, "%s=%.15g is out of range. Use a value from %.15g to %.15g.", name,
                value, least, most);
}

int check_beta(double beta, pxr_error *error)
{
    return check_range("beta", beta, 0, MAX_ALPHA, error);
}

static void drop_unused_options(pxr_read_options *options, bool over_time)
{
    uint32_t read = options->read;
    if (read == PXR_READ_EPISODES || read == PXR_READ_GATHER)
        options->batch_size = 1;
    if (read != PXR_READ_SEQUENCES && read != PXR_READ_ROLLOUTS)
        options->length = 1;
    if (over_time || read == PXR_READ_REQUESTS)
        options->n_step = 1;
    if (read == PXR_READ_GATHER || read == PXR_READ_REQUESTS)
        options->min_steps = 0;
    if (read == PXR_READ_GATHER)
        options->prefetch = 0;
    options->cross_episodes = options->cross_episodes && read == PXR_READ_SEQUENCES;
    options->per_stream = options->per_stream && read == PXR_READ_ROLLOUTS;
    if (options->prefetch == -1)
        options->prefetch =
            options->device != PXR_HOST && read <= PXR_READ_SEQUENCES ? DEVICE_PREFETCH : 0;
}

static int check_ranges(const pxr_read_options *options, pxr_error *error)
{
    uint32_t longest = PXR_MAX_BATCH / (uint32_t)max_u64(options->batch_size, 1);
    bool wrong = check_range("batch_size", options->batch_size, 1, PXR_MAX_BATCH, error) ||
                 check_range("length", options->length, 1, longest, error) ||
                 check_range("n_step", options->n_step, 1, longest, error) ||
                 check_range("gamma", options->gamma, 0, 1, error) ||
                 check_range("alpha", options->alpha, 0, MAX_ALPHA, error) ||
                 check_beta(options->beta, error) ||
                 check_range("max_wait", options->max_wait, 0, 3600, error) ||
                 check_range("device", options->device, PXR_HOST, 1023, error) ||
                 check_range("prefetch", options->prefetch, 0, PXR_MAX_PREFETCH, error) ||
                 check_range("threads", options->threads, 1, PXR_MAX_THREADS, error) ||
                 check_range("feed", options->feed, 0, PXR_FEED_PREAD, error) ||
                 check_range("shift", options->shift, 0, INT16_MAX, error);
    return wrong ? -EINVAL : 0;
}

static int check_mode(const recipe *self, pxr_error *error)
{
    const pxr_read_options *options = &self->options;
    const char *name = read_names[options->read];
    bool samples = options->read <= PXR_READ_SEQUENCES;
    if (samples && self->facts.mode == PXR_QUEUE)
        return fail(error, -EINVAL,
                    "%s samples a replay ring, and this is a queue. Use rollouts or episodes, or "
                    "create the ring with mode=\"replay\".",
                    name);
    if (self->from_queue && self->facts.mode == PXR_REPLAY)
        return fail(error, -EINVAL,
                    "%s consumes a queue, and this is a replay ring. Use transitions or sequences, "
                    "or create the ring with mode=\"queue\".",
                    name);
    if (options->prioritized && !samples)
        return fail(error, -EINVAL, "%s cannot be prioritized. Use transitions or sequences.",
                    name);
    return 0;
}

static int check_fits(const recipe *self, pxr_error *error)
{
    const pxr_read_options *options = &self->options;
    const ring_facts *facts = &self->facts;
    uint64_t steps = (uint64_t)options->length * (self->from_queue ? options->batch_size : 1);
    uint64_t needed = max_u64(steps, options->min_steps);
    if (needed <= facts->most_steps)
        return 0;
    const char *why = needed == steps ? "a batch" : "min_steps";
    if (facts->capacity_binds && needed > facts->slots)
        return fail(error, -EINVAL,
                    "%s needs %" PRIu64 " steps at once, and the ring holds %" PRIu64
                    ". Create it with capacity=%" PRIu64 " or more, or ask for less.",
                    why, needed, facts->slots, needed);
    double memory = (double)facts->memory * (double)needed / (double)facts->most_steps;
    return fail(error, -EINVAL,
                "%s needs %" PRIu64 " steps at once, and the ring's memory holds %" PRIu64
                " at best. Create it with more than memory=%s, or ask for less.",
                why, needed, facts->most_steps, SIZE_TEXT((uint64_t)fmin(memory, 0x1p63)));
}

int recipe_init(recipe *self, const pxr_ring *ring, const pxr_read_options *given, pxr_error *error)
{
    *self = (recipe){.options = PXR_READ_OPTIONS_INIT, .facts = ring_get_facts(ring)};
    pxr_read_options *options = &self->options;
    int status = struct_import(options, sizeof *options, given, "pxr_read_options", error);
    if (!status)
        status = check_range("read", options->read, 0, PXR_READ_REQUESTS, error);
    if (status)
        return status;
    self->from_queue = options->read == PXR_READ_ROLLOUTS || options->read == PXR_READ_EPISODES;
    self->over_time = self->from_queue || options->read == PXR_READ_SEQUENCES;
    drop_unused_options(options, self->over_time);
    status = check_ranges(options, error);
    if (!status)
        status = check_mode(self, error);
    if (!status)
        status = check_fits(self, error);
    if (!status)
        status = recipe_list_outputs(self, pxr_ring_schema(ring), error);
    options->field_mask = NULL;
    options->normalize = NULL;
    return status;
}

void recipe_free(recipe *self)
{
    for (size_t i = 0; i < self->outputs.count; i++)
        free(self->outputs.items[i].norm);
    free(self->outputs.items);
}
