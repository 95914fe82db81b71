/* What the files of the Loader type share. */
#pragma once

#include "core.h"

typedef struct loader {
    handle base;
    pxr_batch staged;
    bool on_host;
    bool never_repeats;      /* it consumes a queue, or makes passes */
    bool counts_steps;       /* as delivered, in the stats of its ring */
    struct receipt *receipt; /* of the batch that is handed over and not yet accepted, or NULL */
    bool handing_over;       /* a call of next() is in progress */
    size_t fallback_told;    /* bytes of the fallback text that were warned about */
} loader;

/* ---- handover.c ---- */

/* Accept the batch that the loader has handed over, if there is one. */
void loader_settle(handle *base);

int add_batches(PyObject *module);

/* ---- read_options.c ---- */

#define MAX_OFFSET_RULES (2 * PXR_MAX_FIELDS + 16)

/* Options, and the lists that they point to. Their bytes are borrowed from Python. */
typedef struct parsed_read {
    pxr_read_options options;
    pxr_normalize norms[PXR_MAX_FIELDS];
    const pxr_normalize *norm_list[PXR_MAX_FIELDS];
    pxr_image_options images[PXR_MAX_FIELDS];
    const pxr_image_options *image_list[PXR_MAX_FIELDS];
    pxr_offsets rules[MAX_OFFSET_RULES];
    const pxr_offsets *rule_list[MAX_OFFSET_RULES];
} parsed_read;

/* `members` is a dict, and the next three are tuples. `offsets` may be NULL. */
int read_from_python(PyObject *members, PyObject *norms, PyObject *images, PyObject *offsets,
                     parsed_read *out);

int add_read_options(PyObject *module);
