#include "learner/batch/resolve.h"

#include "learner/batch/locate.h"
#include "lib/simd/simd.h"
#include "shm/side/columns.h"

#include <math.h>

#define SPANS_AT_ONCE 64

/* A larger output has left the cache since it was last written, so it is fetched ahead too. */
#define CACHED_OUTPUT MIB

static void normalize_vector(const output *out, const block_view *view, uint32_t row, float *values)
{
    size_t count = out->item_bytes / sizeof(float);
    if (out->of->spec.dtype == PXR_FLOAT32) {
        view_field(view, row, (uint32_t)out->info.field, values, out->of->bytes);
    } else {
        const uint8_t *stored = view_row(view, row) + view->layout->offsets[out->info.field];
        for (size_t i = 0; i < count; i++) {
            double wide;
            validated_copy(&wide, stored + i * sizeof wide, sizeof wide);
            values[i] = (float)wide;
        }
    }
    for (size_t start = 0; start < count; start += out->shape.norm_count) {
        for (size_t i = 0; i < out->shape.norm_count; i++)
            values[start + i] = (values[start + i] - out->norm[2 * i]) / out->norm[2 * i + 1];
    }
}

static void copy_value(const output *out, const selection *chosen, const cursor *at, uint32_t row,
                       uint8_t *value)
{
    block_view view = cursor_view(chosen->ring, at->block);
    if (out->of->spec.is_mutable)
        step_value(chosen->ring, (uint32_t)out->info.field, at, value);
    else if (out->norm)
        normalize_vector(out, &view, row, (float *)value);
    else
        view_field(&view, row, (uint32_t)out->info.field, value, out->of->bytes);
}

static void copy_field(const output *out, const selection *chosen, size_t sample, uint8_t *value)
{
    for (uint32_t i = 0; i < positions_per_sample(out, chosen); i++, value += out->item_bytes) {
        uint32_t row;
        const cursor *at =
            output_locate(out, chosen, sample, output_position(out, chosen, sample, i), &row);
        if (at)
            copy_value(out, chosen, at, row, value);
        else
            memset(value, 0, out->item_bytes);
    }
}

/* For a value that takes more than copying from its row. */
static void resolve_at_step(const output *out, const selection *chosen, size_t sample, target found,
                            const stretch *in, uint8_t *value)
{
    const step *steps = run_steps(chosen, sample);
    block_view view = cursor_view(chosen->ring, in->block);
    uint32_t row = target_row(found, in);
    step one = {.at = {steps->at.stream, in->block, in->generation, .row = row,
                       .header = view_header(&view, row)}};
    if (out->of) {
        copy_value(out, chosen, &one.at, row, value);
        return;
    }
    one.at.header.reward = step_reward(chosen->ring, &one.at);
    one.last = (uint32_t)found.number < chosen->runs.items[sample].count
                   ? steps[found.number].last
                   : found.number == chosen->around.items[sample].ending;
    out->from.compute(&out->from, &(span){{&one, &one}, 1, .gamma = chosen->gamma}, 1, value);
}

/* Otherwise each row would be waited for in turn. Not if the offsets skip most of them. */
static void prefetch_field(const output *out, const block_view *view, const stretch *in)
{
    for (uint32_t row = in->row; in->count <= out->times && row < in->row + in->count; row++) {
        const uint8_t *value = view_row(view, row) + view->layout->offsets[out->info.field];
        __builtin_prefetch(value);
        __builtin_prefetch(value + out->item_bytes - 1);
    }
}

static void resolve_offsets(const output *out, const selection *chosen, size_t sample,
                            uint32_t position, uint8_t *value)
{
    bounds episode = output_bounds(out, chosen, sample, position);
    bool is_copied = out->of && !out->of->spec.is_mutable && !out->norm;
    stretch in = {0};
    block_view view = {0};
    for (uint32_t time = 0; time < out->times; time++, value += out->item_bytes) {
        target found = output_target(out, episode, time);
        if (target_is_blank(found, chosen)) {
            memset(value, out->from.padding, out->item_bytes);
            continue;
        }
        if (!stretch_has(&in, found.number)) {
            in = run_stretch(chosen, sample, found.number);
            view = cursor_view(chosen->ring, in.block);
            if (is_copied)
                prefetch_field(out, &view, &in);
        }
        if (is_copied)
            view_field(&view, target_row(found, &in), (uint32_t)out->info.field, value,
                       out->item_bytes);
        else
            resolve_at_step(out, chosen, sample, found, &in, value);
    }
}

static void mark_padded(const output *out, const selection *chosen, size_t sample,
                        uint32_t position, uint8_t *value)
{
    bounds episode = output_bounds(out, chosen, sample, position);
    for (uint32_t time = 0; time < out->times; time++)
        value[time] = output_target(out, episode, time).is_padded;
}

static void resolve_time_axis(const output *out, const selection *chosen, size_t sample,
                              uint8_t *value)
{
    for (uint32_t position = 0; position < chosen->length; position++) {
        if (position >= chosen->runs.items[sample].count)
            memset(value, out->from.padding, out->info.item_bytes);
        else if (out->info.part == PXR_PART_PADDED)
            mark_padded(out, chosen, sample, position, value);
        else
            resolve_offsets(out, chosen, sample, position, value);
        value += out->info.item_bytes;
    }
}

/* Put the rewards as last updated in place of those written, for the returns to be made from. */
static void update_rewards(const selection *chosen, size_t sample)
{
    step *steps = run_steps(chosen, sample);
    for (uint32_t i = 0; i < chosen->runs.items[sample].count; i++) {
        if (steps[i].at.header.flags & ROW_STEP)
            steps[i].at.header.reward = step_reward(chosen->ring, &steps[i].at);
    }
    cursor *before = chosen->rules.arrival ? &chosen->around.items[sample].aside.at : NULL;
    if (before && before->header.flags & ROW_STEP)
        before->header.reward = step_reward(chosen->ring, before);
}

/* Whether an output is a copy of what lies in the row of a span's anchor, or in the row before. */
static bool follows_spans(const output *out, const selection *chosen)
{
    return out->of && !out->shape.stack && !out->offsets && !out->norm &&
           !out->of->spec.is_mutable && !out->from.per_sample && out->from.offset >= 0 &&
           out->from.anchor != ANCHOR_FUTURE && !chosen->rules.arrival;
}

SPECIALISED void copy_spans(const output *out, block_view first_block, const span *spans,
                            size_t count, uint8_t *value, size_t bytes)
{
    size_t row_bytes = first_block.layout->bytes;
    const uint8_t *in_row_0 =
        view_row(&first_block, 0) + first_block.layout->offsets[out->info.field];
    uint32_t ahead = (uint32_t)out->from.offset;
    uint32_t behind = out->is_observation;
    anchor from = out->from.anchor;
    for (const span *each = spans; each < spans + count; each++, value += bytes) {
        const cursor *at = &each->at[from]->at;
        size_t row = minus_or_zero(at->row + ahead, behind);
        if (each->is_final)
            memset(value, 0, bytes);
        else
            validated_copy(
                value, in_row_0 + (size_t)at->block * first_block.bytes - row * row_bytes, bytes);
    }
}

/* `item` is the number in the batch of the first span. */
static void resolve_spans(const selection *chosen, const span *spans, size_t count, size_t item,
                          batch *into)
{
    block_view first_block = cursor_view(chosen->ring, 0);
    for (size_t number = 0; number < into->outputs->count; number++) {
        const output *out = &into->outputs->items[number];
        size_t bytes = out->item_bytes;
        if (out->of ? !follows_spans(out, chosen) : !!out->offsets)
            continue;
        uint8_t *values = (uint8_t *)batch_items(into, number, chosen, 0) + item * bytes;
        if (!out->of)
            out->from.compute(&out->from, spans, count, values);
        else if (bytes == 4)
            copy_spans(out, first_block, spans, count, values, 4);
        else if (bytes == 8)
            copy_spans(out, first_block, spans, count, values, 8);
        else
            copy_spans(out, first_block, spans, count, values, bytes);
        if (into->placed.items[number].bytes > CACHED_OUTPUT)
            prefetch_bytes(values + count * bytes, min_u64(count * bytes, 4 * KIB));
    }
}

static void resolve_positions(const selection *chosen, size_t first, size_t end, batch *into)
{
    span spans[SPANS_AT_ONCE];
    size_t sample = first;
    uint32_t position = 0;
    while (sample < end) {
        size_t item = sample * chosen->length + position;
        size_t count = min_u64(end * chosen->length - item, SPANS_AT_ONCE);
        for (size_t i = 0; i < count; i++) {
            span_find(chosen, sample, position, &spans[i]);
            position = position + 1 < chosen->length ? position + 1 : 0;
            sample += position == 0;
        }
        resolve_spans(chosen, spans, count, item, into);
    }
}

void resolve_runs(const selection *chosen, size_t first, size_t end, batch *into)
{
    if (chosen->out_of_memory)
        return;
    bool has_columns = pxr_ring_schema(chosen->ring)->mutable_bytes;
    for (size_t sample = first; has_columns && sample < end; sample++)
        update_rewards(chosen, sample);
    resolve_positions(chosen, first, end, into);
    for (size_t number = 0; number < into->outputs->count; number++) {
        const output *out = &into->outputs->items[number];
        if (out->shape.stack || (out->of ? follows_spans(out, chosen) : !out->offsets))
            continue;
        for (size_t sample = first; sample < end; sample++)
            (out->offsets ? resolve_time_axis : copy_field)(
                out, chosen, sample, batch_items(into, number, chosen, sample));
    }
}

void resolve_weights(const selection *chosen, double beta, batch *into)
{
    size_t number = 0;
    while (number < into->outputs->count &&
           into->outputs->items[number].info.part != PXR_PART_WEIGHT)
        number++;
    if (number == into->outputs->count)
        return;
    const run *runs = chosen->runs.items;
    double least = INFINITY;
    for (size_t sample = 0; sample < chosen->runs.count; sample++)
        least = runs[sample].mass < least ? runs[sample].mass : least;
    float *weights = batch_items(into, number, chosen, 0);
    for (size_t sample = 0; sample < chosen->runs.count; sample++, weights += chosen->length) {
        if (runs[sample].mass == least)
            continue;
        /* (N * P) ** -beta over its batch maximum, in which N and the total mass cancel. */
        float weight = (float)pow(least / runs[sample].mass, beta);
        for (uint32_t position = 0; position < run_positions(chosen, sample); position++)
            weights[position] = weight;
    }
}
