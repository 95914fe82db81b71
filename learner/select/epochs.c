/* Epochs: shuffled passes without replacement, over the steps that start a whole run. */
#include "learner/select/among.h"
#include "learner/select/pass.h"
#include "learner/select/starts.h"
#include "lib/error.h"
#include "lib/random.h"

/* No batch has this number, so the shuffles share their random numbers with none. */
#define SHUFFLE_COUNTER (UINT64_MAX - 1)

typedef struct epochs {
    pass over;
    start_set starts; /* only to judge runs */
    ticket_list order;
    uint64_t order_key; /* that `order` was shuffled by, if it is not empty */
} epochs;

/* Put `order` in that of the chosen epoch, which depends on nothing that came before it. */
static bool shuffle(epochs *self)
{
    const ticket_list *listed = &self->over.listed;
    uint64_t key =
        random_at(random_at(self->over.base.seed, SHUFFLE_COUNTER), self->over.chosen.epoch);
    if (self->order.count && self->order_key == key)
        return true;
    if (!array_reserve(&self->order, listed->count))
        return false;
    for (size_t i = 0; i < listed->count; i++) {
        size_t other = random_below(random_at(key, i), i + 1);
        self->order.items[i] = other < i ? self->order.items[other] : 0;
        self->order.items[other] = listed->items[i];
    }
    self->order.count = listed->count;
    self->order_key = key;
    return true;
}

/* Give these samples the epoch's next whole runs. Returns the first sample that got none. */
static size_t take_runs(epochs *self, size_t first, size_t end, attempt *now)
{
    selector *base = &self->over.base;
    uint64_t *offset = &self->over.chosen.offset;
    starts_catch_up(&self->starts);
    while (first < end && *offset < self->order.count) {
        const uint64_t *tickets = self->order.items + *offset;
        size_t count = min_u64(end - first, self->order.count - *offset);
        scout ahead;
        select_scout(base, now, tickets, count, &ahead);
        for (size_t i = 0; i < count; i++) {
            first +=
                starts_judge_next(&self->starts, &base->chosen, first, tickets[i], &ahead) == WHOLE;
            select_tell(now, first);
        }
        *offset += count;
    }
    return first;
}

static int select_next(selector *base, attempt *now, pxr_error *error)
{
    epochs *self = (epochs *)base;
    const pxr_read_options *options = base->options;
    pass_place *at = &self->over.chosen;
    int status = pass_begin(&self->over, now, error);
    if (!status)
        status = selection_resize(&base->chosen, options->batch_size, options->length, error);
    for (; !status && at->epoch < options->epochs; *at = (pass_place){at->epoch + 1, 0}) {
        bool from_start = at->offset == 0;
        if (!shuffle(self))
            return fail_no_memory(error, "a list of steps");
        size_t taken = take_runs(self, 0, options->batch_size, now);
        if (taken) {
            base->chosen.runs.count = taken;
            return 0;
        }
        if (from_start)
            return fail_no_start_left(base->ring, options, error);
    }
    return status ? status : -ENODATA;
}

static int replace_runs(selector *base, size_t first, size_t end, attempt *now, pxr_error *error)
{
    (void)error;
    return take_runs((epochs *)base, first, end, now) == end
               ? 0
               : select_later(now, ANY_PROGRESS, "steps that last long enough to be read");
}

static bool epochs_init(selector *base)
{
    epochs *self = (epochs *)base;
    self->starts = (start_set){.ring = base->ring};
    const run_rules *rules = &base->chosen.rules;
    bool keeps_ends = rules->pads_lost_ends || rules->offsets_keep_ends;
    if (base->options->among && keeps_ends && !select_sort_among(base))
        return false;
    return pass_init(&self->over, max_u64(base->options->min_steps, 1));
}

static void epochs_cleanup(selector *base)
{
    starts_free(&((epochs *)base)->starts);
    free(((epochs *)base)->order.items);
    pass_cleanup(base);
}

static int epochs_load(selector *base, state_reader *in, pxr_error *error)
{
    ((epochs *)base)->order.count = 0;
    return pass_load(base, in, error);
}

const selector_ops select_epochs = {sizeof(epochs), epochs_init, select_next,
                                    replace_runs,   pass_commit, epochs_cleanup,
                                    pass_rewind,    pass_save,   epochs_load};
