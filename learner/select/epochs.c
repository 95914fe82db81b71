#include "learner/select/epochs.h"

#include "learner/select/among.h"
#include "learner/select/pass.h"
#include "learner/select/starts.h"
#include "lib/error.h"
#include "lib/random.h"

/* No batch has this number, so the shuffles share their random numbers with none. */
#define SHUFFLE_COUNTER (UINT64_MAX - 1)

#define JUDGED_AT_ONCE 64

typedef struct epochs {
    pass over;
    start_set starts; /* only to judge runs */
    ticket_list order;
    uint64_t order_key; /* that `order` was shuffled by, if it is not empty */
    bool is_sifted;     /* only whole runs are listed, so that shards are of one length */
} epochs;

static size_t share_of(const pxr_read_options *options, size_t count)
{
    return options->shard_count ? (count + options->shard_count - 1) / options->shard_count : count;
}

/* The last of a share may wrap around to the start of the order. */
static void keep_share(ticket_list *order, const pxr_read_options *options)
{
    size_t share = share_of(options, order->count);
    if (!options->shard_count || !order->count)
        return;
    size_t from = options->shard_rank;
    uint64_t last = order->items[(from + (share - 1) * options->shard_count) % order->count];
    for (size_t i = 0; i + 1 < share; i++, from += options->shard_count)
        order->items[i] = order->items[from];
    order->items[share - 1] = last;
    order->count = share;
}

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
    keep_share(&self->order, self->over.base.options);
    self->order_key = key;
    return true;
}

/* Give these samples the list's next whole runs. Returns the first sample that got none. */
static size_t take_runs(epochs *self, const ticket_list *list, uint64_t *offset, size_t first,
                        size_t end, attempt *now)
{
    selector *base = &self->over.base;
    starts_catch_up(&self->starts);
    while (first < end && *offset < list->count) {
        const uint64_t *tickets = list->items + *offset;
        size_t count = min_u64(end - first, list->count - *offset);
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

/* Count the whole runs from `offset` on, until there are `enough`. `kept` may be NULL. */
static int count_whole(epochs *self, const ticket_list *list, uint64_t offset, size_t enough,
                       uint64_t *kept, size_t *count, pxr_error *error)
{
    selection *out = &self->over.base.chosen;
    const pxr_read_options *options = self->over.base.options;
    size_t at_once = min_u64(options->batch_size, JUDGED_AT_ONCE);
    for (*count = 0; *count < enough && offset < list->count;) {
        int status = selection_resize(out, at_once, options->length, error);
        if (status)
            return status;
        size_t taken = take_runs(self, list, &offset, 0, at_once, &(attempt){0});
        for (size_t i = 0; kept && i < taken; i++)
            kept[*count + i] = run_steps(out, i)->at.header.ticket;
        *count += taken;
    }
    return 0;
}

static int sift_for_shards(epochs *self, pxr_error *error)
{
    ticket_list *listed = &self->over.listed;
    if (!self->over.base.options->shard_count || self->is_sifted)
        return 0;
    if (!array_reserve(&self->order, listed->count))
        return fail_no_memory(error, "a list of steps");
    size_t count;
    int status = count_whole(self, listed, 0, SIZE_MAX, self->order.items, &count, error);
    if (status)
        return status;
    for (listed->count = 0; listed->count < count; listed->count++)
        listed->items[listed->count] = self->order.items[listed->count];
    self->is_sifted = true;
    return 0;
}

/* The epoch at which the loader stops. They are numbered on through restarts. */
static uint64_t end_epoch(const epochs *self)
{
    uint64_t each = self->over.base.options->epochs;
    return (self->over.staged.epoch / each + 1) * each;
}

static int select_next(selector *base, attempt *now, pxr_error *error)
{
    epochs *self = (epochs *)base;
    const pxr_read_options *options = base->options;
    pass_place *at = &self->over.chosen;
    int status = pass_begin(&self->over, now, error);
    if (!status)
        status = sift_for_shards(self, error);
    if (!status)
        status = selection_resize(&base->chosen, options->batch_size, options->length, error);
    /* Ranks share the shuffles, and no other random numbers. */
    if (options->shard_rank)
        base->chosen.random_key = random_at(~base->chosen.random_key, options->shard_rank);
    for (; !status && at->epoch < end_epoch(self); *at = (pass_place){at->epoch + 1, 0}) {
        bool from_start = at->offset == 0;
        if (!shuffle(self))
            return fail_no_memory(error, "a list of steps");
        size_t taken = take_runs(self, &self->order, &at->offset, 0, options->batch_size, now);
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
    epochs *self = (epochs *)base;
    return take_runs(self, &self->order, &self->over.chosen.offset, first, end, now) == end
               ? 0
               : select_later(now, ANY_PROGRESS, "steps that last long enough to be read");
}

int epochs_length(selector *base, uint64_t *batches, pxr_error *error)
{
    epochs *self = (epochs *)base;
    const pxr_read_options *options = base->options;
    if (!self->over.is_listed && !pass_list_if_enough(&self->over, max_u64(options->min_steps, 1)))
        return fail_no_memory(error, "a list of steps");
    if (!self->over.is_listed)
        return fail(error, -EAGAIN,
                    "this loader has no length yet, as it waits for the ring to hold min_steps. "
                    "Write them first.");
    int status = selector_take_up_settings(base, error);
    if (!status)
        status = sift_for_shards(self, error);
    size_t count = self->over.listed.count;
    if (!status && !self->is_sifted)
        status = count_whole(self, &self->over.listed, 0, SIZE_MAX, NULL, &count, error);
    size_t each = (share_of(options, count) + options->batch_size - 1) / options->batch_size;
    if (__builtin_mul_overflow(each, options->epochs, batches))
        *batches = UINT64_MAX;
    return status;
}

int epochs_restart(selector *base, bool *restarted, pxr_error *error)
{
    epochs *self = (epochs *)base;
    pass_place at = self->over.chosen = self->over.staged;
    *restarted = false;
    if (!at.offset || at.epoch + 1 < end_epoch(self))
        return 0;
    size_t left = 0;
    int status = shuffle(self) ? selector_take_up_settings(base, error)
                               : fail_no_memory(error, "a list of steps");
    if (!status)
        status = count_whole(self, &self->order, at.offset, 1, NULL, &left, error);
    *restarted = !status && !left;
    if (*restarted)
        self->over.staged = (pass_place){.epoch = at.epoch + 1};
    return status;
}

static bool epochs_init(selector *base)
{
    epochs *self = (epochs *)base;
    self->starts = (start_set){.ring = base->ring};
    if (base->options->shard_count)
        base->seed = random_at(base->options->seed, 0); /* with none, ranks must still agree */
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
    epochs *self = (epochs *)base;
    self->order.count = 0;
    int status = pass_load(base, in, error);
    if (!status)
        self->is_sifted =
            base->options->shard_count && (self->over.staged.epoch || self->over.staged.offset);
    return status;
}

const selector_ops select_epochs = {sizeof(epochs), epochs_init, select_next,
                                    replace_runs,   pass_commit, epochs_cleanup,
                                    pass_rewind,    pass_save,   epochs_load};
