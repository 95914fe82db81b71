/* Writes each fuzzer's first inputs into ./<target>/: real rings, snapshots, packets and deltas. */
#include "lib/codec/delta.h"
#include "lib/random.h"
#include "shm/format/packet.h"
#include "shm/format/snapshot.h"
#include "shm/region/division.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/lossy_check.h"
#include "tests/storage/sample.h"
#include "tests/storage/sandbox.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pxr_error error;
static _Alignas(64) uint8_t buffer[1 << 17];

static const char *next_seed(const char *target)
{
    static char path[64];
    static int number;
    mkdir(target, 0700);
    snprintf(path, sizeof path, "%s/seed-%d", target, number++);
    return path;
}

static void put_seed(const char *target, const void *data, size_t bytes)
{
    require(put_bytes(next_seed(target), data, bytes), "a seed can be written", NULL);
}

static size_t read_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t bytes = read(fd, buffer, sizeof buffer);
    require(bytes > 0 && (size_t)bytes < sizeof buffer, "a seed is small", NULL);
    close(fd);
    return (size_t)bytes;
}

static void copy_region(void)
{
    put_seed("region", buffer, read_file("/dev/shm/pixring.seed"));
}

static void export_packets(pxr_ring *ring, sample_writer *writer)
{
    pxr_exporter *exporter;
    size_t used = 0;
    require(!pxr_exporter_open(ring, &exporter, &error), "an exporter opens", &error);
    for (int round = 0; round < 3; round++) {
        const void *packet = "";
        size_t bytes = 0;
        require(!pxr_exporter_next(exporter, 1, 0, &packet, &bytes, &error) &&
                    !sample_step(writer, &error),
                "steps are exported", &error);
        buffer[used++] = (uint8_t)bytes;
        buffer[used++] = (uint8_t)(bytes >> 8);
        memcpy(buffer + used, packet, bytes);
        used += bytes;
    }
    put_seed("packet", buffer, used);
    pxr_exporter_close(exporter);
}

/* One writer is still open, and waits for an action, so that the seats are in use too. */
static void seed_ring(uint32_t mode, uint32_t codec)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.name = "seed";
    options.mode = mode;
    options.codec = codec;
    options.streams = 2;
    options.capacity = 32;
    options.memory = 24 << 10;
    pxr_ring *ring = NULL;
    sample_writer writer = {0};
    size_t weight_bytes = 8;
    require(!sample_create(SEED_SIDE, &options, &ring, &error) &&
                !sample_fill(ring, 2, mode == PXR_QUEUE ? 10 : 90, &error) &&
                !sample_open(&writer, ring, &error) && !sample_step(&writer, &error) &&
                !pxr_ring_save(ring, next_seed("snapshot"), &error),
            "a ring is filled and saved", &error);
    pxr_writer_act(writer.writer, (void *[SAMPLE_FIELDS]){0}, 0, NULL);
    if (codec == PXR_CODEC_RAW)
        pxr_ring_publish(ring, (const void *[]){"weights"}, &weight_bytes, 1, NULL, NULL);
    copy_region();
    if (mode == PXR_QUEUE)
        export_packets(ring, &writer);
    sample_close(&writer);
    pxr_ring_close(ring);
}

static pxr_schema *mixed_schema(void)
{
    const pxr_field fields[] = {
        {.name = "colour", .rank = 3, .shape = {3, 6, 6}, .codec = PXR_CODEC_ZSTD},
        {.name = "depth", .rank = 3, .shape = {1, 6, 6}, .codec = PXR_CODEC_RAW},
        {.name = "mask", .rank = 3, .shape = {1, 6, 6}, .codec = PXR_CODEC_DELTA},
        {.name = "wrist", .rank = 3, .shape = {3, 6, 6}, .codec = PXR_CODEC_AUTO, .quality = 30},
        {.name = "latent", .role = PXR_EXTRA, .rank = 1, .shape = {12}, .is_mutable = 1},
        {.name = "said", .role = PXR_ACTION, .dtype = PXR_TEXT, .rank = 1, .shape = {24}}};
    pxr_schema *schema;
    require(!pxr_schema_create(&schema, &error), "a schema is made", &error);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        pxr_field each = fields[i];
        each.size = sizeof each;
        each.dtype = each.dtype ? each.dtype : PXR_UINT8;
        each.has_codec = each.role == PXR_OBSERVATION;
        each.image = each.has_codec ? PXR_IMAGE_YES : PXR_IMAGE_NO;
        require(!pxr_schema_add(schema, &each, &error), "a field is added", &error);
    }
    return schema;
}

/* A codec for each field, a column, short streams that share blocks, and a log that has lapped. */
static void seed_features(uint32_t mode, uint64_t memory)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.name = "seed";
    options.streams = 2;
    options.mode = mode;
    options.capacity = 24;
    options.memory = memory;
    pxr_schema *schema = mixed_schema();
    pxr_ring *ring = NULL;
    require(!pxr_ring_create(schema, &options, &ring, &error), "a ring is made", &error);
    pxr_schema_free(schema);
    for (int streams = 0; streams < 8; streams++) {
        write_steps(ring);
        update_steps(ring);
    }
    require(pxr_ring_length(ring) == options.capacity &&
                !pxr_ring_save(ring, next_seed("snapshot"), &error),
            "a ring is filled and saved", &error);
    /* One that commits as it fills is a large sparse file. */
    if (memory)
        copy_region();
    pxr_ring_close(ring);
}

/* Noisy frames, whose blocks have taken the room of some cells. */
static void seed_division(void)
{
    const pxr_field fields[] = {{.size = sizeof *fields,
                                 .name = "noise",
                                 .rank = 3,
                                 .shape = {16, 16, 1},
                                 .dtype = PXR_UINT8},
                                {.size = sizeof *fields,
                                 .name = "latent",
                                 .role = PXR_EXTRA,
                                 .rank = 1,
                                 .shape = {96},
                                 .dtype = PXR_UINT8,
                                 .is_mutable = 1}};
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.name = "seed";
    options.streams = 2;
    options.memory = 48 << 10;
    pxr_schema *schema = NULL;
    pxr_ring *ring = NULL;
    pxr_writer *writer = NULL;
    uint64_t noise[32] = {0};
    const void *values[] = {noise, noise};
    pxr_step step = {.size = sizeof step, .values = values};
    require(!pxr_schema_create(&schema, &error) && !pxr_schema_add(schema, &fields[0], &error) &&
                !pxr_schema_add(schema, &fields[1], &error) &&
                !pxr_ring_create(schema, &options, &ring, &error) &&
                !pxr_writer_open(ring, &writer, &error) &&
                !pxr_writer_reset(writer, values, 0, &error),
            "a ring is made", &error);
    for (uint64_t steps = 0; steps < 200; steps++) {
        for (size_t i = 0; i < sizeof noise / sizeof *noise; i++)
            noise[i] = random_at(steps, i);
        require(!pxr_writer_step(writer, &step, 0, NULL, &error), "a step is written", &error);
    }
    pxr_writer_close(writer);
    require(ring_cells(ring) < ring->config.slots, "the blocks take some cells", NULL);
    require(!pxr_ring_save(ring, next_seed("snapshot"), &error), "a ring is saved", &error);
    copy_region();
    pxr_ring_close(ring);
    pxr_schema_free(schema);
}

/* Files of format 1 have real checksums, and this build expects 0 for each. */
static void clear_checksum(size_t offset)
{
    memset(buffer + offset, 0, sizeof(uint64_t));
}

static void seed_golden_snapshot(const char *path, const region_layout *layout)
{
    size_t bytes = read_file(path);
    size_t trailer = bytes - sizeof(snapshot_trailer);
    region_config config;
    snapshot_record record;
    memcpy(&config, buffer + sizeof(snapshot_header), sizeof config);
    clear_checksum(sizeof(snapshot_header) + offsetof(region_config, checksum));
    for (size_t at = SNAPSHOT_SCHEMA_OFFSET + config.schema_bytes; at < trailer;
         at += record_bytes(&record, layout)) {
        memcpy(&record, buffer + at, sizeof record);
        clear_checksum(at);
    }
    clear_checksum(trailer + offsetof(snapshot_trailer, last_checksum));
    clear_checksum(trailer + offsetof(snapshot_trailer, checksum));
    put_seed("snapshot", buffer, bytes);
    pxr_ring *ring = NULL;
    require(put_bytes(INPUT_FILE, buffer, bytes) && !pxr_ring_load(INPUT_FILE, NULL, &ring, &error),
            "a golden snapshot loads", &error);
    pxr_ring_close(ring);
}

static void seed_golden_region(const char *path)
{
    size_t bytes = read_file(path);
    clear_checksum(offsetof(region_config, checksum));
    put_seed("region", buffer, bytes);
    pxr_ring *ring = NULL;
    require(put_bytes("/dev/shm/pixring.old", buffer, bytes) &&
                !pxr_ring_open("old", &ring, &error),
            "a golden ring opens", &error);
    pxr_ring_close(ring);
    pxr_ring_remove("old", 0, NULL);
}

static void seed_golden_packet(const char *path)
{
    size_t bytes = read_file(path);
    clear_checksum(offsetof(packet_header, checksum));
    clear_checksum(offsetof(packet_header, fields));
    memmove(buffer + 2, buffer, bytes);
    buffer[0] = (uint8_t)bytes;
    buffer[1] = (uint8_t)(bytes >> 8);
    put_seed("packet", buffer, 2 + bytes);
}

static void seed_format_1(void)
{
    pxr_schema *schema = sample_schema(SEED_SIDE);
    region_layout layout = {.row = row_layout_of(schema)};
    pxr_schema_free(schema);
    seed_golden_snapshot(GOLDEN "delta.snapshot", &layout);
    seed_golden_snapshot(GOLDEN "raw.snapshot", &layout);
    seed_golden_snapshot(GOLDEN "zstd.snapshot", &layout);
    seed_golden_snapshot(GOLDEN "queue.snapshot", &layout);
    seed_golden_region(GOLDEN "replay.ring");
    seed_golden_region(GOLDEN "queue.ring");
    seed_golden_packet(GOLDEN "queue.packet");
}

static void seed_delta(size_t bytes, size_t stride)
{
    static uint8_t key[8192];
    static uint8_t frame[8192];
    memset(frame, 0, sizeof frame);
    for (size_t i = 0; i < bytes; i += stride)
        frame[i] = (uint8_t)(i | 1);
    buffer[0] = (uint8_t)(bytes - 1);
    buffer[1] = (uint8_t)((bytes - 1) >> 8);
    put_seed("delta", buffer, 2 + delta_encode(&simd_portable, buffer + 2, frame, key, bytes));
}

static void seed_lossy(uint16_t kind)
{
    static uint8_t frames[2][4096];
    lossy_prefix prefix = {kind < 21 ? 7 + 2 * kind : 0, kind < 21 ? 11 : 1029, kind, 0};
    for (size_t i = 0; i < sizeof *frames; i++) {
        frames[0][i] = (uint8_t)(i * i / (300U << kind % 7) + i % 3 * 20);
        frames[1][i] = (uint8_t)(frames[0][i] + (i % 37 < 3 ? 90 : 0));
    }
    put_seed("lossy", buffer,
             lossy_check_input(prefix, frames[0], kind % 4 ? frames[1] : NULL,
                               (uint16_t)(30 << kind % 6), buffer));
}

int main(void)
{
    static const size_t frames[] = {1, 8, 31, 144, 512, 520, 1000, 7056};
    static const char *const lines[] = {
        "run\n-n\n4\n--memory\n2 GiB\n--capacity=1e6\n--codec\nzstd\n--seconds\n1.5m\n--\nsh\n-c",
        "run\n--env\nALE/Pong-v5\n--device\ncuda:1\n--feed\nuring\n--learner\ntrue\n--json",
        "bench\n--workers\n1, 2, 4\n--plot\nout.svg\n--memory\n1,000,000.5e-2kb",
        "peek\npong\n-o\nsheet.png\n--count\n1_6",
        "save\npong\npong.snapshot",
        "load\npong.snapshot\n--name\npong",
        "rm\n--force\n1\u202f000\u00a0MB\n--help"};
    isolate();
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++) {
        seed_ring(PXR_REPLAY, codec);
        seed_ring(PXR_QUEUE, codec);
    }
    seed_features(PXR_REPLAY, 64 << 10);
    seed_features(PXR_REPLAY, 0);
    seed_features(PXR_QUEUE, 64 << 10);
    seed_division();
    seed_format_1();
    for (size_t i = 0; i < sizeof frames / sizeof *frames; i++) {
        seed_delta(frames[i], 3);
        seed_delta(frames[i], 61);
    }
    for (uint16_t kind = 0; kind < 24; kind++)
        seed_lossy(kind);
    for (uint8_t kind = 0; kind < 32; kind++)
        put_seed("packed",
                 (uint8_t[256]){39, 7, kind, kind / 3 + kind % 5 * 16, 4, 20, 0, 1, kind, 1, 255},
                 kind % 5 ? 42 : 256);
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        put_seed("options", lines[i], strlen(lines[i]));
    return 0;
}
