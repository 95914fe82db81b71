/*
 * By default no episode's end is out of a sampler's reach. Of the starts whose samples would reach
 * it, the earliest is drawn even if that sample needs padding.
 */
#pragma once

#include "learner/select/selection.h"

/* The steps after a run's last position that its episode must have, for no offset to leave it. */
uint64_t steps_needed_after(const run_rules *rules, uint32_t n_step);

/*
 * Whether to draw a sample that reaches an end with `spare` positions left over. With `crosses`,
 * that is the end of its stream.
 */
bool end_needs_sample(selection *self, size_t sample, uint64_t spare, bool crosses);

static inline bool is_on_stride(const run_rules *rules, row_header header)
{
    uint32_t position = row_position(header);
    return rules->stride <= 1 || position % rules->stride == 0 || position == ROW_LAST_POSITION;
}
