/* Comparing the decoders of lossy frames. The fuzzer and the tests share it. */
#pragma once

#include "lib/codec/lossy.h"

/* An input is this, then a key, and then perhaps a delta from it. */
typedef struct lossy_prefix {
    uint16_t width;
    uint16_t height;
    uint16_t layout;    /* grey, channels last or channels first */
    uint16_t key_bytes; /* with 0 there is no delta */
} lossy_prefix;

frame_planes lossy_prefix_shape(lossy_prefix prefix);

/* Returns NULL, or what did not hold. */
const char *lossy_check(const uint8_t *data, size_t size);

/* An input with these two frames, or with the first alone. 0 if one cannot be made smaller. */
size_t lossy_check_input(lossy_prefix prefix, const uint8_t *key, const uint8_t *frame,
                         uint16_t step, uint8_t *input);
