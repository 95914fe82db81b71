#include "shm/format/header.h"

#include "lib/checksum.h"
#include "lib/error.h"
#include "lib/files.h"

uint64_t header_checksum(const region_config *config, const uint8_t *stored_schema)
{
    region_config blank = *config;
    blank.checksum = 0;
    return checksum(checksum(0, &blank, sizeof blank), stored_schema, config->schema_bytes);
}

int fail_damaged(pxr_error *error, const char *label, const char *problem)
{
    return fail(error, -EBADMSG, "\"%.300s\" is damaged: %s. Remove it, and use another copy.",
                label, problem);
}

int read_stored(int fd, void *data, size_t bytes, uint64_t offset, const char *label,
                pxr_error *error)
{
    if (file_read(fd, data, bytes, offset))
        return 0;
    return errno == EBADMSG ? fail_damaged(error, label, "it is cut short")
                            : fail_errno(error, "cannot read \"%.300s\"", label);
}

static int read_schema(int fd, uint64_t offset, const char *label, const region_config *config,
                       pxr_schema **schema, pxr_error *error)
{
    if (config->schema_bytes > MAX_SCHEMA_BYTES || config->field_count > PXR_MAX_FIELDS)
        return fail_damaged(error, label, "its schema is too large");
    uint8_t *stored = malloc(config->schema_bytes + 1);
    if (!stored)
        return fail_no_memory(error, "a schema");
    int status = read_stored(fd, stored, config->schema_bytes, offset, label, error);
    if (!status && header_checksum(config, stored) != config->checksum)
        status = fail_damaged(error, label, "its header fails its checksum");
    if (!status && !pxr_codec_name(config->codec))
        status = fail_newer(error, label, "codec", config->codec);
    if (!status)
        status = schema_parse(config, stored, label, schema, error);
    free(stored);
    return status == -EINVAL ? fail_damaged(error, label, "its schema is invalid") : status;
}

int header_read(int fd, uint64_t offset, uint64_t schema_offset, const char *label,
                region_header *header, pxr_error *error)
{
    region_config *config = &header->config;
    *header = (region_header){0};
    /* The magic first, so that a short file of another kind is not called damaged. */
    int status = read_stored(fd, config, sizeof *config, offset, label, error);
    if ((!status || status == -EBADMSG) &&
        version_check(config, REGION_MAGIC, "ring", label, error))
        return -EBADMSG;
    if (!status)
        status = features_check(config, label, error);
    if (!status)
        status = read_schema(fd, schema_offset, label, config, &header->schema, error);
    if (!status && !layout_derive(&header->layout, config, header->schema)) {
        pxr_schema_free(header->schema);
        header->schema = NULL;
        return fail_damaged(error, label, "its geometry is impossible");
    }
    return status;
}

bool header_write(int fd, region_config *config, const pxr_schema *schema, uint64_t offset,
                  uint64_t schema_offset)
{
    uint8_t *stored = calloc(1, config->schema_bytes);
    if (!stored)
        return false;
    schema_store(config, schema, stored);
    memcpy(config->magic, REGION_MAGIC, MAGIC_BYTES);
    config->checksum = header_checksum(config, stored);
    bool written = file_write(fd, config, sizeof *config, offset) &&
                   file_write(fd, stored, config->schema_bytes, schema_offset);
    free(stored);
    return written;
}
