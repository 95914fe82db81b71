/* Moving an image by whole pixels. Input and output never overlap. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* out[y][x] = in[clamp(y + shift_y)][clamp(x + shift_x)], of pixels that are `pixel` bytes each. */
void shift_image(uint8_t *out, const uint8_t *in, size_t height, size_t width, size_t pixel,
                 int shift_y, int shift_x);
