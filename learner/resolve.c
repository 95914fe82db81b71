/* Resolve: a run's small fields, returns and masks, written straight into staging. */
#include "learner/pipeline.h"

#include <math.h>

/* The steps that one item covers: an n-step window, or a single step of a [B, T] row. */
typedef struct span {
    const step *first;
    const step *last;
} span;

static bool find_span(const pipeline *self, size_t row, uint32_t position, bool whole_run,
                      span *found)
{
    uint32_t count = self->chosen.runs.items[row].count;
    const step *steps = run_steps(&self->chosen, row);
    if (position >= count)
        return false;
    *found = (span){&steps[position], &steps[whole_run ? count - 1 : position]};
    return true;
}

bool resolve_place(const pipeline *self, const output *out, size_t row, uint32_t position,
                   place *found)
{
    span steps;
    uint32_t part = out->info.part;
    if (!find_span(self, row, position, !self->how->over_time || out->info.per_row, &steps))
        return false;
    /* A request stands at its observation. A step's row has the one that it led to. */
    bool before = part == PXR_PART_OBS && self->how->options.read != PXR_READ_REQUESTS;
    found->at = part & (PXR_PART_NEXT_OBS | PXR_PART_LAST_OBS) ? &steps.last->at : &steps.first->at;
    found->row = found->at->row - (before && found->at->row);
    return true;
}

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
    for (size_t start = 0; start < count; start += out->norm_count) {
        for (size_t i = 0; i < out->norm_count; i++)
            values[start + i] = (values[start + i] - out->norm[2 * i]) / out->norm[2 * i + 1];
    }
}

static void copy_field(const pipeline *self, const output *out, size_t row, uint32_t position,
                       void *item)
{
    place stored;
    if (!resolve_place(self, out, row, position, &stored)) {
        memset(item, 0, out->info.item_bytes);
        return;
    }
    block_view view = cursor_view(self->ring, stored.at->block);
    if (out->norm)
        normalize_vector(out, &view, stored.row, item);
    else
        view_field(&view, stored.row, (uint32_t)out->info.field, item, out->of->bytes);
}

static float window_return(span steps, double gamma)
{
    double sum = steps.last->at.header.reward;
    for (const step *each = steps.last; each-- > steps.first;)
        sum = each->at.header.reward + gamma * sum;
    return (float)sum;
}

static float window_discount(span steps, double gamma)
{
    double discount = gamma;
    for (const step *each = steps.first; each < steps.last; each++)
        discount *= gamma;
    return steps.last->at.header.flags & ROW_TERMINATED ? 0 : (float)discount;
}

static void compute_part(const pipeline *self, uint32_t part, span steps, void *item)
{
    const row_header *first = &steps.first->at.header;
    uint32_t end_flags = steps.last->at.header.flags;
    bool request = self->how->options.read == PXR_READ_REQUESTS;
    switch (part) {
    case PXR_PART_REWARD:
        *(float *)item = window_return(steps, self->how->options.gamma);
        break;
    case PXR_PART_DISCOUNT:
        *(float *)item = window_discount(steps, self->how->options.gamma);
        break;
    case PXR_PART_TERMINATED:
        *(bool *)item = end_flags & ROW_TERMINATED;
        break;
    case PXR_PART_TRUNCATED:
        *(bool *)item = end_flags & ROW_TRUNCATED;
        break;
    case PXR_PART_FIRST:
        *(bool *)item = first->flags & ROW_FIRST && !(request && first->flags & ROW_STEP);
        break;
    case PXR_PART_LAST:
        *(bool *)item = steps.first->last;
        break;
    case PXR_PART_MASK:
        *(bool *)item = true;
        break;
    case PXR_PART_INDEX:
        *(uint64_t *)item = first->ticket;
        break;
    case PXR_PART_STREAM:
        *(uint64_t *)item = steps.first->at.stream;
        break;
    case PXR_PART_VERSION:
        *(uint64_t *)item = first->version;
        break;
    default:
        break;
    }
}

void resolve_row(const pipeline *self, slot *into, size_t row)
{
    for (size_t number = 0; number < self->how->outputs.count; number++) {
        const output *out = &self->how->outputs.items[number];
        if (out->shape.stack)
            continue;
        size_t bytes = out->info.item_bytes;
        uint32_t items = row_items(out, into);
        uint8_t *item = into->memory.host + into->outputs[number].offset + row * items * bytes;
        for (uint32_t position = 0; position < items; position++, item += bytes) {
            span steps;
            if (out->of)
                copy_field(self, out, row, position, item);
            else if (find_span(self, row, position, !self->how->over_time, &steps))
                compute_part(self, out->info.part, steps, item);
            else
                memset(item, out->info.part == PXR_PART_INDEX ? 0xff : 0, bytes);
        }
    }
}

/* (N * P) ** -beta over its batch maximum, in which N and the total mass cancel. */
void resolve_weights(const pipeline *self, slot *into)
{
    const run *runs = self->chosen.runs.items;
    double beta = atomic_load_explicit(&self->beta, memory_order_relaxed);
    double least = INFINITY;
    for (size_t row = 0; row < into->rows; row++)
        least = runs[row].mass < least ? runs[row].mass : least;
    for (size_t number = 0; number < self->how->outputs.count; number++) {
        if (self->how->outputs.items[number].info.part != PXR_PART_WEIGHT)
            continue;
        float *weights = (float *)(into->memory.host + into->outputs[number].offset);
        for (size_t row = 0; row < into->rows; row++) {
            float weight = runs[row].mass == least ? 1 : (float)pow(least / runs[row].mass, beta);
            for (uint32_t i = 0; i < into->length && i < runs[row].count; i++)
                weights[row * into->length + i] = weight;
        }
    }
}
