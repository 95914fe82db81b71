/* What the frames of a lossy field have become, so that storing one again changes nothing more. */
#pragma once

#include "lib/codec/lossy.h"

typedef struct settled_frame {
    lossy_frame pieces; /* with no data if the frame was stored exactly */
    uint8_t *memory;
} settled_frame;

/* For free(), or NULL if memory ran out. Only the pages that pieces reach are ever touched. */
settled_frame *settled_allocate(const field *of, size_t count);

/* Take a copy of the pieces. */
void settled_keep(settled_frame *self, lossy_frame pieces);

/* One frame of a lossy field, to store. */
typedef struct settling {
    const uint8_t *frame;        /* padded */
    const settled_frame *before; /* NULL if this is the first time that it is stored */
    settled_frame *after;        /* unless NULL, is given what it becomes */
} settling;

/*
 * A piece to store, perhaps a delta from `key`. If it does not keep that key, `*new_key` is its
 * bytes as a key, or has no data if it cannot be one. Both last until the encoder's next use.
 */
encoded settle(encoder *tools, lossy_state *state, const field *of, settling what, piece_bytes key,
               piece_bytes *new_key);
