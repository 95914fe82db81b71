#include "learner/batch/parts.h"

static float return_of(const part *self, const span *steps)
{
    const step *each = steps->at[self->anchor];
    double sum = each->at.header.reward;
    for (uint32_t i = 1; i < steps->count; i++)
        sum = (--each)->at.header.reward + steps->gamma * sum;
    return (float)sum;
}

static float discount_of(const part *self, const span *steps)
{
    const step *end = steps->at[self->anchor];
    double product = steps->gamma;
    for (uint32_t i = 1; i < steps->count; i++)
        product *= steps->gamma;
    return end->at.header.flags & ROW_TERMINATED ? 0 : (float)product;
}

/* A part's `compute`, from the value of one item in terms of `self` and its span `each`. */
#define COMPUTE(name, type, value)                                                                 \
    static void name(const part *restrict self, const span *steps, size_t count,                   \
                     void *restrict items)                                                         \
    {                                                                                              \
        (void)self;                                                                                \
        for (const span *each = steps; each < steps + count; each++)                               \
            ((type *)items)[each - steps] = (value);                                               \
    }

COMPUTE(sum_rewards, float, return_of(self, each))
COMPUTE(discount, float, discount_of(self, each))
/* resolve_weights() lowers it, once every run's mass is known. */
COMPUTE(weight, float, !!(each->at[ANCHOR_START]->at.header.flags & ROW_STEP))
COMPUTE(has_flag, bool, each->at[self->anchor]->at.header.flags & self->flag)
COMPUTE(is_last, bool, each->at[self->anchor]->last)
COMPUTE(ticket, uint64_t, each->is_final ? UINT64_MAX : each->at[self->anchor]->at.header.ticket)
COMPUTE(stream_number, uint64_t, each->at[self->anchor]->at.stream)
COMPUTE(version, uint64_t, each->at[self->anchor]->at.header.version)
COMPUTE(future_steps, uint64_t, each->future_steps)

const part parts[PART_COUNT] = {
    {"obs", .role = PXR_OBSERVATION},
    {"action", .role = PXR_ACTION},
    {"extras", .role = PXR_EXTRA},
    {"next_obs", .role = PXR_OBSERVATION, .anchor = ANCHOR_END, .offset = 1},
    {"last_obs", .role = PXR_OBSERVATION, .offset = 1, .per_sample = true},
    {"reward", sum_rewards, PXR_FLOAT32, .anchor = ANCHOR_END},
    {"terminated", has_flag, PXR_BOOL, .anchor = ANCHOR_END, .flag = ROW_TERMINATED},
    {"truncated", has_flag, PXR_BOOL, .anchor = ANCHOR_END, .flag = ROW_TRUNCATED},
    {"discount", discount, PXR_FLOAT32, .anchor = ANCHOR_END},
    {"index", ticket, PXR_INT64, .padding = 0xff},
    {"weight", weight, .dtype = PXR_FLOAT32},
    {"first", has_flag, PXR_BOOL, .flag = ROW_FIRST},
    {"last", is_last, .dtype = PXR_BOOL},
    {"mask", has_flag, PXR_BOOL, .flag = ROW_STEP},
    {"stream", stream_number, .dtype = PXR_INT64},
    {"version", version, .dtype = PXR_INT64},
    {"future", .role = PXR_OBSERVATION, .anchor = ANCHOR_FUTURE, .offset = 1},
    {"future_steps", future_steps, .dtype = PXR_INT64},
    {"padded", .dtype = PXR_BOOL, .padding = true},
    {"prev_action", .role = PXR_ACTION, .offset = -1},
    {"prev_reward", sum_rewards, .dtype = PXR_FLOAT32},
};

const char *pxr_part_name(uint32_t bit)
{
    return bit && !(bit & (bit - 1)) && bit < 1U << PART_COUNT ? parts[__builtin_ctz(bit)].name
                                                               : NULL;
}
