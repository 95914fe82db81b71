#include "launcher/display/sheet.h"

#include "launcher/base/files.h"
#include "launcher/base/text.h"

#include <errno.h>
#include <math.h>
#include <stb/stb_image_write.h>
#include <stdlib.h>
#include <string.h>

#define GAP 2
#define GAP_SHADE 128
#define LEAST_TILE_SIDE 64
#define MOST_SHEET_BYTES (512U << 20)
#define JPEG_QUALITY 95
#define JPEG_MOST_SIDE 65535

/* Where the newest frame's elements lie in one observation. */
typedef struct frame_layout {
    size_t height, width;
    size_t pixel_stride;
    size_t channel_offsets[3];
    int channels;
} frame_layout;

static size_t product(const uint64_t *extents, uint32_t from, uint32_t to)
{
    size_t result = 1;
    for (uint32_t axis = from; axis < to; axis++)
        result *= extents[axis];
    return result;
}

/* A frame with three channels is RGB. Of any other, the last channel is shown in grey. */
static frame_layout find_frame(const pxr_field *field)
{
    uint32_t axis = field->height_axis;
    size_t planes = product(field->shape, 0, axis);
    size_t depth = product(field->shape, axis + 2, field->rank);
    frame_layout frame = {field->shape[axis], field->shape[axis + 1], depth, {0}, 1};
    size_t plane_size = frame.height * frame.width * depth;
    size_t stack = field->frame_stack ? field->frame_stack : 1;
    size_t frame_planes = field->stack_axis == 0 && axis > 0 ? planes / stack : planes;
    size_t frame_depth = field->stack_axis != 0 && depth > 1 ? depth / stack : depth;

    size_t stride = 0;
    if (frame_depth == 3) /* (H, W, 3, K) has its channels K apart, and (H, W, 3 K) side by side. */
        stride = field->shape[axis + 2] == 3 ? depth / 3 : 1;
    else if (frame_planes == 3)
        stride = plane_size;
    frame.channels = stride ? 3 : 1;
    size_t last = (planes - 1) * plane_size + depth - 1;
    for (int channel = 0; channel < frame.channels; channel++)
        frame.channel_offsets[channel] = last - (size_t)(frame.channels - 1 - channel) * stride;
    return frame;
}

static double half_to_double(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return exponent == 31 ? NAN : bits >> 15 ? -magnitude : magnitude;
}

static double element(uint32_t dtype, const void *values, size_t at)
{
    switch (dtype) {
    case PXR_INT8:
        return ((const int8_t *)values)[at];
    case PXR_UINT16:
        return ((const uint16_t *)values)[at];
    case PXR_INT16:
        return ((const int16_t *)values)[at];
    case PXR_UINT32:
        return ((const uint32_t *)values)[at];
    case PXR_INT32:
        return ((const int32_t *)values)[at];
    case PXR_UINT64:
        return (double)((const uint64_t *)values)[at];
    case PXR_INT64:
        return (double)((const int64_t *)values)[at];
    case PXR_FLOAT16:
        return half_to_double(((const uint16_t *)values)[at]);
    case PXR_FLOAT32:
        return ((const float *)values)[at];
    case PXR_FLOAT64:
        return ((const double *)values)[at];
    default:
        return ((const uint8_t *)values)[at];
    }
}

typedef struct images {
    uint32_t dtype;
    const void *values;
    size_t elements; /* in one observation */
    frame_layout frame;
    double black, white;
} images;

static void find_range(images *from, uint32_t count)
{
    from->black = from->dtype == PXR_UINT8 ? 0 : INFINITY;
    from->white = from->dtype == PXR_UINT8 ? 255 : -INFINITY;
    for (size_t at = 0; from->dtype != PXR_UINT8 && at < count * from->elements; at++) {
        double value = element(from->dtype, from->values, at);
        if (isfinite(value)) {
            from->black = fmin(from->black, value);
            from->white = fmax(from->white, value);
        }
    }
}

static uint8_t shade(const images *from, size_t at)
{
    double share =
        (element(from->dtype, from->values, at) - from->black) / (from->white - from->black);
    return (uint8_t)lround(255 * fmin(fmax(share, 0), 1)); /* fmax turns NaN into 0 */
}

static void draw_tile(const images *from, uint32_t tile, size_t zoom, uint8_t *corner,
                      size_t row_bytes)
{
    const frame_layout *frame = &from->frame;
    for (size_t y = 0; y < frame->height * zoom; y++) {
        uint8_t *to = corner + y * row_bytes;
        for (size_t x = 0; x < frame->width * zoom; x++) {
            size_t pixel = y / zoom * frame->width + x / zoom;
            for (int channel = 0; channel < frame->channels; channel++)
                *to++ = shade(from, tile * from->elements + pixel * frame->pixel_stride +
                                        frame->channel_offsets[channel]);
        }
    }
}

int sheet_draw(const pxr_field *field, const void *values, uint32_t count, sheet *out,
               pxr_error *error)
{
    images from = {field->dtype,      values, product(field->shape, 0, field->rank),
                   find_frame(field), 0,      0};
    find_range(&from, count);
    size_t side = from.frame.height > from.frame.width ? from.frame.height : from.frame.width;
    size_t zoom = (LEAST_TILE_SIDE + side - 1) / side;
    size_t pitch_x = from.frame.width * zoom + GAP;
    size_t pitch_y = from.frame.height * zoom + GAP;
    size_t columns = (size_t)fmin(ceil(sqrt(2.0 * count)), count);
    size_t width = columns * pitch_x + GAP;
    size_t height = (count + columns - 1) / columns * pitch_y + GAP;
    size_t channels = (size_t)from.frame.channels;
    if (width * height * channels > MOST_SHEET_BYTES)
        return set_error(error, -EINVAL, "a sheet of %zu x %zu pixels is too large. Lower --count.",
                         width, height);
    *out = (sheet){(int)width, (int)height, (int)channels, malloc(width * height * channels)};
    if (!out->pixels)
        return out_of_memory(error);
    memset(out->pixels, GAP_SHADE, width * height * channels);
    for (uint32_t tile = 0; tile < count; tile++) {
        size_t corner = (tile / columns * pitch_y + GAP) * width + tile % columns * pitch_x + GAP;
        draw_tile(&from, tile, zoom, out->pixels + corner * channels, width * channels);
    }
    return 0;
}

static void append(void *file, void *bytes, int size)
{
    fwrite(bytes, 1, (size_t)size, file);
}

typedef struct sheet_file {
    sheet drawn;
    bool is_jpeg, is_bmp;
} sheet_file;

static bool encode(FILE *file, const void *subject)
{
    const sheet_file *wanted = subject;
    sheet s = wanted->drawn;
    if (wanted->is_jpeg)
        return stbi_write_jpg_to_func(append, file, s.width, s.height, s.channels, s.pixels,
                                      JPEG_QUALITY);
    if (wanted->is_bmp)
        return stbi_write_bmp_to_func(append, file, s.width, s.height, s.channels, s.pixels);
    return stbi_write_png_to_func(append, file, s.width, s.height, s.channels, s.pixels, 0);
}

int sheet_write(const sheet *drawn, const char *path, pxr_error *error)
{
    sheet_file wanted = {*drawn, has_extension(path, "jpg") || has_extension(path, "jpeg"),
                         has_extension(path, "bmp")};
    if (wanted.is_jpeg && (drawn->width > JPEG_MOST_SIDE || drawn->height > JPEG_MOST_SIDE))
        return set_error(error, -EINVAL, "%d x %d pixels are too many for a JPEG. Write a PNG.",
                         drawn->width, drawn->height);
    return replace_file(path, encode, &wanted, error);
}
