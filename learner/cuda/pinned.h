/* Host memory that a GPU can copy from while the CPU goes on. Call with a context current. */
#pragma once

#include "learner/cuda/driver.h"

typedef enum pinning {
    PIN_OUR_PAGES, /* preferred: they can be huge pages */
    PIN_BY_DRIVER, /* for systems that refuse that, such as older Jetsons */
} pinning;

typedef struct pinned {
    uint8_t *pages;
    size_t capacity; /* PIECE_SLACK more bytes are readable */
} pinned;

/* `*refusal` is the driver's answer to PIN_OUR_PAGES, or 0 if that works here. */
int pinned_probe(cuda_result *refusal, pxr_error *error);

/* Zeroed, and at least `capacity`. */
int pinned_create(pinning pins, size_t capacity, pinned *out, pxr_error *error);

/* False if there was nothing to free, or the driver would not let go of it. */
bool pinned_free(pinning pins, pinned memory);
