/* What a command looks at: a ring by its name or its file, or else a snapshot. */
#pragma once

#include "launcher/base/text.h"

typedef struct subject {
    pxr_ring *ring; /* a snapshot's is private, and goes when it is closed */
    long_text file; /* the snapshot, or "" */
} subject;

int subject_open(const char *name_or_file, subject *out, pxr_error *error);

/* The same, but a snapshot is only inspected, which takes no memory for its steps. */
int subject_inspect(const char *name_or_file, subject *out, pxr_transfer **snapshot,
                    pxr_error *error);

/* The same for a ring, by its name or its own file, but not for a snapshot. */
int subject_open_ring(const char *name_or_file, pxr_ring **ring, pxr_error *error);
