/* The configuration and schema that open a ring or a snapshot, and their versions. */
#pragma once

#include "shm/format/fields.h"
#include "shm/format/layout.h"

/* All that a process needs to know of a region before it maps it. Free the schema after use. */
typedef struct region_header {
    region_config config;
    region_layout layout;
    pxr_schema *schema;
} region_header;

uint64_t header_checksum(const region_config *config, const uint8_t *stored_schema);

/* Complete the configuration, and write both. False with errno set. */
bool header_write(int fd, region_config *config, const pxr_schema *schema, uint64_t offset,
                  uint64_t schema_offset);

/* Read and check what nobody has vouched for. A failure leaves the schema NULL. */
int header_read(int fd, uint64_t offset, uint64_t schema_offset, const char *label,
                region_header *header, pxr_error *error);

/* A read past the end counts as damage. */
int read_stored(int fd, void *data, size_t bytes, uint64_t offset, const char *label,
                pxr_error *error);

int fail_damaged(pxr_error *error, const char *label, const char *problem);
