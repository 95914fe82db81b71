#include "learner/batch/resolve.h"

#include "shm/side/columns.h"

#include <math.h>

static void normalize_vector(const output *out, const block_view *view, uint32_t row, float *values)
{
    size_t count = out->info.item_bytes / sizeof(float);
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

static void copy_field(const output *out, const selection *chosen, size_t sample, uint8_t *value)
{
    for (uint32_t i = 0; i < items_per_sample(out, chosen); i++, value += out->info.item_bytes) {
        uint32_t row;
        const cursor *at = output_locate(out, chosen, sample, i, &row);
        if (!at) {
            memset(value, 0, out->info.item_bytes);
            continue;
        }
        block_view view = cursor_view(chosen->ring, at->block);
        if (out->of->spec.is_mutable)
            column_get(chosen->ring, (uint32_t)out->info.field, at->header.ticket, value);
        else if (out->norm)
            normalize_vector(out, &view, row, (float *)value);
        else
            view_field(&view, row, (uint32_t)out->info.field, value, out->of->bytes);
    }
}

void resolve_fields(const selection *chosen, size_t sample, batch *into)
{
    for (size_t number = 0; number < into->outputs->count && into->outputs->items[number].of;
         number++) {
        const output *out = &into->outputs->items[number];
        if (!out->shape.stack)
            copy_field(out, chosen, sample, batch_items(into, number, chosen, sample));
    }
}

static void compute_position(const span *steps, size_t item, batch *into)
{
    const output *outputs = into->outputs->items;
    for (size_t number = into->outputs->count; number-- && !outputs[number].of;) {
        const part *from = &outputs[number].from;
        size_t bytes = outputs[number].info.item_bytes;
        uint8_t *value = into->memory.host + into->placed.items[number].offset + item * bytes;
        if (steps)
            from->compute(from, steps, value);
        else
            memset(value, from->padding, bytes);
    }
}

void resolve_computed(const selection *chosen, double gamma, double beta, batch *into)
{
    const run *runs = chosen->runs.items;
    double least = INFINITY;
    for (size_t sample = 0; sample < chosen->runs.count; sample++)
        least = runs[sample].mass < least ? runs[sample].mass : least;
    for (size_t sample = 0, item = 0; sample < chosen->runs.count; sample++) {
        /* (N * P) ** -beta over its batch maximum, in which N and the total mass cancel. */
        double mass = runs[sample].mass;
        span steps = {.gamma = gamma, .weight = mass == least ? 1 : (float)pow(least / mass, beta)};
        for (uint32_t position = 0; position < chosen->length; position++)
            compute_position(span_find(chosen, sample, position, &steps) ? &steps : NULL, item++,
                             into);
    }
}
