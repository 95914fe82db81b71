#include "lib/schema.h"

#include "lib/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MIN_IMAGE_SIDE 16
#define MAX_IMAGE_RANK 4
#define MIN_BAND_ROWS 4
#define MAX_COLOURS 4

int pxr_schema_create(pxr_schema **schema, pxr_error *error)
{
    *schema = calloc(1, sizeof **schema);
    return *schema ? 0 : fail_no_memory(error, "a schema");
}

void pxr_schema_free(pxr_schema *schema)
{
    if (!schema)
        return;
    free(schema->fields.items);
    free(schema->metadata);
    free(schema);
}

/* The last pair of adjacent axes that are long enough for an image, or -1. */
static int find_height_axis(const field_spec *spec)
{
    for (int axis = (int)spec->rank - 2; axis >= 0; axis--) {
        if (spec->shape[axis] >= MIN_IMAGE_SIDE && spec->shape[axis + 1] >= MIN_IMAGE_SIDE)
            return axis;
    }
    return -1;
}

static uint32_t height_axis(const field_spec *spec)
{
    int found = find_height_axis(spec);
    if (found >= 0 || spec->rank < 2)
        return found < 0 ? 0 : (uint32_t)found;
    /* A small image that the user declared: a short last axis is its colours. */
    uint64_t last = spec->shape[spec->rank - 1];
    bool colours_last = spec->rank > 2 && last <= MAX_COLOURS && last < spec->shape[spec->rank - 2];
    return spec->rank - 2 - colours_last;
}

static frame_planes planes_of(const field *of)
{
    field_spec frame = of->spec;
    frame.shape[frame.stack_last ? frame.rank - 1 : 0] /= frame.stack;
    uint32_t size = (uint32_t)pxr_dtype_size(frame.dtype);
    uint32_t values = (uint32_t)of->frame_bytes / size;
    if (frame.rank < 2)
        return (frame_planes){1, values, 1, values, size, 0};
    uint32_t height = height_axis(&frame);
    frame_planes planes = {1, 0, 1, (uint32_t)frame.shape[height + 1], size, 0};
    planes.pixels = planes.width * (uint32_t)frame.shape[height];
    for (uint32_t axis = 0; axis < height; axis++)
        planes.lead *= (uint32_t)frame.shape[axis];
    planes.channels = values / planes.lead / planes.pixels;
    return planes;
}

uint32_t band_rows_for(const frame_planes *shape)
{
    size_t row_bytes = (size_t)shape->lead * shape->width * shape->channels * shape->size;
    size_t most = row_bytes ? PACKED_BAND_BYTES / row_bytes : 0;
    if (most < MIN_BAND_ROWS || shape->pixels <= most * shape->width)
        return 0;
    /* Bands that start at cache lines are quicker to write out. */
    size_t unit = 64 >> min_u64((size_t)__builtin_ctz(shape->width), 6);
    unit = unit <= most ? unit : 1;
    most -= most % unit;
    size_t height = shape->pixels / shape->width;
    size_t bands = (height + most - 1) / most;
    return (uint32_t)round_up((height + bands - 1) / bands, unit);
}

static void divide_into_planes(field *new)
{
    frame_planes planes = planes_of(new);
    new->colours = planes.lead *planes.channels;
    /* Small planes would be mostly overhead, so they count as one. */
    if (planes.pixels < MIN_IMAGE_SIDE * MIN_IMAGE_SIDE)
        planes = (frame_planes){.lead = 1,
                                .pixels = planes.pixels * new->colours,
                                .channels = 1,
                                .width = planes.width *planes.channels,
                                .size = planes.size};
    planes.band_rows = new->spec.never_banded ? 0 : band_rows_for(&planes);
    new->planes = planes;
}

static int measure(field *new, pxr_error *error)
{
    const field_spec *spec = &new->spec;
    new->bytes = pxr_dtype_size(spec->dtype);
    for (uint32_t axis = 0; axis < spec->rank; axis++) {
        if (spec->shape[axis] == 0)
            return fail(error, -EINVAL, "field \"%s\" has an axis of length 0. Leave it out.",
                        spec->name);
        if (spec->shape[axis] > PXR_MAX_STEP / new->bytes)
            return fail(error, -EINVAL, "field \"%s\" is past the limit of %s a step. Shrink it.",
                        spec->name, SIZE_TEXT(PXR_MAX_STEP));
        new->bytes *= spec->shape[axis];
    }
    return 0;
}

int field_check_takes_codec(const field_spec *spec, pxr_error *error)
{
    if (spec_has_frames(spec))
        return 0;
    return fail(error, -EINVAL,
                "field \"%s\" has a codec, but is neither an image nor a stack. "
                "Leave it out of codec=.",
                spec->name);
}

static int divide_into_frames(field *new, pxr_error *error)
{
    const field_spec *spec = &new->spec;
    if (!spec_has_frames(spec))
        return spec->has_codec ? field_check_takes_codec(spec, error) : 0;
    if ((spec->role != PXR_OBSERVATION && spec->dtype != PXR_TEXT) || spec->rank == 0)
        return fail(error, -EINVAL,
                    "field \"%s\" cannot be an image or a stack: only observations with at least "
                    "one axis can. Drop image= or frame_stack= for it.",
                    spec->name);
    if (spec->stack > PXR_MAX_STACK)
        return fail(error, -EINVAL, "frame_stack=%u of field \"%s\" is past the limit of %d.",
                    spec->stack, spec->name, PXR_MAX_STACK);
    uint64_t stacked = spec->shape[spec->stack_last ? spec->rank - 1 : 0];
    if (stacked % spec->stack)
        return fail(error, -EINVAL,
                    "field \"%s\" has %" PRIu64 " entries on its %s axis, which is not a stack of "
                    "%u frames. Correct frame_stack= or stack_axis=.",
                    spec->name, stacked, spec->stack_last ? "last" : "first", spec->stack);
    new->frame_bytes = new->bytes / spec->stack;
    new->chunk_bytes = spec->stack_last && spec->stack > 1
                           ? stacked / spec->stack *pxr_dtype_size(spec->dtype)
                           : new->frame_bytes;
    new->height_axis = height_axis(spec);
    if (new->frame_bytes > PXR_MAX_FRAME)
        return fail(error, -EINVAL, "a frame of \"%s\" is %s, past the limit of %s. Shrink it.",
                    spec->name, SIZE_TEXT(new->frame_bytes), SIZE_TEXT(PXR_MAX_FRAME));
    if (spec->image && (spec->dtype == PXR_UINT8 || spec->dtype == PXR_UINT16))
        divide_into_planes(new);
    return 0;
}

static int check_spec(const pxr_schema *schema, const field_spec *spec, pxr_error *error)
{
    if (schema->fields.count == PXR_MAX_FIELDS)
        return fail(error, -EINVAL, "a step is limited to %d fields. Merge some into one array.",
                    PXR_MAX_FIELDS);
    if (!spec->name[0] || spec->name[PXR_MAX_FIELD_NAME])
        return fail(error, -EINVAL, "a field's name must be 1 to %d bytes.", PXR_MAX_FIELD_NAME);
    for (size_t i = 0; i < schema->fields.count; i++) {
        if (strcmp(schema->fields.items[i].spec.name, spec->name) == 0)
            return fail(error, -EINVAL, "two fields are named \"%s\". Rename one.", spec->name);
    }
    if (spec->role > PXR_REWARD || spec->image > 1 || spec->stack_last > 1 || spec->stack == 0)
        return fail(error, -EINVAL, "field \"%s\" has an unknown role or layout. See pxr_field.",
                    spec->name);
    if (!pxr_dtype_size(spec->dtype) || (spec->dtype == PXR_BFLOAT16 && spec->role != PXR_EXTRA))
        return fail(error, -EINVAL,
                    "field \"%s\" has a dtype that cannot be stored. Use bool, an integer type, "
                    "float16, float32 or float64. Only an extra can be bfloat16.",
                    spec->name);
    if (spec->dtype == PXR_TEXT && (spec->rank != 1 || spec->image || spec->stack > 1))
        return fail(
            error, -EINVAL,
            "field \"%s\" is text, which has one axis, of bytes, and is neither an image nor "
            "a stack. Drop image= or frame_stack= for it.",
            spec->name);
    if (spec->is_mutable && spec->role < PXR_EXTRA)
        return fail(error, -EINVAL,
                    "field \"%s\" cannot be mutable: only extras can, and the reward.", spec->name);
    if (spec->role == PXR_REWARD &&
        (!spec->is_mutable || spec->dtype != PXR_FLOAT32 || spec->rank || schema->reward_field))
        return fail(error, -EINVAL,
                    "field \"%s\" cannot be the reward. Give that role to one mutable float32 "
                    "with no axes, or to none.",
                    spec->name);
    if (spec->rank > PXR_MAX_RANK)
        return fail(error, -EINVAL, "field \"%s\" has %u axes, past the limit of %d. Flatten some.",
                    spec->name, spec->rank, PXR_MAX_RANK);
    return 0;
}

int schema_add_spec(pxr_schema *schema, const field_spec *spec, pxr_error *error)
{
    field new = {.spec = *spec};
    int status = check_spec(schema, spec, error);
    if (!status)
        status = measure(&new, error);
    if (!status)
        status = divide_into_frames(&new, error);
    if (status)
        return status;
    if (schema->step_bytes + new.bytes > PXR_MAX_STEP)
        return fail(error, -EINVAL, "field \"%s\" takes a step past the limit of %s. Shrink it.",
                    spec->name, SIZE_TEXT(PXR_MAX_STEP));
    field *place = array_push(&schema->fields);
    if (!place)
        return fail_no_memory(error, "a schema");
    *place = new;
    schema->step_bytes += new.bytes;
    schema->mutable_bytes += spec->is_mutable ? new.bytes : 0;
    if (spec->role == PXR_REWARD)
        schema->reward_field = pxr_schema_count(schema);
    return 0;
}

int pxr_schema_add(pxr_schema *schema, const pxr_field *described, pxr_error *error)
{
    int status = check_started(described, "pxr_field", error);
    if (status)
        return status;
    pxr_field given = *described;
    field_spec spec = {.role = given.role,
                       .dtype = given.dtype,
                       .rank = given.rank,
                       .stack = given.frame_stack ? given.frame_stack : 1,
                       .has_codec = given.has_codec,
                       .codec = given.codec,
                       .max_error = given.max_error,
                       .quality = given.quality,
                       .is_mutable = given.is_mutable};
    if (given.name)
        memcpy(spec.name, given.name, strnlen(given.name, sizeof spec.name));
    memcpy(spec.shape, given.shape, min_u64(given.rank, PXR_MAX_RANK) * sizeof *spec.shape);
    if (given.stack_axis != 0 && given.stack_axis != -1)
        return fail(error, -EINVAL,
                    "stack_axis is %d. Use 0 for the first axis or -1 for the last.",
                    given.stack_axis);
    if (given.image > PXR_IMAGE_NO)
        return fail(error, -EINVAL, "image is %u. Use a value of enum pxr_image.", given.image);
    spec.stack_last = given.stack_axis == -1 && spec.stack > 1;
    spec.image = given.image == PXR_IMAGE_YES ||
                 (given.image == PXR_IMAGE_AUTO && spec.role == PXR_OBSERVATION &&
                  spec.rank <= MAX_IMAGE_RANK && find_height_axis(&spec) >= 0);
    return schema_add_spec(schema, &spec, error);
}

int schema_set_metadata(pxr_schema *schema, const char *text, size_t bytes, pxr_error *error)
{
    if (bytes > PXR_MAX_METADATA)
        return fail(error, -EINVAL, "schema metadata is past the limit of %s. Shorten it.",
                    SIZE_TEXT(PXR_MAX_METADATA));
    char *copy = strndup(text, bytes);
    if (!copy)
        return fail_no_memory(error, "a schema");
    free(schema->metadata);
    schema->metadata = copy;
    return 0;
}

int pxr_schema_set_metadata(pxr_schema *schema, const char *text, pxr_error *error)
{
    return text ? schema_set_metadata(schema, text, strlen(text), error)
                : schema_set_metadata(schema, "", 0, error);
}

const char *pxr_schema_metadata(const pxr_schema *schema)
{
    return schema->metadata ? schema->metadata : "";
}

int schema_copy(const pxr_schema *schema, pxr_schema **copy, pxr_error *error)
{
    int status = pxr_schema_create(copy, error);
    for (size_t i = 0; !status && i < schema->fields.count; i++)
        status = schema_add_spec(*copy, &schema->fields.items[i].spec, error);
    return status ? status : pxr_schema_set_metadata(*copy, pxr_schema_metadata(schema), error);
}

uint32_t pxr_schema_count(const pxr_schema *schema)
{
    return (uint32_t)schema->fields.count;
}

int pxr_schema_field(const pxr_schema *schema, uint32_t index, pxr_field *described,
                     pxr_error *error)
{
    if (index >= schema->fields.count)
        return fail(error, -EINVAL, "there is no field %u: the schema has %zu.", index,
                    schema->fields.count);
    const field *found = &schema->fields.items[index];
    pxr_field full = {.size = sizeof full,
                      .role = found->spec.role,
                      .name = found->spec.name,
                      .dtype = found->spec.dtype,
                      .rank = found->spec.rank,
                      .image = found->spec.image ? PXR_IMAGE_YES : PXR_IMAGE_NO,
                      .frame_stack = found->spec.stack,
                      .stack_axis = found->spec.stack_last ? -1 : 0,
                      .height_axis = found->height_axis,
                      .bytes = found->bytes,
                      .has_codec = found->spec.has_codec,
                      .codec = found->spec.codec,
                      .max_error = found->spec.max_error,
                      .quality = found->spec.quality,
                      .rounded = found->spec.rounded,
                      .is_mutable = found->spec.is_mutable};
    memcpy(full.shape, found->spec.shape, sizeof full.shape);
    *described = full;
    return 0;
}

bool schema_has_observation(const pxr_schema *schema)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        if (schema->fields.items[i].spec.role == PXR_OBSERVATION)
            return true;
    }
    return false;
}

bool schema_has_text(const pxr_schema *schema)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        if (schema->fields.items[i].spec.dtype == PXR_TEXT)
            return true;
    }
    return false;
}

#define DESCRIPTION_BYTES 400

static const char *describe(const pxr_schema *schema, size_t number, char text[DESCRIPTION_BYTES])
{
    if (number >= schema->fields.count)
        return "missing";
    const field_spec *spec = &schema->fields.items[number].spec;
    int at =
        snprintf(text, DESCRIPTION_BYTES, "\"%s\" %s %s(", spec->name, pxr_dtype_name(spec->dtype),
                 spec->image        ? "image "
                 : spec->is_mutable ? "mutable "
                                    : "");
    for (uint32_t axis = 0; axis < spec->rank; axis++)
        at += snprintf(text + at, DESCRIPTION_BYTES - (size_t)at, "%s%" PRIu64, axis ? ", " : "",
                       spec->shape[axis]);
    snprintf(text + at, DESCRIPTION_BYTES - (size_t)at, ")");
    return text;
}

int schema_check_same(const pxr_schema *actual, const pxr_schema *wanted, const char *ring_name,
                      pxr_error *error)
{
    /* Stacking is left out: it changes only what is stored. */
    for (size_t i = 0; i < max_u64(actual->fields.count, wanted->fields.count); i++) {
        char has[DESCRIPTION_BYTES];
        char wants[DESCRIPTION_BYTES];
        const char *actual_text = describe(actual, i, has);
        const char *wanted_text = describe(wanted, i, wants);
        if (strcmp(actual_text, wanted_text) != 0 ||
            actual->fields.items[i].spec.role != wanted->fields.items[i].spec.role)
            return fail(error, -EINVAL,
                        "field %zu is %s in ring \"%s\", but %s here. Give every process the same "
                        "spaces and extras, or use another ring.",
                        i, actual_text, ring_name, wanted_text);
    }
    return 0;
}

static inline __attribute__((always_inline)) void
copy_chunks(uint8_t *restrict to, size_t to_stride, const uint8_t *restrict from,
            size_t from_stride, size_t chunk, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, chunk);
}

/* The usual chunks are spelled out so that the compiler can vectorise them. */
static void copy_frame(const field *of, uint8_t *to, size_t to_stride, const uint8_t *from,
                       size_t from_stride)
{
    size_t count = of->frame_bytes / of->chunk_bytes;
    if (to_stride == 1 && from_stride == 4)
        copy_chunks(to, 1, from, 4, 1, count);
    else if (of->chunk_bytes == 1)
        copy_chunks(to, to_stride, from, from_stride, 1, count);
    else if (of->chunk_bytes == 3)
        copy_chunks(to, to_stride, from, from_stride, 3, count);
    else if (of->chunk_bytes == 4)
        copy_chunks(to, to_stride, from, from_stride, 4, count);
    else
        copy_chunks(to, to_stride, from, from_stride, of->chunk_bytes, count);
}

void field_take_frame(const field *of, const uint8_t *observation, uint32_t number, uint8_t *frame)
{
    copy_frame(of, frame, of->chunk_bytes, observation + number * of->chunk_bytes,
               of->spec.stack * of->chunk_bytes);
}

void field_put_frame(const field *of, uint8_t *observation, uint32_t number, const uint8_t *frame)
{
    copy_frame(of, observation + number * of->chunk_bytes, of->spec.stack * of->chunk_bytes, frame,
               of->chunk_bytes);
}
