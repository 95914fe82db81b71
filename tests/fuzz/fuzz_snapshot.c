/* Any bytes as a snapshot. */
#include "tests/fuzz/harness.h"
#include "tests/storage/sandbox.h"

#include <errno.h>

static int load_smaller(pxr_ring **ring, pxr_error *error)
{
    pxr_schema *schema;
    pxr_transfer *transfer;
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    int status = pxr_snapshot_settings(INPUT_FILE, &schema, &options, error);
    if (status)
        return status;
    options.name = "loaded";
    options.capacity = options.mode == PXR_QUEUE ? 1000 : 20;
    options.memory = 256 << 10;
    status = pxr_load_as_begin(INPUT_FILE, schema, &options, &transfer, error);
    pxr_schema_free(schema);
    if (status)
        return status;
    while ((status = pxr_transfer_advance(transfer, NULL, NULL, error)) == 1) {
    }
    *ring = pxr_transfer_end(transfer);
    return status;
}

static int inspect(pxr_error *error)
{
    pxr_transfer *transfer;
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_field_stats fields[PXR_MAX_FIELDS];
    int status = pxr_inspect_begin(INPUT_FILE, &transfer, error);
    if (status)
        return status;
    while ((status = pxr_transfer_advance(transfer, NULL, NULL, error)) == 1) {
    }
    require(!pxr_inspect_result(transfer, &stats, fields) == (status != 0),
            "only a whole inspection has a result", NULL);
    pxr_transfer_end(transfer);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    isolate();
    require(put_bytes(INPUT_FILE, data, size), "there is room for the input", NULL);
    /* With a name it cannot leave the small /dev/shm, however large it claims to be. */
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.name = "loaded";
    pxr_ring *ring;
    pxr_error error;
    int status = pxr_ring_load(INPUT_FILE, &options, &ring, &error);
    require(status == 0 || status == -EBADMSG || status == -ENOSPC || status == -ENOMEM,
            "a snapshot loads, is corrupt or does not fit", &error);
    if (!status) {
        exercise(ring);
        pxr_ring_close(ring);
    }
    int inspected = inspect(&error);
    require(inspected == 0 || (status && (inspected == -EBADMSG || inspected == -ENOMEM)),
            "what loads can be inspected", &error);
    if (load_smaller(&ring, &error) == 0) {
        exercise(ring);
        pxr_ring_close(ring);
    }
    pxr_ring_entry entry = {.size = sizeof entry};
    require(pxr_ring_list(NULL, &entry, NULL) == -ENOENT, "nothing is left behind", NULL);
    return 0;
}
