/* Any bytes as a run of packets, each after its length in two bytes. */
#include "shm/format/packet.h"
#include "tests/fuzz/harness.h"
#include "tests/storage/sample.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A source may have blocks of 2 GiB, and the importer reserves address space for a copy. */
#define LARGEST_BLOCK (1 << 20)

static void import(pxr_importer *importer, const uint8_t *data, size_t bytes)
{
    packet_header header = {0};
    memcpy(&header, data, bytes < sizeof header ? bytes : sizeof header);
    if (header.block_bytes > LARGEST_BLOCK)
        return;
    /* A copy of its own, so that the sanitizer sees a read past its end. */
    void *packet = memcpy(malloc(bytes + !bytes), data, bytes);
    pxr_error error;
    int status = pxr_importer_write(importer, packet, bytes, 0, NULL, &error);
    require(status == 0 || status == -EBADMSG || status == -EINVAL || status == -ENOBUFS,
            "a packet is written, is corrupt or does not fit", &error);
    free(packet);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static pxr_ring *ring;
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    pxr_importer *importer;
    pxr_error error;
    options.memory = 256 << 10;
    isolate();
    require(ring || !sample_create(SEED_SIDE, &options, &ring, &error), "a ring is made", &error);
    require(!pxr_importer_open(ring, &importer, &error), "an importer opens", &error);
    while (size >= 2) {
        size_t bytes = data[0] | (size_t)data[1] << 8;
        bytes = bytes < size - 2 ? bytes : size - 2;
        import(importer, data + 2, bytes);
        data += 2 + bytes;
        size -= 2 + bytes;
    }
    pxr_importer_close(importer);
    return 0;
}
