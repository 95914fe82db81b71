/* Memory for staging and scratch: resident from the start, and not inherited by fork. */
#pragma once

#include <pixring.h>

/* Map zeroed pages with room for `*capacity` + PIECE_SLACK, and raise `*capacity` to fill them. */
int pages_map(size_t *capacity, uint8_t **pages, pxr_error *error);

/* Not for a forked child, where the address may by now belong to something else. */
void pages_unmap(uint8_t *pages, size_t capacity);

/* The whole size of a mapping with this capacity. */
size_t pages_bytes(size_t capacity);
