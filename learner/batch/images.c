#include "learner/batch/images.h"

#include "lib/error.h"
#include "lib/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Far from the counters that a sample's draws use. */
#define SHIFT_COUNTER (1ULL << 63)

static uint32_t axes_product(const field_spec *spec, uint32_t begin, uint32_t end)
{
    uint64_t product = 1;
    for (uint32_t axis = begin; axis < end && axis < spec->rank; axis++)
        product *= spec->shape[axis];
    return (uint32_t)product;
}

/* An image of rank 1 is a single row. */
static uint32_t width_axis(const field *of)
{
    return of->spec.rank > 1 ? of->height_axis + 1 : 0;
}

/* The field as [lead, height, width, channels]. All of a vector is channels. */
static expand_shape field_shape(const field *of)
{
    const field_spec *spec = &of->spec;
    uint32_t element = (uint32_t)pxr_dtype_size(spec->dtype);
    uint8_t dtype = spec->dtype == PXR_TEXT ? PXR_UINT8 : (uint8_t)spec->dtype;
    expand_shape shape = {.stack = of->frame_bytes ? spec->stack : 0,
                          .chunk = (uint32_t)of->chunk_bytes / element,
                          .frame_elements = (uint32_t)of->frame_bytes / element,
                          .lead = 1,
                          .height = 1,
                          .width = 1,
                          .channels = axes_product(spec, 0, spec->rank),
                          .source_dtype = dtype,
                          .output_dtype = dtype};
    if (spec->image) {
        shape.lead = axes_product(spec, 0, of->height_axis);
        shape.height = axes_product(spec, of->height_axis, width_axis(of));
        shape.width = (uint32_t)spec->shape[width_axis(of)];
        shape.channels = axes_product(spec, width_axis(of) + 1, spec->rank);
    }
    shape.crop_height = shape.height;
    shape.crop_width = shape.width;
    return shape;
}

static int import_normalize(const pxr_schema *schema, const pxr_normalize *rule, image_rule *rules,
                            pxr_error *error)
{
    int status = check_started(rule, "pxr_normalize", error);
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
    rules[rule->field].normalize = *rule;
    return 0;
}

static int check_dtype(uint32_t dtype, pxr_error *error)
{
    if (dtype && dtype != PXR_FLOAT32 && dtype != PXR_FLOAT16 && dtype != PXR_BFLOAT16)
        return fail(error, -EINVAL, "image_dtype cannot be %s. Use float32, float16 or bfloat16.",
                    pxr_dtype_name(dtype) ? pxr_dtype_name(dtype) : "unknown");
    return 0;
}

static int import_moves(const field *of, const pxr_image_options *given, image_moves *moves,
                        pxr_error *error)
{
    *moves = (image_moves){.shift = given->shift, .draw = given->draw};
    if (given->crop_height || given->crop_width) {
        expand_shape shape = field_shape(of);
        if (!given->crop_height || given->crop_height > shape.height || !given->crop_width ||
            given->crop_width > shape.width)
            return fail(error, -EINVAL,
                        "crop is (%u, %u) for \"%s\", whose height is %u and width %u. Give sides "
                        "from 1 to those.",
                        given->crop_height, given->crop_width, of->spec.name, shape.height,
                        shape.width);
        moves->spare_rows = shape.height - given->crop_height;
        moves->spare_columns = shape.width - given->crop_width;
    }
    uint64_t reach = max_u64(moves->spare_rows, moves->spare_columns) + moves->shift;
    if (reach > INT16_MAX)
        return fail(error, -EINVAL,
                    "shift and crop would move \"%s\" by up to %llu pixels, and %d is the most. "
                    "Lower shift, or enlarge crop.",
                    of->spec.name, (unsigned long long)reach, INT16_MAX);
    return 0;
}

static int import_image(const pxr_schema *schema, const pxr_image_options *given, image_rule *rules,
                        pxr_error *error)
{
    int status = check_started(given, "pxr_image_options", error);
    if (status)
        return status;
    pxr_image_options own = *given;
    if (own.field >= schema->fields.count)
        return fail(error, -EINVAL, "images names field %u, and the schema has %zu. Count from 0.",
                    own.field, schema->fields.count);
    const field *of = &schema->fields.items[own.field];
    if (!of->spec.image)
        return fail(error, -EINVAL,
                    "\"%s\" is not an image, so it takes no image_dtype, shift or crop. Leave it "
                    "out, or declare it as an image.",
                    of->spec.name);
    rules[own.field].dtype = own.dtype;
    status = check_dtype(own.dtype, error);
    return status ? status : import_moves(of, &own, &rules[own.field].moves, error);
}

int image_rules_import(image_rule *rules, const pxr_read_options *options, const pxr_schema *schema,
                       pxr_error *error)
{
    const image_rule common = {.dtype = options->image_dtype,
                               .channels_first = options->channels_first,
                               .moves.shift = options->shift};
    for (uint32_t i = 0; i < schema->fields.count; i++)
        rules[i] = schema->fields.items[i].spec.image ? common : (image_rule){0};
    int status = check_dtype(common.dtype, error);
    for (uint32_t i = 0; !status && i < options->normalize_count; i++)
        status = import_normalize(schema, options->normalize ? options->normalize[i] : NULL, rules,
                                  error);
    for (uint64_t i = 0; !status && i < options->image_count; i++)
        status = import_image(schema, options->images ? options->images[i] : NULL, rules, error);
    return status;
}

/* The dtype and shape that the user sees. */
static void describe_array(pxr_output *info, const field *of, const expand_shape *shape)
{
    const uint64_t planes[] = {(uint64_t)shape->lead * shape->channels, shape->crop_height,
                               shape->crop_width};
    info->dtype = of->spec.dtype == PXR_TEXT ? PXR_TEXT : shape->output_dtype;
    info->item_bytes = shape_output_elements(shape) * pxr_dtype_size(shape->output_dtype);
    info->rank = shape->channels_first ? 3 : of->spec.rank;
    memcpy(info->shape, shape->channels_first ? planes : of->spec.shape,
           info->rank * sizeof *planes);
    if (shape->channels_first || !shape_is_cropped(shape))
        return;
    if (info->rank > 1)
        info->shape[of->height_axis] = shape->crop_height;
    info->shape[width_axis(of)] = shape->crop_width;
}

bool image_describe(const field *of, const image_rule *rule, pxr_output *info, expand_shape *shape,
                    float **pairs)
{
    const pxr_normalize *norm = &rule->normalize;
    *shape = field_shape(of);
    shape->norm_count = norm->count;
    if (norm->count || rule->dtype)
        shape->output_dtype = rule->dtype ? (uint8_t)rule->dtype : PXR_FLOAT32;
    shape->convert = norm->count || shape->output_dtype != shape->source_dtype;
    shape->channels_first = rule->channels_first && of->spec.rank > of->height_axis + 2;
    shape->crop_height -= rule->moves.spare_rows;
    shape->crop_width -= rule->moves.spare_columns;
    describe_array(info, of, shape);

    float *made = *pairs = norm->count ? malloc(2 * sizeof(float) * norm->count) : NULL;
    for (uint32_t i = 0; made && i < norm->count; i++) {
        made[2 * i] = norm->mean[i];
        made[2 * i + 1] = norm->std[i];
    }
    return made || !norm->count;
}

static int16_t draw_offset(uint64_t bits, uint32_t shift, uint32_t spare)
{
    return (int16_t)(random_below(bits, spare + 2 * shift + 1) - shift);
}

frame_descriptor image_draw(const image_moves *moves, uint64_t sample_key, uint64_t apart)
{
    uint64_t key = random_at(sample_key, SHIFT_COUNTER + apart);
    uint64_t first = 2 * (uint64_t)moves->draw;
    return (frame_descriptor){
        .shift_y = draw_offset(random_at(key, first), moves->shift, moves->spare_rows),
        .shift_x = draw_offset(random_at(key, first + 1), moves->shift, moves->spare_columns)};
}
