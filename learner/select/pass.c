#include "learner/select/pass.h"

#include "learner/select/among.h"
#include "lib/error.h"

/* Epochs keep the list twice: as it is, and shuffled. */
static void note_size(pass *self)
{
    size_t copies = self->base.options->epochs ? 2 : 1;
    self->base.host_bytes =
        (copies * self->listed.count + self->base.among.count) * sizeof(uint64_t);
}

bool pass_list_if_enough(pass *self, uint64_t enough)
{
    pxr_ring *ring = self->base.ring;
    if (pxr_ring_length(ring) < enough)
        return true;
    if (!tickets_held(ring, &self->listed))
        return false;
    /* The length counts a step that is still being written. */
    self->is_listed = self->listed.count || !enough;
    note_size(self);
    return true;
}

bool pass_init(pass *self, uint64_t enough)
{
    if (!self->base.options->among)
        return pass_list_if_enough(self, enough);
    self->is_listed = among_list(self->base.ring, self->base.options, &self->listed);
    note_size(self);
    return self->is_listed;
}

int pass_begin(pass *self, attempt *now, pxr_error *error)
{
    self->chosen = self->staged;
    const pxr_read_options *options = self->base.options;
    bool is_early = options->among && options->min_steps > 1 && !self->base.batches &&
                    pxr_ring_length(self->base.ring) < options->min_steps;
    if (self->is_listed && !is_early)
        return 0;
    select_note_clears(&self->base, now);
    if (is_early)
        return select_await_min_steps(&self->base, now, error);
    if (!pass_list_if_enough(self, max_u64(options->min_steps, 1)))
        return fail_no_memory(error, "a list of steps");
    return self->is_listed ? 0 : select_await_min_steps(&self->base, now, error);
}

int pass_commit(selector *base, receipt *out, attempt *now, pxr_error *error)
{
    (void)now;
    pass *self = (pass *)base;
    if (!array_reserve(&out->trace, 2))
        return fail_no_memory(error, "a batch");
    out->trace.items[0] = self->staged.epoch;
    out->trace.items[1] = self->staged.offset;
    out->trace.count = 2;
    self->staged = self->chosen;
    return 0;
}

bool pass_rewind(selector *base, const ticket_list *trace)
{
    ((pass *)base)->staged = (pass_place){trace->items[0], trace->items[1]};
    return true;
}

void pass_save(selector *base, state_writer *out)
{
    const pass *self = (pass *)base;
    state_put(out, self->is_listed);
    state_put(out, self->staged.epoch);
    state_put(out, self->staged.offset);
    state_put_list(out, &self->listed);
}

int pass_load(selector *base, state_reader *in, pxr_error *error)
{
    pass *self = (pass *)base;
    bool is_listed = state_get(in);
    pass_place place = {.epoch = state_get(in)};
    place.offset = state_get(in);
    ticket_list listed = state_get_list(in);
    state_require(in, place.offset <= listed.count);
    int status = state_end_reading(in, error);
    free(status ? listed.items : self->listed.items);
    if (!status) {
        self->is_listed = is_listed;
        self->listed = listed;
        self->staged = place;
        note_size(self);
    }
    return status;
}

void pass_cleanup(selector *base)
{
    free(((pass *)base)->listed.items);
}
