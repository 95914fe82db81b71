/* Reading a configuration and schema that nobody has vouched for. */
#include "lib/checksum.h"
#include "lib/files.h"
#include "lib/machine.h"
#include "shm/directory.h"
#include "shm/region.h"

#include <sys/stat.h>

static uint64_t header_checksum(const region_config *config, const uint8_t *stored_schema)
{
    region_config blank = *config;
    blank.checksum = 0;
    return checksum(checksum(0, &blank, sizeof blank), stored_schema, config->schema_bytes);
}

void header_seal(region_config *config, const uint8_t *stored_schema)
{
    memcpy(config->magic, REGION_MAGIC, MAGIC_BYTES);
    config->format_version = FORMAT_VERSION;
    config->checksum = header_checksum(config, stored_schema);
}

int fail_damaged(pxr_error *error, const char *label, const char *problem)
{
    return fail(error, -EBADMSG, "\"%.300s\" is damaged: %s. Remove it, and use another copy.",
                label, problem);
}

int header_check_magic(const void *start, const char *magic, const char *what, const char *label,
                       pxr_error *error)
{
    uint32_t version;
    memcpy(&version, (const char *)start + MAGIC_BYTES, sizeof version);
    if (memcmp(start, magic, MAGIC_BYTES) != 0 || version == 0)
        return fail(error, -EBADMSG,
                    "\"%.300s\" is not a pixring %s. Rings are opened with open, and snapshots "
                    "with load.",
                    label, what);
    if (version > FORMAT_VERSION)
        return fail(error, -EBADMSG,
                    "\"%.300s\" has format version %u, newer than the %d that pixring " PXR_VERSION
                    " reads. Upgrade pixring.",
                    label, version, FORMAT_VERSION);
    return 0;
}

static int read_part(int fd, void *data, size_t bytes, uint64_t offset, const char *label,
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
    int status = read_part(fd, stored, config->schema_bytes, offset, label, error);
    if (!status && header_checksum(config, stored) != config->checksum)
        status = fail_damaged(error, label, "its header fails its checksum");
    if (!status)
        status = schema_parse(stored, config->schema_bytes, config->field_count, schema, error);
    free(stored);
    return status == -EINVAL ? fail_damaged(error, label, "its schema is invalid") : status;
}

int header_read(int fd, uint64_t offset, uint64_t schema_offset, const char *label,
                region_config *config, pxr_schema **schema, region_layout *layout, pxr_error *error)
{
    /* The magic first, so that a short file of another kind is not called damaged. */
    *config = (region_config){0};
    int status = read_part(fd, config, sizeof *config, offset, label, error);
    if ((!status || status == -EBADMSG) &&
        header_check_magic(config, REGION_MAGIC, "ring", label, error))
        return -EBADMSG;
    if (!status)
        status = read_schema(fd, schema_offset, label, config, schema, error);
    if (!status && !layout_derive(layout, config, *schema)) {
        pxr_schema_free(*schema);
        *schema = NULL;
        return fail_damaged(error, label, "its geometry is impossible");
    }
    return status;
}

int header_read_region(int fd, const char *label, region_config *config, pxr_schema **schema,
                       region_layout *layout, pxr_error *error)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode))
        return fail(error, -EBADMSG, "\"%.300s\" is not a pixring ring. Check the path.", label);
    int status = header_read(fd, 0, SCHEMA_OFFSET, label, config, schema, layout, error);
    if (status)
        return status;
    if ((uint64_t)facts.st_size < layout->total_bytes)
        return fail_damaged(error, label, "it is cut short");
    if (config->backing != PXR_BACKING_FILE)
        return 0;
    /* Pages of a file reach the disk in any order, so a crash of the machine leaves a mixture. */
    uint64_t boot = 0;
    status = read_part(fd, &boot, sizeof boot, STATE_OFFSET + offsetof(region_state, boot_id),
                       label, error);
    if (status || !boot)
        return status;
    uint64_t this_boot = machine_boot_id();
    if (!this_boot)
        return fail_errno(error, "cannot open \"%.300s\"", label);
    if (boot != this_boot)
        return fail(
            error, -EBADMSG,
            "\"%.300s\" is damaged or in use: it was still open when its machine went down, "
            "or was left open on another. If that machine is still up, open and close it "
            "there. Otherwise remove it, and load a snapshot.",
            label);
    return 0;
}
