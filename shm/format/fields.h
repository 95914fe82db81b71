/* A schema as rings, snapshots and packets store it: each field, then the metadata. */
#pragma once

#include "lib/schema.h"
#include "shm/format/versions.h"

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

/* With FEATURE_FIELD_OPTIONS, one of these for each field follows the last stored_field. */
typedef struct field_options {
    uint32_t codec;
    uint32_t is_mutable;
    uint32_t max_error;
    uint16_t rounded;
    uint8_t quality;
    uint8_t later; /* 0, or else an option of a newer pixring */
} field_options;

#define MAX_SCHEMA_BYTES                                                                           \
    (PXR_MAX_FIELDS * (sizeof(stored_field) + sizeof(field_options)) + PXR_MAX_METADATA)

stored_field field_store(const field_spec *spec);
size_t schema_stored_bytes(const region_config *config, const pxr_schema *schema);
void schema_store(const region_config *config, const pxr_schema *schema, uint8_t *stored);

/* -EINVAL if it is no schema. Each field that is stored as frames gets its codec. */
int schema_parse(const region_config *config, const uint8_t *stored, const char *label,
                 pxr_schema **out, pxr_error *error);
