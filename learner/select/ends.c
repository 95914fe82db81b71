#include "learner/select/ends.h"

uint64_t steps_needed_after(const run_rules *rules, uint32_t n_step)
{
    uint64_t after_window = rules->from[ANCHOR_END].ahead;
    return max_u64(rules->from[ANCHOR_START].ahead, after_window ? after_window + n_step - 1 : 0);
}

static bool may_start(const selection *self, row_header header)
{
    uint64_t ticket = header.ticket;
    return is_on_stride(&self->rules, header) &&
           (!self->among || bsearch(&ticket, self->among->items, self->among->count, sizeof ticket,
                                    compare_tickets));
}

static bool is_earliest(const selection *self, cursor at, uint64_t spare, bool crosses)
{
    for (uint64_t back = 1; back <= spare; back++) {
        walk_outcome moved = cursor_previous(self->ring, &at);
        /* An evicted start has had its turn. A released one, or one not in `among`, has not. */
        if (moved == WALK_LOST)
            return self->among || ring_get_facts(self->ring).mode == PXR_QUEUE;
        if (moved == WALK_END) {
            back += self->rules.arrival; /* for the final observation in between */
            if (!crosses || back > spare || !cursor_previous_episode(self->ring, &at))
                return true;
        }
        if (may_start(self, at.header))
            return false;
    }
    return true;
}

bool end_needs_sample(selection *self, size_t sample, uint64_t spare, bool crosses)
{
    bool is_needed = is_earliest(self, run_steps(self, sample)->at, spare, crosses);
    self->ends_kept += is_needed;
    return is_needed;
}
