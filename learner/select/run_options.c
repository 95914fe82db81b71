#include "learner/select/run_options.h"

#include "learner/select/ends.h"
#include "learner/select/runs.h"
#include "lib/error.h"

#include <inttypes.h>

/* These come with the options that make them. */
#define IMPLIED_PARTS (PXR_PART_FUTURE | PXR_PART_FUTURE_STEPS | PXR_PART_PADDED)
#define TIMELESS_PARTS (IMPLIED_PARTS | PXR_PART_LAST_OBS | PXR_PART_WEIGHT)

/* A rule for each field of obs and next_obs, and for each other part. */
#define MAX_RULES (2 * PXR_MAX_FIELDS + 16)

static int check_uses(const pxr_ring *ring, const read_kind *kind, const pxr_read_options *options,
                      pxr_error *error)
{
    const struct {
        const char *name;
        uint32_t takes;
        bool is_used;
        bool needs_history;
    } uses[] = {
        {"offsets", TAKES_OFFSETS, options->offsets_count, true},
        {"future", TAKES_FUTURE, options->future_mask, true},
        {"stride", TAKES_LAYOUT, options->stride > 1, true},
        {"layout", TAKES_LAYOUT, options->layout, false},
        {"fresh_first", TAKES_LAYOUT, options->fresh_first, false},
        {"pad", TAKES_PAD, options->pad, false},
        {"run_n_step", TAKES_PAD, options->run_n_step, false},
        {"gather_length", TAKES_GATHER | TAKES_PAD, options->gather_length, false},
    };
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
        if (uses[i].is_used && uses[i].takes & ~kind->takes)
            return fail(error, -EINVAL, "%s has no meaning for %s. Leave it out.", uses[i].name,
                        kind->name);
        if (uses[i].is_used && uses[i].needs_history && !ring_has_history(ring))
            return fail(error, -EINVAL,
                        "%s needs each step's position in its episode, which ring \"%s\" lacks, as "
                        "pixring 0.1 made it. Save it, and read the ring that loading makes.",
                        uses[i].name, pxr_ring_name(ring));
    }
    return 0;
}

static int check_rule(const pxr_offsets *given, pxr_error *error)
{
    int status = check_started(given, "pxr_offsets", error);
    if (status)
        return status;
    pxr_offsets rule = *given;
    const char *name = pxr_part_name(rule.part);
    if (!name || !rule.count || !rule.steps)
        return fail(error, -EINVAL, "offsets needs one part of a batch, and at least one offset.");
    if (rule.part & TIMELESS_PARTS)
        return fail(error, -EINVAL, "\"%s\" belongs to no one step. Leave it out of offsets=.",
                    name);
    for (uint32_t i = 0; i < rule.count; i++) {
        if (llabs(rule.steps[i]) > PXR_MAX_OFFSET)
            return fail(error, -EINVAL,
                        "the offset %d of \"%s\" is past the limit of %d steps each way. Use a "
                        "nearer one.",
                        rule.steps[i], name, PXR_MAX_OFFSET);
    }
    return 0;
}

int check_last_reward(const run_rules *rules, const uint32_t *n_steps, size_t count,
                      pxr_error *error)
{
    uint32_t longest = 1;
    uint32_t shortest = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        longest = (uint32_t)max_u64(longest, n_steps[i]);
        shortest = (uint32_t)min_u64(shortest, n_steps[i]);
    }
    uint64_t seen = rules->reward_has_offsets ? rules->reward_ahead : shortest - 1;
    if (!rules->offsets_keep_ends || steps_needed_after(rules, longest) <= seen)
        return 0;
    return fail(error, -EINVAL,
                "these offsets reach further ahead than reward does, so every episode's last "
                "reward would never be drawn. Give edge=\"clamp\" or \"zero\" "
                "to pad at an episode's end, or edge=\"inside\" to do without that reward.");
}

static int check_offsets(const pxr_ring *ring, const read_kind *kind,
                         const pxr_read_options *options, pxr_error *error)
{
    if (options->offsets_count > MAX_RULES)
        return fail(error, -EINVAL, "offsets has more rules than a batch has arrays.");
    for (uint32_t i = 0; i < options->offsets_count; i++) {
        int status = check_rule(options->offsets ? options->offsets[i] : NULL, error);
        if (status)
            return status;
    }
    if (!options->offsets_count && options->edge)
        return fail(error, -EINVAL, "edge has no meaning without offsets. Leave it out.");
    run_rules rules = run_rules_of(options);
    if (!options->offsets_count || rules.edge != PXR_EDGE_INSIDE || kind->takes & TAKES_GATHER)
        return 0;
    const offset_reach *start = &rules.from[ANCHOR_START];
    const offset_reach *end = &rules.from[ANCHOR_END];
    uint64_t needed = max_u64(start->behind, minus_or_zero(end->behind, options->n_step - 1)) +
                      (rules.pad ? 1 : options->length) + max_u64(start->ahead, end->ahead);
    uint64_t most = ring_get_facts(ring).most_steps;
    if (needed > most)
        return fail(error, -EINVAL,
                    "these offsets need %" PRIu64 " steps of one episode at once, and the ring "
                    "holds %" PRIu64 " at best. Use nearer ones, a larger ring, or edge=\"clamp\".",
                    needed, most);
    return check_last_reward(&rules, &options->n_step, 1, error);
}

static int fail_in_arrival(const char *name, pxr_error *error)
{
    return fail(error, -EINVAL,
                "%s has no meaning with layout=\"arrival\", where later positions hold what "
                "follows. Leave it out, and read longer runs.",
                name);
}

int check_n_steps(const read_kind *kind, const pxr_read_options *options, const uint32_t *n_steps,
                  size_t count, pxr_error *error)
{
    if (!(kind->takes & (TAKES_N_STEP | TAKES_LAYOUT)))
        return fail(error, -EINVAL, "n_step has no meaning for %s. Leave it as it is.", kind->name);
    if (!n_steps || !count ||
        (count > 1 && kind->takes & TAKES_BATCH_SIZE && count != options->batch_size))
        return fail(error, -EINVAL,
                    "n_step has %zu values, for %u rows. Give one, or one for each row.", count,
                    options->batch_size);
    uint64_t most =
        minus_or_zero(PXR_MAX_BATCH / max_u64(options->batch_size, 1) + 1, options->length);
    for (size_t i = 0; i < count; i++) {
        if (n_steps[i] > 1 && options->layout == PXR_LAYOUT_ARRIVAL)
            return fail_in_arrival("n_step", error);
        if (n_steps[i] == 0 || n_steps[i] > most)
            return fail(error, -EINVAL,
                        "n_step=%u is out of range. Use a value from 1 to %" PRIu64 ".", n_steps[i],
                        most);
    }
    return 0;
}

int run_options_import(const pxr_ring *ring, const read_kind *kind, pxr_read_options *options,
                       pxr_error *error)
{
    if ((options->edge != PXR_UNSET && !pxr_edge_name(options->edge)) ||
        !pxr_layout_name(options->layout))
        return fail(error, -EINVAL, "edge or layout is unknown. Use a value of its enum.");
    if (!(options->future_gamma >= 0 && options->future_gamma <= 1))
        return fail(error, -EINVAL, "future_gamma=%.15g is out of range. Use a value from 0 to 1.",
                    options->future_gamma);
    if (options->future_gamma > 0 && options->future_gamma < 1 && !options->future_mask)
        return fail(error, -EINVAL, "future_gamma has no meaning without future. Leave it out.");
    bool arrival = options->layout == PXR_LAYOUT_ARRIVAL;
    if (arrival && options->offsets_count)
        return fail_in_arrival("offsets", error);
    if (options->fresh_first && (options->among || options->epochs))
        return fail(error, -EINVAL,
                    "fresh_first has no meaning with among or epochs, which choose the runs "
                    "themselves. Leave it out.");
    options->cross_episodes |= arrival;
    int status = check_uses(ring, kind, options, error);
    if (!status && options->run_n_step) {
        options->n_step = options->run_n_step;
        status = check_n_steps(kind, options, &options->n_step, 1, error);
    }
    return status ? status : check_offsets(ring, kind, options, error);
}

int read_parts(const read_kind *kind, const pxr_read_options *options, uint32_t *wanted,
               pxr_error *error)
{
    uint32_t usual = kind->usual_parts | (options->pad ? PXR_PART_MASK : 0);
    if (options->gather_length)
        usual = (usual | PXR_PART_MASK | PXR_PART_LAST_OBS) & ~(uint32_t)PXR_PART_NEXT_OBS;
    uint32_t implied = (options->offsets_count ? PXR_PART_PADDED : 0) |
                       (options->future_mask ? PXR_PART_FUTURE | PXR_PART_FUTURE_STEPS : 0) |
                       (options->pad == PXR_UNSET ? PXR_PART_MASK : 0);
    uint32_t possible = usual | kind->usual_parts | kind->other_parts | implied;
    if (options->run_n_step || options->n_step > 1)
        usual |= PXR_PART_NEXT_OBS;
    for (uint32_t i = 0; i < options->offsets_count; i++)
        usual |= options->offsets[i]->part;
    uint32_t absent =
        options->layout == PXR_LAYOUT_ARRIVAL ? PXR_PART_NEXT_OBS | PXR_PART_LAST_OBS : 0;
    *wanted = (options->parts ? options->parts : usual & ~absent) | implied;
    uint32_t impossible = *wanted & (~possible | absent);
    const char *name = pxr_part_name(impossible & -impossible);
    if (impossible & -impossible & absent)
        return fail_in_arrival(name, error);
    if (impossible)
        return fail(error, -EINVAL, "this read has no field \"%s\". Leave it out of fields=.",
                    name ? name : "of that number");
    return 0;
}
