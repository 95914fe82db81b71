#include "learner/select/reads.h"

#include "learner/select/among.h"
#include "learner/select/run_options.h"
#include "lib/error.h"

#include <inttypes.h>
#include <math.h>

/* Beyond this the masses of finite priorities could overflow a double when summed. */
#define MAX_ALPHA 4
#define DEVICE_PREFETCH 2

#define ALL_PARTS (2 * PXR_PART_VERSION - 1)
#define STEP_PARTS (ALL_PARTS & ~(PXR_PART_LAST_OBS | PXR_PART_MASK))
#define SAMPLES                                                                                    \
    (TAKES_NEXT | TAKES_BATCH_SIZE | TAKES_MIN_STEPS | TAKES_PRIORITIES | TAKES_AMONG |            \
     TAKES_OFFSETS)
#define CONSUMES (TAKES_NEXT | TAKES_MIN_STEPS | TAKES_RELEASE)

/* Each is in the file of its name. */
extern const selector_ops select_sample, select_rollouts, select_episodes, select_gather,
    select_requests, select_places, select_held_episodes, select_epochs;

static const read_kind reads[] = {
    [PXR_READ_TRANSITIONS] = {"transitions", &select_sample, READER_SAMPLER,
                              SAMPLES | TAKES_N_STEP | TAKES_FUTURE, STEP_PARTS,
                              .shifted_apart = PXR_PART_NEXT_OBS},
    [PXR_READ_SEQUENCES] = {"sequences", &select_sample, READER_SAMPLER,
                            SAMPLES | TAKES_LENGTH | TAKES_CROSS_EPISODES | TAKES_LAYOUT |
                                TAKES_PAD,
                            ALL_PARTS & ~PXR_PART_NEXT_OBS, .other_parts = PXR_PART_NEXT_OBS},
    [PXR_READ_ROLLOUTS] = {"rollouts", &select_rollouts, READER_CONSUMER,
                           CONSUMES | TAKES_BATCH_SIZE | TAKES_LENGTH | TAKES_PER_STREAM,
                           ALL_PARTS & ~PXR_PART_NEXT_OBS, .other_parts = PXR_PART_NEXT_OBS},
    [PXR_READ_EPISODES] = {"episodes", &select_episodes, READER_CONSUMER, CONSUMES,
                           .usual_parts = ALL_PARTS},
    [PXR_READ_GATHER] = {"gather", &select_gather, READER_UNSEATED,
                         TAKES_GATHER | TAKES_N_STEP | TAKES_OFFSETS | TAKES_PAD, STEP_PARTS,
                         .shifted_apart = PXR_PART_NEXT_OBS},
    [PXR_READ_REQUESTS] = {"server", &select_requests, READER_SERVER,
                           TAKES_NEXT | TAKES_REPLY | TAKES_BATCH_SIZE,
                           .usual_parts = PXR_PART_OBS | PXR_PART_STREAM | PXR_PART_FIRST,
                           .other_parts = PXR_PART_PREV_ACTION | PXR_PART_PREV_REWARD},
    [PXR_READ_PLACES] = {"places", &select_places, READER_UNSEATED, TAKES_GATHER, PXR_PART_OBS,
                         .other_parts = PXR_PART_STREAM | PXR_PART_FIRST},
};

#define READ_COUNT (uint32_t)(sizeof reads / sizeof *reads)

const char *pxr_read_name(uint32_t read)
{
    return read < READ_COUNT ? reads[read].name : NULL;
}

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

/* Some reads select in another way on the other kind of ring, or with some options. */
static read_kind find_kind(const pxr_read_options *options, uint32_t mode)
{
    read_kind kind = reads[options->read];
    if (options->read == PXR_READ_EPISODES && mode == PXR_REPLAY) {
        kind.selects = &select_held_episodes;
        kind.seat = READER_UNSEATED;
        kind.takes &= ~TAKES_RELEASE;
    }
    if (kind.takes & TAKES_AMONG && options->epochs)
        kind.selects = &select_epochs;
    if (kind.takes & TAKES_AMONG && (options->among || options->epochs) && mode == PXR_QUEUE)
        kind.seat = READER_UNSEATED;
    return kind;
}

int check_gamma(double gamma, pxr_error *error)
{
    return check_range("gamma", gamma, 0, 1, error);
}

/* Refuse what a caller would believe to have an effect, though this read has no use for it. */
static int check_unused(const read_kind *kind, const pxr_read_options *options, pxr_error *error)
{
    const struct {
        const char *name;
        uint32_t takes;
        bool is_given;
        const char *remedy;
    } uses[] = {
        {"n_step", TAKES_N_STEP, options->n_step > 1, "For sequences, set run_n_step"},
        {"min_steps", TAKES_MIN_STEPS, options->min_steps > 1, "Wait for len(ring) yourself"},
        {"prefetch", TAKES_NEXT, options->prefetch > 0, "Leave it out"},
        {"cross_episodes", TAKES_LENGTH, options->cross_episodes && options->gather_length,
         "Read sequences"},
        {"per_stream", TAKES_PER_STREAM, options->per_stream, "Read rollouts"},
        {"release", TAKES_RELEASE, options->manual_release, "Only a queue's steps are released"},
    };
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
        if (uses[i].is_given && !(kind->takes & uses[i].takes))
            return fail(error, -EINVAL, "%s has no meaning for %s. %s.", uses[i].name, kind->name,
                        uses[i].remedy);
    }
    if (options->seed && !options->has_seed)
        return fail(error, -EINVAL, "seed has no effect without has_seed. Set both.");
    return 0;
}

/* Give each option that the caller has left open, or that the read has no use for, its value. */
static void settle_options(const read_kind *kind, pxr_read_options *options)
{
    options->batch_size = kind->takes & TAKES_BATCH_SIZE ? options->batch_size : 1;
    options->length =
        kind->takes & TAKES_LENGTH ? options->length : (uint32_t)max_u64(options->gather_length, 1);
    options->n_step = kind->takes & TAKES_N_STEP ? options->n_step : 1;
    options->min_steps = kind->takes & TAKES_MIN_STEPS ? options->min_steps : 0;
    options->prefetch = kind->takes & TAKES_NEXT ? options->prefetch : 0;
    options->cross_episodes = options->cross_episodes && kind->takes & TAKES_CROSS_EPISODES;
    if (options->prefetch == -1)
        options->prefetch =
            options->device != PXR_HOST && kind->seat == READER_SAMPLER ? DEVICE_PREFETCH : 0;
    /* PXR_UNSET stays only where it could save an episode's end. */
    if (options->pad != PXR_UNSET)
        options->pad = options->pad != 0;
    else if (!(kind->takes & TAKES_LAYOUT) || options->length == 1)
        options->pad = false;
    bool samples_rewards =
        kind->takes & TAKES_AMONG && (!options->parts || options->parts & PXR_PART_REWARD);
    if (options->edge == PXR_UNSET && !(samples_rewards && options->offsets_count))
        options->edge = PXR_EDGE_INSIDE;
}

static int check_ranges(const pxr_read_options *options, pxr_error *error)
{
    uint32_t longest = PXR_MAX_BATCH / (uint32_t)max_u64(options->batch_size, 1);
    bool wrong = check_range("batch_size", options->batch_size, 1, PXR_MAX_BATCH, error) ||
                 check_range("length", options->length, 1, longest, error) ||
                 check_range("n_step", options->n_step, 1, longest, error) ||
                 check_gamma(options->gamma, error) ||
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

static int check_mode(const read_kind *kind, const pxr_read_options *options, uint32_t mode,
                      pxr_error *error)
{
    if (kind->seat == READER_SAMPLER && mode == PXR_QUEUE)
        return fail(error, -EINVAL,
                    "%s samples a replay ring, and this is a queue. Use rollouts or episodes, give "
                    "among or epochs to read the steps that it holds, or create the ring with "
                    "mode=\"replay\".",
                    kind->name);
    if (kind->seat == READER_CONSUMER && mode == PXR_REPLAY)
        return fail(error, -EINVAL,
                    "%s consumes a queue, and this is a replay ring. Use transitions or sequences, "
                    "or create the ring with mode=\"queue\".",
                    kind->name);
    if (options->prioritized && !(kind->takes & TAKES_PRIORITIES))
        return fail(error, -EINVAL, "%s cannot be prioritized. Use transitions or sequences.",
                    kind->name);
    if ((options->among || options->epochs) && !(kind->takes & TAKES_AMONG))
        return fail(error, -EINVAL, "%s does not take %s. Use transitions or sequences.",
                    kind->name, options->epochs ? "epochs" : "among");
    return 0;
}

static int check_fits(const pxr_read_options *options, const ring_facts *facts, pxr_error *error)
{
    /* Samples may share steps, and a queue's runs may not. */
    uint64_t steps =
        (uint64_t)options->length * (options->read == PXR_READ_ROLLOUTS ? options->batch_size : 1);
    if (options->pad == true || options->gather_length)
        steps = 1;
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

int read_import_options(pxr_ring *ring, const pxr_read_options *given, pxr_read_options *options,
                        read_kind *kind, pxr_error *error)
{
    ring_facts facts = ring_get_facts(ring);
    int status = check_started(given, "pxr_read_options", error);
    if (!status)
        status = check_range("read", given->read, 0, READ_COUNT - 1, error);
    if (status)
        return status;
    *options = *given;
    *kind = find_kind(options, facts.mode);
    settle_options(kind, options);
    bool wrong = check_ranges(options, error) || check_mode(kind, options, facts.mode, error) ||
                 check_unused(kind, given, error) || check_fits(options, &facts, error) ||
                 run_options_import(ring, kind, options, error);
    return wrong ? -EINVAL : among_check(ring, options, error);
}
