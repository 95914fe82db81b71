#include "learner/batch/outputs.h"

#include "learner/select/run_options.h"
#include "lib/error.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

/* A batch that is smaller needs no look at the machine. */
#define SURELY_FITS (256.0 * MIB)

static output output_of_part(const read_kind *kind, uint32_t bit)
{
    const part *from = &parts[bit];
    return (output){.from = *from,
                    .is_observation = !from->dtype && from->role == PXR_OBSERVATION,
                    .times = 1,
                    .apart = from->anchor == ANCHOR_FUTURE ? 2 : kind->shifted_apart >> bit & 1,
                    .item_bytes = pxr_dtype_size(from->dtype),
                    .info = {.part = 1U << bit,
                             .field = -1,
                             .dtype = from->dtype,
                             .per_row = from->per_sample,
                             .item_bytes = pxr_dtype_size(from->dtype)}};
}

static bool add_output(output_list *self, output like)
{
    output *new = array_push(self);
    if (new)
        *new = like;
    return new;
}

static bool add_fields(output_list *self, output like, const uint8_t *wanted,
                       const pxr_schema *schema, const image_rule *rules)
{
    for (uint32_t i = 0; i < schema->fields.count; i++) {
        like.of = &schema->fields.items[i];
        like.info.field = (int32_t)i;
        if (like.of->spec.role != like.from.role || (wanted && !wanted[i]))
            continue;
        if (!add_output(self, like))
            return false;
        output *new = &self->items[self->count - 1];
        new->moves = rules[i].moves;
        if (!image_describe(new->of, &rules[i], &new->info, &new->shape, &new->norm))
            return false;
        new->item_bytes = new->info.item_bytes;
    }
    return true;
}

static int add_time_axis(output *out, const pxr_offsets *rule, const pxr_read_options *options,
                         pxr_error *error)
{
    const char *name = out->of ? out->of->spec.name : out->from.name;
    if (out->offsets)
        return fail(error, -EINVAL, "offsets names \"%s\" twice. Give it one list.", name);
    if (out->info.rank == PXR_MAX_RANK)
        return fail(error, -EINVAL,
                    "\"%s\" has %d axes, the limit, so offsets cannot add one. Give it fewer.",
                    name, PXR_MAX_RANK);
    uint64_t items = (uint64_t)options->batch_size * options->length * rule->count;
    if (items > PXR_MAX_BATCH)
        return fail(error, -EINVAL,
                    "offsets asks for \"%s\" at %" PRIu64
                    " steps, past the limit of %u in a batch. "
                    "Read fewer at a time.",
                    name, items, PXR_MAX_BATCH);
    out->offsets = malloc(rule->count * sizeof *rule->steps);
    if (!out->offsets)
        return fail_no_memory(error, "a loader");
    memcpy(out->offsets, rule->steps, rule->count * sizeof *rule->steps);
    out->times = rule->count;
    memmove(out->info.shape + 1, out->info.shape, out->info.rank++ * sizeof *out->info.shape);
    out->info.shape[0] = rule->count;
    out->info.item_bytes *= rule->count;
    /* Of the computed parts, each is that of one step and not of a window. */
    if (!out->is_observation)
        out->from.anchor = ANCHOR_START;
    return 0;
}

/* Give a rule's outputs their time axis, and add the output that says where they are padded. */
static int apply_rule(output_list *self, const read_kind *kind, const pxr_read_options *options,
                      uint32_t number, pxr_error *error)
{
    const pxr_offsets *rule = options->offsets[number];
    output padded = output_of_part(kind, __builtin_ctz(PXR_PART_PADDED));
    for (output *out = self->items; out < self->items + self->count; out++) {
        if (out->info.part != rule->part || (rule->field != -1 && rule->field != out->info.field))
            continue;
        int status = add_time_axis(out, rule, options, error);
        if (status)
            return status;
        padded.info.field = (int32_t)number;
        padded.is_observation = out->is_observation;
        padded.from.anchor = out->from.anchor;
        padded.from.offset = out->from.offset;
    }
    if (padded.info.field < 0)
        return fail(error, -EINVAL,
                    "offsets names a field of \"%s\" that this read leaves out. Add it to fields=.",
                    pxr_part_name(rule->part));
    return add_output(self, padded)
               ? add_time_axis(&self->items[self->count - 1], rule, options, error)
               : fail_no_memory(error, "a loader");
}

static const char *first_image_option(const pxr_read_options *options)
{
    if (options->image_dtype)
        return "image_dtype";
    return options->channels_first ? "channels_first" : options->shift ? "shift" : NULL;
}

/* A read may leave a ring's images out. But not if it gives a field that could be meant instead. */
static int check_images_exist(const output_list *self, const pxr_read_options *options,
                              const pxr_schema *schema, pxr_error *error)
{
    bool ring_has_image = false;
    const field_spec *likeliest = NULL;
    for (const field *of = schema->fields.items; of < schema->fields.items + schema->fields.count;
         of++)
        ring_has_image |= of->spec.image;
    for (const output *out = self->items; out < self->items + self->count; out++) {
        if (out->is_observation && out->of->spec.image)
            return 0;
        if (out->is_observation && (!likeliest || out->of->spec.rank > likeliest->rank))
            likeliest = &out->of->spec;
    }
    const char *name = first_image_option(options);
    if (!name || (ring_has_image && (!likeliest || likeliest->rank < 2)))
        return 0;
    return fail(error, -EINVAL,
                "%s would change nothing, as this read gives no image. Leave it out. Or, if \"%s\" "
                "is an image with a side under 16, declare it with pixring.Array(..., image=True).",
                name, likeliest ? likeliest->name : "obs");
}

static int move_each_step(output_list *self, pxr_error *error)
{
    bool some_move = false;
    for (output *out = self->items; out < self->items + self->count; out++) {
        out->moves_each_step = true;
        some_move |= image_is_moved(&out->moves);
    }
    return some_move ? 0
                     : fail(error, -EINVAL,
                            "shift_each_step has no meaning without an image that shift or crop "
                            "moves. Give one of them, or leave it out.");
}

int outputs_list(output_list *self, const read_kind *kind, const pxr_read_options *options,
                 const pxr_schema *schema, pxr_error *error)
{
    uint32_t wanted = 0;
    image_rule rules[PXR_MAX_FIELDS];
    int status = read_parts(kind, options, &wanted, error);
    if (!status)
        status = image_rules_import(rules, options, schema, error);
    for (uint32_t bit = 0; !status && bit < PART_COUNT; bit++) {
        const uint8_t *mask =
            1U << bit == PXR_PART_FUTURE ? options->future_mask : options->field_mask;
        if (wanted >> bit & 1 && !parts[bit].dtype &&
            !add_fields(self, output_of_part(kind, bit), mask, schema, rules))
            status = fail_no_memory(error, "a loader");
    }
    if (!status)
        status = check_images_exist(self, options, schema, error);
    if (!status && options->shift_each_step)
        status = move_each_step(self, error);
    for (uint32_t bit = 0; !status && bit < PART_COUNT; bit++) {
        if (wanted >> bit & 1 && parts[bit].compute && !add_output(self, output_of_part(kind, bit)))
            status = fail_no_memory(error, "a loader");
    }
    for (uint32_t number = 0; !status && number < options->offsets_count; number++)
        status = apply_rule(self, kind, options, number, error);
    return status;
}

int outputs_check_size(const output_list *self, const pxr_read_options *options, uint64_t rows,
                       pxr_error *error)
{
    double bytes = 0;
    for (const output *out = self->items; out < self->items + self->count; out++)
        bytes += (double)out->info.item_bytes * (out->info.per_row ? 1 : options->length);
    bytes *= (double)rows;
    if (bytes < SURELY_FITS || options->device != PXR_HOST)
        return 0;
    uint64_t most = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (bytes <= (double)most)
        return 0;
    return fail(error, -EINVAL,
                "a batch of %" PRIu64 " rows would take %s, past the limit of %s that is this "
                "machine's memory. Lower batch_size or length, or read fewer offsets or fields.",
                rows, SIZE_TEXT((uint64_t)fmin(bytes, 0x1p63)), SIZE_TEXT(most));
}

void outputs_free(output_list *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->items[i].norm);
        free(self->items[i].offsets);
    }
    free(self->items);
}
