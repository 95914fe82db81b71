/*
 * golden_generate FOLDER: write the golden files of the current format into a new folder.
 * They stand for files that users have, so a new format gets a folder of its own.
 */
#include "tests/storage/sample.h"
#include "tests/storage/sandbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A frame of 13 x 13 bytes needs padding. */
#define SIDE 13

static pxr_error error;

static void check(int status)
{
    if (status) {
        fprintf(stderr, "golden_generate: %s\n", error.message);
        exit(1);
    }
}

static pxr_ring *make_ring(uint32_t mode, uint32_t codec, const char *path, uint64_t steps)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.mode = mode;
    options.codec = codec;
    options.capacity = 40;
    options.memory = 48 << 10;
    options.streams = 8;
    options.name = "golden";
    options.path = path;
    options.keep = path != NULL;
    pxr_ring *ring = NULL;
    check(sample_create(SIDE, &options, &ring, &error));
    check(sample_fill(ring, 3, steps, &error));
    return ring;
}

/* Tickets 60 to 99 of 100, with one priority updated and two versions of weights. */
static pxr_ring *make_replay(uint32_t codec, const char *path)
{
    pxr_ring *ring = make_ring(PXR_REPLAY, codec, path, 100);
    size_t bytes = 4;
    check(pxr_ring_update_priorities(ring, (int64_t[]){70}, (float[]){9}, 1, &error));
    check(pxr_ring_publish(ring, (const void *[]){"old"}, &bytes, 1, NULL, &error));
    check(pxr_ring_publish(ring, (const void *[]){"new"}, &bytes, 1, NULL, &error));
    return ring;
}

/* Twelve steps of each stream, of which the first two are released. */
static pxr_ring *make_queue(const char *path)
{
    pxr_ring *ring = make_ring(PXR_QUEUE, PXR_CODEC_DELTA, path, 36);
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    pxr_batch batch = PXR_BATCH_INIT;
    pxr_loader *loader = NULL;
    options.read = PXR_READ_ROLLOUTS;
    options.batch_size = 3;
    options.length = 2;
    options.per_stream = 1;
    check(pxr_loader_open(ring, &options, &loader, &error));
    check(pxr_loader_next(loader, 0, &batch, &error));
    pxr_loader_close(loader);
    return ring;
}

static void save(pxr_ring *ring, const char *path)
{
    check(pxr_ring_save(ring, path, &error));
    pxr_ring_close(ring);
}

/* Closes it cleanly, and frees its name for the next. */
static void keep(pxr_ring *ring)
{
    pxr_ring_close(ring);
    unlink("/dev/shm/pixring.golden");
}

static void export(pxr_ring *ring, const char *path)
{
    pxr_exporter *exporter = NULL;
    const void *packet = NULL;
    size_t bytes = 0;
    check(pxr_exporter_open(ring, &exporter, &error));
    check(pxr_exporter_next(exporter, 1, 0, &packet, &bytes, &error));
    snprintf(error.message, sizeof error.message, "cannot write %s", path);
    check(!put_bytes(path, packet, bytes));
    pxr_exporter_close(exporter);
    pxr_ring_close(ring);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: golden_generate NEW_FOLDER\n", stderr);
        return 2;
    }
    if (mkdir(argv[1], 0777) != 0 || chdir(argv[1]) != 0) {
        fprintf(stderr, "cannot make %s: %s.%s\n", argv[1], strerror(errno),
                errno == EEXIST ? " Golden files are never overwritten." : "");
        return 1;
    }
    snprintf(error.message, sizeof error.message, "cannot mount a private /dev/shm");
    check(!sandbox_enter() || !sandbox_mount("/dev/shm", 1 << 20));
    save(make_replay(PXR_CODEC_DELTA, NULL), "delta.snapshot");
    save(make_replay(PXR_CODEC_RAW, NULL), "raw.snapshot");
    save(make_replay(PXR_CODEC_ZSTD, NULL), "zstd.snapshot");
    save(make_queue(NULL), "queue.snapshot");
    keep(make_replay(PXR_CODEC_ZSTD, "replay.ring"));
    keep(make_queue("queue.ring"));
    export(make_ring(PXR_QUEUE, PXR_CODEC_DELTA, NULL, 36), "queue.packet");
    return 0;
}
