#include "learner/host/shift.h"

#include "lib/simd/simd.h"

#include <stdlib.h>
#include <string.h>

/* In each row, copy the pixel at `edge` to the `count` pixels from `first` on. */
SPECIALISED void repeat_column(uint8_t *first, const uint8_t *edge, size_t count, size_t rows,
                               size_t row_bytes, size_t pixel)
{
    for (size_t x = 0; x < count; x++) {
        for (size_t y = 0; y < rows; y++)
            memcpy(first + y * row_bytes + x * pixel, edge + y * row_bytes, pixel);
    }
}

static size_t distance(int shift, size_t length)
{
    return (size_t)abs(shift) < length ? (size_t)abs(shift) : length - 1;
}

void shift_image(uint8_t *out, const uint8_t *in, size_t height, size_t width, size_t pixel,
                 int shift_y, int shift_x)
{
    size_t row_bytes = width * pixel;
    size_t dy = distance(shift_y, height);
    size_t dx = distance(shift_x, width);
    size_t rows = height - dy;
    uint8_t *to = out + (shift_y < 0 ? dy : 0) * row_bytes;
    const uint8_t *from = in + (shift_y < 0 ? 0 : dy) * row_bytes;

    /* One long copy, which wraps at the ends of the rows; then mend those ends. */
    memcpy(to + (shift_x < 0 ? dx : 0) * pixel, from + (shift_x < 0 ? 0 : dx) * pixel,
           rows * row_bytes - dx * pixel);
    uint8_t *margin = to + (shift_x < 0 ? 0 : width - dx) * pixel;
    const uint8_t *edge = from + (shift_x < 0 ? 0 : width - 1) * pixel;
    if (pixel == 1)
        repeat_column(margin, edge, dx, rows, row_bytes, 1);
    else if (pixel == 3)
        repeat_column(margin, edge, dx, rows, row_bytes, 3);
    else if (pixel == 4)
        repeat_column(margin, edge, dx, rows, row_bytes, 4);
    else
        repeat_column(margin, edge, dx, rows, row_bytes, pixel);

    const uint8_t *edge_row = shift_y < 0 ? to : to + (rows - 1) * row_bytes;
    for (size_t y = 0; y < dy; y++)
        memcpy(out + (shift_y < 0 ? y : rows + y) * row_bytes, edge_row, row_bytes);
}
