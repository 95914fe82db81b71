#include "learner/select/resume.h"

#include "learner/select/run_options.h"
#include "lib/checksum.h"
#include "lib/error.h"

#include <inttypes.h>

/* What a state that differs from the loader in a trait is good for. */
typedef enum trait_kind {
    MUST_MATCH,
    COUNT_MUST_MATCH, /* and is worth showing */
    KEEPS_ENDS,       /* it only adds starts, which a state without it does not know of */
} trait_kind;

/* An option that decides which steps are chosen. A state leaves out those that are 0. */
typedef struct trait {
    const char *name;
    uint64_t value;
    trait_kind kind;
    uint64_t saved;
} trait;

#define MAX_TRAITS 32

/* The unused items have no name. */
typedef struct traits {
    trait items[MAX_TRAITS];
} traits;

/* Version 1 stored these, without their names. */
static const char *const first_traits[] = {"read",           "batch_size",  "length", "epochs",
                                           "among",          "prioritized", "alpha",  "layout",
                                           "cross_episodes", "stride",      "pad",    "fresh_first",
                                           "offsets",        "edge",        "future"};

static traits traits_of(const selector *self)
{
    const pxr_read_options *options = self->options;
    const run_rules *rules = &self->chosen.rules;
    return (traits){{
        {"read", .value = options->read},
        {"batch_size", options->batch_size, .kind = COUNT_MUST_MATCH},
        {"length", options->length, .kind = COUNT_MUST_MATCH},
        {"epochs", options->epochs, .kind = COUNT_MUST_MATCH},
        /* Not the rank: all are at the same place, so one rank's state serves each of them. */
        {"shards", options->shard_count, .kind = COUNT_MUST_MATCH},
        {"among", .value = self->among_digest},
        {"prioritized", .value = options->prioritized != 0},
        {"alpha", .value = options->prioritized ? word_from_real(options->alpha) : 0},
        {"layout", .value = rules->arrival},
        {"cross_episodes", .value = rules->cross_episodes},
        {"stride", rules->stride, .kind = COUNT_MUST_MATCH},
        {"pad", .value = rules->pad},
        {"fresh_first", .value = options->fresh_first != 0},
        {"offsets", .value = rules->has_offsets ? checksum(0, rules->from, sizeof rules->from) : 0},
        {"edge", .value = rules->edge},
        {"future", .value = rules->has_future},
        {"pad_unset", rules->pads_lost_ends, .kind = KEEPS_ENDS},
        {"edge_unset", rules->offsets_keep_ends, .kind = KEEPS_ENDS},
    }};
}

static void put_traits(const selector *self, state_writer *out)
{
    traits own = traits_of(self);
    uint64_t count = 0;
    for (const trait *each = own.items; each->name; each++)
        count += each->value != 0;
    state_put(out, count);
    for (const trait *each = own.items; each->name; each++) {
        if (each->value) {
            state_put_name(out, each->name);
            state_put(out, each->value);
        }
    }
}

static int get_traits(traits *own, state_reader *in, pxr_error *error)
{
    bool is_named = in->version > 1;
    uint64_t count = is_named ? state_get(in) : sizeof first_traits / sizeof *first_traits;
    for (uint64_t i = 0; i < count && !in->damaged; i++) {
        char stored[STATE_NAME_BYTES];
        if (is_named)
            state_get_name(in, stored);
        const char *name = is_named ? stored : first_traits[i];
        trait *found = own->items;
        while (found->name && strcmp(found->name, name) != 0)
            found++;
        found->saved = state_get(in);
        if (!found->name && !in->damaged)
            return fail(error, -EINVAL,
                        "this state is of a loader with %s, which this pixring does not know. "
                        "Upgrade pixring.",
                        name);
    }
    return state_check(in, error);
}

static int fail_to_match(const trait *differs, pxr_error *error)
{
    if (strcmp(differs->name, "read") == 0) {
        const char *read = pxr_read_name((uint32_t)differs->saved);
        return fail(error, -EINVAL,
                    "this state is of %s, and the loader reads %s. Load it into a loader of the "
                    "same read.",
                    read ? read : "another read", pxr_read_name((uint32_t)differs->value));
    }
    if (differs->kind == COUNT_MUST_MATCH && differs->saved && differs->value)
        return fail(error, -EINVAL,
                    "this state is of a loader with %s=%" PRIu64 ", and this one has %" PRIu64
                    ". Make the loader with the options that it had then.",
                    differs->name, differs->saved, differs->value);
    return fail(error, -EINVAL,
                "this state is of a loader that differs from this one in %s. Make the loader with "
                "the options that it had then.",
                differs->name);
}

static int check_traits(selector *self, state_reader *in, pxr_error *error)
{
    traits own = traits_of(self);
    int status = get_traits(&own, in, error);
    self->keeps_more_ends = false;
    for (const trait *each = own.items; !status && each->name; each++) {
        if (each->kind == KEEPS_ENDS)
            self->keeps_more_ends |= each->value > each->saved;
        else if (each->saved != each->value)
            status = fail_to_match(each, error);
    }
    return status;
}

settings selector_settings(selector *self)
{
    bool was_set = self->n_steps.count;
    return (settings){atomic_load_explicit(&self->gamma, memory_order_relaxed),
                      was_set ? self->n_steps.items : &self->options->n_step,
                      was_set ? self->n_steps.count : 1};
}

int selector_check_resumable(const selector *self, const read_kind *kind, pxr_error *error)
{
    if (self->ops->save)
        return 0;
    return fail(error, -EINVAL, "this loader of %s has no state to save or load. %s", kind->name,
                kind->seat == READER_CONSUMER
                    ? "A queue keeps its consumer's place, so save the ring."
                    : "Its batches do not depend on earlier ones, so just make a new one.");
}

int selector_rewind(selector *self, const receipt *staged, pxr_error *error)
{
    if (!self->ops->rewind(self, &staged->trace))
        return fail_no_memory(error, "a loader's state");
    self->batches--;
    return 0;
}

int selector_save(selector *self, double beta, state_writer *out, pxr_error *error)
{
    int status = selector_take_up_settings(self, error);
    if (status)
        return status;
    settings now = selector_settings(self);
    state_begin_writing(out);
    put_traits(self, out);
    state_put(out, self->seed);
    state_put(out, self->batches);
    state_put(out, word_from_real(beta));
    state_put(out, word_from_real(now.gamma));
    state_put(out, now.n_step_count);
    for (size_t i = 0; i < now.n_step_count; i++)
        state_put(out, now.n_steps[i]);
    self->ops->save(self, out);
    return state_end_writing(out, error);
}

/* The list is the caller's to free. Room is made for it, so that setting it cannot fail. */
static uint32_t *get_n_steps(selector *self, const read_kind *kind, state_reader *in, size_t *count)
{
    *count = state_get(in);
    state_require(in, *count == 1 || *count == self->options->batch_size);
    if (in->damaged)
        return NULL;
    uint32_t *n_steps = calloc(*count, sizeof *n_steps);
    in->out_of_memory = !n_steps || !array_reserve(&self->n_steps, *count) ||
                        !array_reserve(&self->chosen.n_steps, *count);
    if (in->out_of_memory)
        return n_steps;
    for (size_t i = 0; i < *count; i++)
        n_steps[i] = (uint32_t)state_get(in);
    bool is_usual = *count == 1 && *n_steps == 1;
    state_require(in, is_usual || !check_n_steps(kind, self->options, n_steps, *count, NULL));
    return n_steps;
}

int selector_load(selector *self, const read_kind *kind, state_reader *in, double *beta,
                  pxr_error *error)
{
    int status = check_traits(self, in, error);
    if (status)
        return status;
    uint64_t seed = state_get(in);
    uint64_t batches = state_get(in);
    double saved_beta = real_from_word(state_get(in));
    double gamma = real_from_word(state_get(in));
    state_require(in, !check_beta(saved_beta, NULL) && !check_gamma(gamma, NULL));
    size_t count;
    uint32_t *n_steps = get_n_steps(self, kind, in, &count);
    status = state_check(in, error);
    if (!status)
        status = self->ops->load(self, in, error);
    if (!status) {
        self->seed = seed;
        self->batches = batches;
        *beta = saved_beta;
        atomic_store_explicit(&self->gamma, gamma, memory_order_relaxed);
        /* What the selector has just loaded is for this n_step, so that counts as no change. */
        uint32_t changes = self->chosen.changes;
        selector_set_n_steps(self, n_steps, count, NULL);
        selector_take_up_settings(self, NULL);
        self->chosen.changes = changes;
    }
    free(n_steps);
    return status;
}
