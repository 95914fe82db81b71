/* Moving an observation's bytes about. Input and output never overlap. */
#ifndef PXR_LEARNER_HOST_LAYOUT_H
#define PXR_LEARNER_HOST_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* From [rows, columns] to [columns, rows], of items that are `item` bytes each. */
void layout_transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns, size_t item,
                      bool avx2);

/* out[y][x] = in[clamp(y + shift_y)][clamp(x + shift_x)], of pixels that are `pixel` bytes each. */
void layout_shift(uint8_t *out, const uint8_t *in, size_t height, size_t width, size_t pixel,
                  int shift_y, int shift_x);

#endif
