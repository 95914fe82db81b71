#include "learner/batch/outputs.h"

#include "lib/error.h"

#include <math.h>

static uint32_t axes_product(const field_spec *spec, uint32_t begin, uint32_t end)
{
    uint64_t product = 1;
    for (uint32_t axis = begin; axis < end && axis < spec->rank; axis++)
        product *= spec->shape[axis];
    return (uint32_t)product;
}

/* The field as [lead, height, width, channels]. All of a vector is channels. */
static expand_shape field_shape(const field *of)
{
    const field_spec *spec = &of->spec;
    uint32_t element = (uint32_t)pxr_dtype_size(spec->dtype);
    expand_shape shape = {.stack = of->frame_bytes ? spec->stack : 0,
                          .chunk = (uint32_t)of->chunk_bytes / element,
                          .frame_elements = (uint32_t)of->frame_bytes / element,
                          .lead = 1,
                          .height = 1,
                          .width = 1,
                          .channels = axes_product(spec, 0, spec->rank),
                          .source_dtype = (uint8_t)spec->dtype,
                          .output_dtype = (uint8_t)spec->dtype};
    if (spec->image) {
        uint32_t width_axis = spec->rank > 1 ? of->height_axis + 1 : 0;
        shape.lead = axes_product(spec, 0, of->height_axis);
        shape.height = axes_product(spec, of->height_axis, width_axis);
        shape.width = (uint32_t)spec->shape[width_axis];
        shape.channels = axes_product(spec, width_axis + 1, spec->rank);
    }
    return shape;
}

/* `rules` has an entry per field, whose count stays 0 if it has no rule. */
static int import_rule(const pxr_schema *schema, const pxr_normalize *given, pxr_normalize *rules,
                       pxr_error *error)
{
    pxr_normalize *rule = &(pxr_normalize){0};
    int status = struct_import(rule, sizeof *rule, given, "pxr_normalize", error);
    if (status)
        return status;
    if (rule->field >= schema->fields.count || !rule->mean || !rule->std)
        return fail(error, -EINVAL, "normalize needs a field of the schema, a mean and a std.");
    const field *of = &schema->fields.items[rule->field];
    const field_spec *spec = &of->spec;
    if (spec->role != PXR_OBSERVATION ||
        (!spec->image && spec->dtype != PXR_FLOAT32 && spec->dtype != PXR_FLOAT64))
        return fail(error, -EINVAL,
                    "\"%s\" cannot be normalized: it is not an image, or a float32 or float64 "
                    "observation. Leave it out of normalize=.",
                    spec->name);
    expand_shape shape = field_shape(of);
    uint32_t channels = shape.lead * shape.channels;
    if (rule->count == 0 || channels % rule->count)
        return fail(error, -EINVAL,
                    "normalize gives %u values for \"%s\", which has %u channels. Give one value, "
                    "or one per channel.",
                    rule->count, spec->name, channels);
    for (uint32_t i = 0; i < rule->count; i++) {
        if (!isfinite(rule->mean[i]) || !isfinite(rule->std[i]) || !(rule->std[i] > 0))
            return fail(error, -EINVAL,
                        "normalize has mean %g and std %g for \"%s\", at position %u. Both must be "
                        "finite, and std above 0.",
                        (double)rule->mean[i], (double)rule->std[i], spec->name, i);
    }
    rules[rule->field] = *rule;
    return 0;
}

static bool describe_field(output *new, const pxr_read_options *options, const pxr_normalize *rule)
{
    const field_spec *spec = &new->of->spec;
    expand_shape *shape = &new->shape;
    *shape = field_shape(new->of);
    shape->norm_count = rule->count;
    new->shift = spec->image ? options->shift : 0;
    if (rule->count)
        shape->output_dtype = PXR_FLOAT32;
    if (spec->image && options->image_dtype)
        shape->output_dtype = (uint8_t)options->image_dtype;
    shape->convert = rule->count || shape->output_dtype != shape->source_dtype;
    shape->channels_first =
        options->channels_first && spec->image && spec->rank > new->of->height_axis + 2;

    new->info.dtype = shape->output_dtype;
    new->info.item_bytes = axes_product(spec, 0, spec->rank) * pxr_dtype_size(shape->output_dtype);
    new->info.rank = shape->channels_first ? 3 : spec->rank;
    const uint64_t planes[] = {(uint64_t)shape->lead * shape->channels, shape->height,
                               shape->width};
    memcpy(new->info.shape, shape->channels_first ? planes : spec->shape,
           new->info.rank * sizeof *planes);

    new->norm = rule->count ? malloc(2 * sizeof(float) * rule->count) : NULL;
    for (uint32_t i = 0; new->norm &&i < rule->count; i++) {
        new->norm[2 * i] = rule->mean[i];
        new->norm[2 * i + 1] = rule->std[i];
    }
    return new->norm || !rule->count;
}

static bool add_part(output_list *self, output like, const pxr_read_options *options,
                     const pxr_schema *schema, const pxr_normalize *rules)
{
    const uint8_t *wanted = options->field_mask;
    for (uint32_t i = 0; i < (like.from.compute ? 1 : schema->fields.count); i++) {
        like.of = like.from.compute ? NULL : &schema->fields.items[i];
        like.info.field = like.of ? (int32_t)i : -1;
        if (like.of && (like.of->spec.role != like.from.role || (wanted && !wanted[i])))
            continue;
        output *new = array_push(self);
        if (!new)
            return false;
        *new = like;
        if (new->of && !describe_field(new, options, &rules[i]))
            return false;
    }
    return true;
}

int outputs_list(output_list *self, const read_kind *kind, const pxr_read_options *options,
                 const pxr_schema *schema, pxr_error *error)
{
    pxr_normalize rules[PXR_MAX_FIELDS] = {0};
    uint32_t dtype = options->image_dtype;
    if (dtype && dtype != PXR_FLOAT32 && dtype != PXR_FLOAT16 && dtype != PXR_BFLOAT16)
        return fail(error, -EINVAL, "image_dtype cannot be %s. Use float32, float16 or bfloat16.",
                    pxr_dtype_name(dtype) ? pxr_dtype_name(dtype) : "unknown");
    uint32_t wanted = options->parts ? options->parts : kind->usual_parts;
    uint32_t impossible = wanted & ~(kind->usual_parts | kind->other_parts);
    const char *name = pxr_part_name(impossible & -impossible);
    if (impossible)
        return fail(error, -EINVAL, "this read has no field \"%s\". Leave it out of fields=.",
                    name ? name : "of that number");
    int status = 0;
    for (uint32_t i = 0; !status && i < options->normalize_count; i++)
        status =
            import_rule(schema, options->normalize ? options->normalize[i] : NULL, rules, error);
    for (uint32_t bit = 0; !status && bit < PART_COUNT; bit++) {
        output like = {.from = parts[bit],
                       .shifted_apart = kind->shifted_apart >> bit & 1,
                       .info = {.part = 1U << bit,
                                .dtype = parts[bit].dtype,
                                .per_row = parts[bit].per_sample,
                                .item_bytes = pxr_dtype_size(parts[bit].dtype)}};
        if (wanted >> bit & 1 && !add_part(self, like, options, schema, rules))
            status = fail_no_memory(error, "a loader");
    }
    return status;
}

void outputs_free(output_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i].norm);
    free(self->items);
}
