/* Cut, damaged, foreign and newer snapshots and regions. */
#include "shm/format/snapshot.h"
#include "shm/log/blocks.h"
#undef fail
#include "tests/storage/fixture.h"

#define GOOD "/dev/shm/good"
#define BAD "/dev/shm/bad"

static contents small_snapshot(uint32_t mode, uint32_t codec)
{
    pxr_ring *ring = make_ring(OPTIONS(.mode = mode, .codec = codec, .memory = 48 * KIB), 6);
    expect_ok(pxr_ring_save(ring, GOOD, &error));
    pxr_ring_close(ring);
    return read_file(GOOD);
}

static int load_bytes(const void *data, size_t bytes)
{
    pxr_ring *ring = NULL;
    assert_true(put_bytes(BAD, data, bytes));
    int status = pxr_ring_load(BAD, NULL, &ring, &error);
    pxr_ring_close(ring);
    return status;
}

static void every_cut_of_a_snapshot_is_refused(void)
{
    contents file = small_snapshot(PXR_QUEUE, PXR_CODEC_ZSTD);
    for (size_t bytes = 0; bytes < file.bytes; bytes++)
        expect_error(load_bytes(file.data, bytes), -EBADMSG,
                     bytes <= MAGIC_BYTES ? "not a pixring snapshot" : "cut short");
    file.data[file.bytes] = 0;
    expect_error(load_bytes(file.data, file.bytes + 1), -EBADMSG, "after its end");
    expect_ok(load_bytes(file.data, file.bytes));
    assert_int_equal(entries_in("/dev/shm"), 2);
    free(file.data);
}

static void every_flipped_byte_of_a_snapshot_is_refused(void)
{
    contents file = small_snapshot(PXR_REPLAY, PXR_CODEC_ZSTD);
    for (size_t at = 0; at < file.bytes; at++) {
        file.data[at] ^= 1 << at % 8;
        expect_error(load_bytes(file.data, file.bytes), -EBADMSG, BAD);
        file.data[at] ^= 1 << at % 8;
    }
    expect_ok(load_bytes(file.data, file.bytes));
    assert_int_equal(entries_in("/dev/shm"), 2);
    free(file.data);
}

static void blocks_in_another_order_are_refused(void)
{
    /* Each stream wrote two steps of the same size. */
    contents file = small_snapshot(PXR_REPLAY, PXR_CODEC_RAW);
    contents swapped = read_file(GOOD);
    region_config config;
    snapshot_trailer trailer;
    memcpy(&config, file.data + sizeof(snapshot_header), sizeof config);
    memcpy(&trailer, file.data + file.bytes - sizeof trailer, sizeof trailer);
    assert_int_equal(trailer.records, 3);
    size_t start = SNAPSHOT_SCHEMA_OFFSET + config.schema_bytes;
    size_t record = (file.bytes - sizeof trailer - start) / 3;
    memcpy(swapped.data + start, file.data + start + record, record);
    memcpy(swapped.data + start + record, file.data + start, record);
    expect_error(load_bytes(swapped.data, swapped.bytes), -EBADMSG, "fails its checksum");
    free(swapped.data);
    free(file.data);
}

static void foreign_files_say_so_and_are_left_alone(void)
{
    static const char text[4096] = "\x93NUMPY, or a pickle, or a note";
    const size_t lengths[] = {0, 5, 30, sizeof text};
    pxr_ring *ring;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        expect_error(load_bytes(text, lengths[i]), -EBADMSG, "not a pixring snapshot");
        expect_error(pxr_ring_open_path(BAD, &ring, &error), -EBADMSG, "not a pixring ring");
        expect_error(sample_create(SIDE, OPTIONS(.memory = MIB, .path = BAD), &ring, &error),
                     -EEXIST, "is taken");
        contents after = read_file(BAD);
        assert_int_equal(after.bytes, lengths[i]);
        assert_memory_equal(after.data, text, after.bytes);
        free(after.data);
    }
}

static void a_ring_and_a_snapshot_are_told_apart(void)
{
    pxr_ring *other;
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB, .path = "ring"), 5);
    expect_ok(pxr_ring_save(ring, GOOD, &error));
    expect_error(pxr_ring_load("ring", NULL, &other, &error), -EBADMSG, "not a pixring snapshot",
                 "Rings are opened with open");
    expect_error(pxr_ring_open_path(GOOD, &other, &error), -EBADMSG, "not a pixring ring",
                 "snapshots with load");
    pxr_ring_close(ring);
}

static contents small_region(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.name = "ring", .memory = 48 * KIB, .keep = 1), 20);
    pxr_ring_close(ring);
    return read_file(ENTRY("ring"));
}

/* The list must foretell what opening gives. */
static int open_bytes(const void *data, size_t bytes)
{
    pxr_ring *ring = NULL;
    pxr_ring_entry entry = {.size = sizeof entry};
    assert_true(put_bytes(ENTRY("ring"), data, bytes));
    expect_ok(pxr_ring_list(NULL, &entry, &error));
    int status = pxr_ring_open("ring", &ring, &error);
    assert_int_equal(entry.status, status);
    pxr_ring_close(ring);
    return status;
}

static void a_newer_format_says_so_and_is_never_reclaimed(void)
{
    contents snapshot = small_snapshot(PXR_REPLAY, PXR_CODEC_DELTA);
    contents region = small_region();
    snapshot.data[MAGIC_BYTES] = region.data[MAGIC_BYTES] = 3;
    expect_error(load_bytes(snapshot.data, snapshot.bytes), -EBADMSG, "format version 3, newer",
                 "Upgrade pixring");
    expect_error(open_bytes(region.data, region.bytes), -EBADMSG, "format version 3, newer",
                 "Upgrade pixring");
    assert_int_equal(pxr_reclaim(), 0);
    free(snapshot.data);
    free(region.data);
}

static void a_cut_region_is_refused_and_can_be_removed(void)
{
    contents file = small_region();
    expect_ok(open_bytes(file.data, file.bytes));
    for (size_t cut = 1; cut + 16 < file.bytes; cut += 127)
        expect_error(open_bytes(file.data, file.bytes - cut), -EBADMSG, "cut short");
    expect_ok(pxr_ring_remove("ring", 0, &error));
    assert_int_equal(entries_in("/dev/shm"), 0);
    free(file.data);
}

static void every_flipped_byte_of_a_regions_header_is_refused(void)
{
    contents file = small_region();
    region_config config;
    memcpy(&config, file.data, sizeof config);
    for (size_t at = 0; at < SCHEMA_OFFSET + config.schema_bytes;
         at = at + 1 == sizeof config ? SCHEMA_OFFSET : at + 1) {
        file.data[at] ^= 1 << at % 8;
        expect_error(open_bytes(file.data, file.bytes), -EBADMSG, "\"ring\"");
        file.data[at] ^= 1 << at % 8;
    }
    free(file.data);
}

static void a_sealed_but_impossible_geometry_is_refused(void)
{
    contents file = small_region();
    region_config good;
    memcpy(&good, file.data, sizeof good);
    region_config bad[] = {good, good, good, good, good, good};
    bad[0].slots = 0;
    bad[1].block_bytes = 64;
    bad[2].block_count = UINT32_MAX;
    bad[3].writer_seats = good.block_count;
    bad[4].mode = 9;
    bad[5].memory = 4096;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        bad[i].checksum = header_checksum(&bad[i], file.data + SCHEMA_OFFSET);
        memcpy(file.data, &bad[i], sizeof good);
        expect_error(open_bytes(file.data, file.bytes), -EBADMSG, "geometry is impossible");
    }
    free(file.data);
}

static void steps_whose_frames_point_outside_their_block_are_corrupt(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = 48 * KIB), 20);
    for (uint32_t number = 0; number < blocks_touched(ring); number++) {
        block_view view = block_contents(ring, number);
        for (uint32_t row = 0; row < block_committed(ring, &ring->blocks[number]).count; row++)
            memset((uint8_t *)view_row(&view, row) + ring->layout.row.offsets[SAMPLE_PIXELS], 0xf8,
                   sizeof(uint32_t));
    }
    expect_error(sample_check_all(ring, PXR_FEED_AUTO, NULL, &error), -EBADMSG, "damaged");
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_cut_of_a_snapshot_is_refused),
        TEST(every_flipped_byte_of_a_snapshot_is_refused),
        TEST(blocks_in_another_order_are_refused),
        TEST(foreign_files_say_so_and_are_left_alone),
        TEST(a_ring_and_a_snapshot_are_told_apart),
        TEST(a_newer_format_says_so_and_is_never_reclaimed),
        TEST(a_cut_region_is_refused_and_can_be_removed),
        TEST(every_flipped_byte_of_a_regions_header_is_refused),
        TEST(a_sealed_but_impossible_geometry_is_refused),
        TEST(steps_whose_frames_point_outside_their_block_are_corrupt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
