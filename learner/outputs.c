/* The arrays of a batch: which there are, their shapes, and how images are transformed. */
#include "learner/recipe.h"
#include "lib/error.h"

#include <math.h>

#define PART_COUNT 16
#define ALL_PARTS ((1U << PART_COUNT) - 1)
#define REQUEST_PARTS (PXR_PART_OBS | PXR_PART_STREAM | PXR_PART_FIRST)

/* In the order of their bits. A part with no dtype has an output per field of its role. */
static const struct {
    const char *name;
    uint32_t dtype;
    uint32_t role;
} parts[PART_COUNT] = {
    {"obs", 0, PXR_OBSERVATION},
    {"action", 0, PXR_ACTION},
    {"extras", 0, PXR_EXTRA},
    {"next_obs", 0, PXR_OBSERVATION},
    {"last_obs", 0, PXR_OBSERVATION},
    {"reward", PXR_FLOAT32, 0},
    {"terminated", PXR_BOOL, 0},
    {"truncated", PXR_BOOL, 0},
    {"discount", PXR_FLOAT32, 0},
    {"index", PXR_INT64, 0},
    {"weight", PXR_FLOAT32, 0},
    {"first", PXR_BOOL, 0},
    {"last", PXR_BOOL, 0},
    {"mask", PXR_BOOL, 0},
    {"stream", PXR_INT64, 0},
    {"version", PXR_INT64, 0},
};

const char *pxr_part_name(uint32_t part)
{
    return part & ALL_PARTS && !(part & (part - 1)) ? parts[__builtin_ctz(part)].name : NULL;
}

static int choose_parts(recipe *self, pxr_error *error)
{
    pxr_read_options *options = &self->options;
    uint32_t possible = options->read == PXR_READ_REQUESTS ? REQUEST_PARTS
                        : self->over_time                  ? ALL_PARTS
                                          : ALL_PARTS & ~(PXR_PART_LAST_OBS | PXR_PART_MASK);
    uint32_t impossible = options->parts & ~possible;
    if (impossible) {
        const char *name = pxr_part_name(impossible & -impossible);
        return fail(error, -EINVAL, "this read has no field \"%s\". Leave it out of fields=.",
                    name ? name : "of that number");
    }
    bool has_rows = self->over_time && options->read != PXR_READ_EPISODES;
    if (!options->parts)
        options->parts = possible & ~(has_rows ? PXR_PART_NEXT_OBS : 0);
    return 0;
}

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

static int check_normalize(const pxr_schema *schema, const pxr_normalize *rule, pxr_error *error)
{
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
    return 0;
}

/* `rules` has an entry per field, whose count stays 0 if it has no rule. */
static int import_normalize(const pxr_read_options *options, const pxr_schema *schema,
                            pxr_normalize *rules, pxr_error *error)
{
    for (uint32_t i = 0; i < options->normalize_count; i++) {
        pxr_normalize rule = {0};
        int status =
            struct_import(&rule, sizeof rule, options->normalize ? options->normalize[i] : NULL,
                          "pxr_normalize", error);
        if (!status)
            status = check_normalize(schema, &rule, error);
        if (status)
            return status;
        rules[rule.field] = rule;
    }
    return 0;
}

static bool describe_field(output *new, const pxr_read_options *options, const pxr_normalize *rule)
{
    const field_spec *spec = &new->of->spec;
    expand_shape *shape = &new->shape;
    *shape = field_shape(new->of);
    shape->norm_count = new->norm_count = rule->count;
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

static bool add_part(recipe *self, const pxr_schema *schema, uint32_t bit,
                     const pxr_normalize *rules)
{
    const uint8_t *wanted = self->options.field_mask;
    uint32_t dtype = parts[bit].dtype;
    for (uint32_t i = 0; i < (dtype ? 1 : schema->fields.count); i++) {
        const field *of = dtype ? NULL : &schema->fields.items[i];
        if (of && (of->spec.role != parts[bit].role || (wanted && !wanted[i])))
            continue;
        output *new = array_push(&self->outputs);
        if (!new)
            return false;
        *new = (output){.of = of,
                        .info = {.part = 1U << bit,
                                 .field = of ? (int32_t)i : -1,
                                 .dtype = dtype,
                                 .per_row = 1U << bit == PXR_PART_LAST_OBS,
                                 .item_bytes = pxr_dtype_size(dtype)}};
        if (of && !describe_field(new, &self->options, &rules[i]))
            return false;
    }
    return true;
}

int recipe_list_outputs(recipe *self, const pxr_schema *schema, pxr_error *error)
{
    pxr_normalize rules[PXR_MAX_FIELDS] = {0};
    uint32_t dtype = self->options.image_dtype;
    if (dtype && dtype != PXR_FLOAT32 && dtype != PXR_FLOAT16 && dtype != PXR_BFLOAT16)
        return fail(error, -EINVAL, "image_dtype cannot be %s. Use float32, float16 or bfloat16.",
                    pxr_dtype_name(dtype) ? pxr_dtype_name(dtype) : "unknown");
    int status = choose_parts(self, error);
    if (!status)
        status = import_normalize(&self->options, schema, rules, error);
    for (uint32_t bit = 0; !status && bit < PART_COUNT; bit++) {
        if (self->options.parts >> bit & 1 && !add_part(self, schema, bit, rules))
            status = fail_no_memory(error, "a loader");
    }
    return status;
}
