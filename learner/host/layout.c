#include "learner/host/layout.h"

#include "lib/cpu.h"

#include <stdlib.h>
#include <string.h>

/* Each use with constant sizes becomes a loop of its own, which the compiler vectorises. */
#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED void split(uint8_t *restrict out, const uint8_t *restrict in, size_t rows,
                       size_t columns, size_t item)
{
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++)
            memcpy(out + (column * rows + row) * item, in + (row * columns + column) * item, item);
    }
}

SPECIALISED void merge(uint8_t *restrict out, const uint8_t *restrict in, size_t rows,
                       size_t columns, size_t item)
{
    for (size_t column = 0; column < columns; column++) {
        for (size_t row = 0; row < rows; row++)
            memcpy(out + (column * rows + row) * item, in + (row * columns + column) * item, item);
    }
}

SPECIALISED void transpose_items(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                                 size_t item)
{
    if (columns == 3)
        split(out, in, rows, 3, item);
    else if (columns == 4)
        split(out, in, rows, 4, item);
    else if (rows == 2)
        merge(out, in, 2, columns, item);
    else if (rows == 3)
        merge(out, in, 3, columns, item);
    else if (rows == 4)
        merge(out, in, 4, columns, item);
    else if (rows < columns)
        split(out, in, rows, columns, item);
    else
        merge(out, in, rows, columns, item);
}

SPECIALISED void transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                           size_t item)
{
    if (item == 1)
        transpose_items(out, in, rows, columns, 1);
    else if (item == 2)
        transpose_items(out, in, rows, columns, 2);
    else if (item == 3)
        transpose_items(out, in, rows, columns, 3);
    else if (item == 4)
        transpose_items(out, in, rows, columns, 4);
    else
        split(out, in, rows, columns, item);
}

#if HAVE_AVX2
TARGET_AVX2 static void transpose_avx2(uint8_t *out, const uint8_t *in, size_t rows, size_t columns,
                                       size_t item)
{
    transpose(out, in, rows, columns, item);
}
#endif

void layout_transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns, size_t item,
                      __attribute__((unused)) bool avx2)
{
#if HAVE_AVX2
    if (avx2) {
        transpose_avx2(out, in, rows, columns, item);
        return;
    }
#endif
    transpose(out, in, rows, columns, item);
}

/* In each row, copy the pixel at `edge` to the `count` pixels from `first` on. */
SPECIALISED void repeat_column(uint8_t *first, const uint8_t *edge, size_t count, size_t rows,
                               size_t row_bytes, size_t pixel)
{
    for (size_t x = 0; x < count; x++) {
        for (size_t y = 0; y < rows; y++)
            memcpy(first + y * row_bytes + x * pixel, edge + y * row_bytes, pixel);
    }
}

static size_t distance(int shift, size_t extent)
{
    return (size_t)abs(shift) < extent ? (size_t)abs(shift) : extent - 1;
}

void layout_shift(uint8_t *out, const uint8_t *in, size_t height, size_t width, size_t pixel,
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
