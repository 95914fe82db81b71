/* Any bytes as a snapshot. */
#include "tests/fuzz/harness.h"
#include "tests/storage/sandbox.h"

#include <errno.h>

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
    pxr_ring_entry entry = {.size = sizeof entry};
    require(pxr_ring_list(NULL, &entry, NULL) == -ENOENT, "nothing is left behind", NULL);
    return 0;
}
