/* Any bytes as a ring in /dev/shm. */
#include "tests/fuzz/harness.h"
#include "tests/storage/sandbox.h"

#include <errno.h>
#include <unistd.h>

#define NAME "fuzzed"
#define ENTRY "/dev/shm/pixring." NAME

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    isolate();
    require(put_bytes(ENTRY, data, size), "there is room for the input", NULL);
    pxr_ring_entry entry = {.size = sizeof entry};
    pxr_ring_list(NULL, &entry, NULL);
    pxr_ring *ring;
    pxr_error error;
    int status = pxr_ring_open(NAME, &ring, &error);
    require(status == 0 || status == -EBADMSG, "a region opens or is corrupt", &error);
    require(entry.status == status, "the list says what opening gives", status ? &error : NULL);
    if (!status) {
        exercise(ring);
        pxr_ring_close(ring);
    }
    pxr_ring_remove(NAME, 0, NULL);
    require(access(ENTRY, F_OK) != 0, "any ring can be removed", NULL);
    return 0;
}
