/* A schema as rings, snapshots and packets store it: each field, then the metadata. */
#ifndef PXR_SHM_FORMAT_FIELDS_H
#define PXR_SHM_FORMAT_FIELDS_H

#include "lib/schema.h"

typedef struct stored_field {
    char name[256];
    uint32_t role;
    uint32_t dtype;
    uint32_t rank;
    uint32_t image;
    uint32_t stack;
    uint32_t stack_last;
    uint64_t shape[8];
} stored_field;

#define MAX_SCHEMA_BYTES (PXR_MAX_FIELDS * sizeof(stored_field) + PXR_MAX_METADATA)

stored_field field_store(const field_spec *spec);
size_t schema_stored_bytes(const pxr_schema *schema);
void schema_store(const pxr_schema *schema, uint8_t *stored);
int schema_parse(const uint8_t *stored, size_t bytes, uint32_t field_count, pxr_schema **out,
                 pxr_error *error);

#endif
