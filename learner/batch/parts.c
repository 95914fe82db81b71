#include "learner/batch/parts.h"

static void sum_rewards(const part *self, const span *steps, void *item)
{
    const step *each = steps->at[self->anchor];
    double sum = each->at.header.reward;
    for (uint32_t i = 1; i < steps->count; i++)
        sum = (--each)->at.header.reward + steps->gamma * sum;
    *(float *)item = (float)sum;
}

static void discount(const part *self, const span *steps, void *item)
{
    const step *end = steps->at[self->anchor];
    double product = steps->gamma;
    for (uint32_t i = 1; i < steps->count; i++)
        product *= steps->gamma;
    *(float *)item = end->at.header.flags & ROW_TERMINATED ? 0 : (float)product;
}

static void weight(const part *self, const span *steps, void *item)
{
    (void)self;
    *(float *)item = steps->weight;
}

static void has_flag(const part *self, const span *steps, void *item)
{
    *(bool *)item = steps->at[self->anchor]->at.header.flags & self->flag;
}

static void is_last(const part *self, const span *steps, void *item)
{
    *(bool *)item = steps->at[self->anchor]->last;
}

static void ticket(const part *self, const span *steps, void *item)
{
    *(uint64_t *)item = steps->is_final ? UINT64_MAX : steps->at[self->anchor]->at.header.ticket;
}

static void stream_number(const part *self, const span *steps, void *item)
{
    *(uint64_t *)item = steps->at[self->anchor]->at.stream;
}

static void version(const part *self, const span *steps, void *item)
{
    *(uint64_t *)item = steps->at[self->anchor]->at.header.version;
}

static void future_steps(const part *self, const span *steps, void *item)
{
    (void)self;
    *(uint64_t *)item = steps->future_steps;
}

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
