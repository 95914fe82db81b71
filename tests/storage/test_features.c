/* What format 2 adds to format 1, and what happens when a later one adds more. */
#include "shm/format/snapshot.h"
#include "shm/log/cursor.h"
#include "shm/region/mapping.h"
#include "tests/storage/fixture.h"

#define SHORT_STREAM 20

static void write_short_streams(pxr_ring *ring, uint64_t steps)
{
    for (uint64_t done = 0; done < steps; done += SHORT_STREAM)
        expect_ok(sample_fill(ring, 1, SHORT_STREAM, &error));
}

static void a_closed_stream_costs_about_what_it_wrote(void)
{
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++) {
        pxr_ring *one = make_ring(OPTIONS(.capacity = 4000, .codec = codec), 0);
        pxr_ring *many = make_ring(OPTIONS(.capacity = 4000, .codec = codec), 0);
        expect_ok(sample_fill(one, 1, 8000, &error));
        write_short_streams(many, 8000);
        assert_in_range(stats_of(many).bytes_used, 1, 2 * stats_of(one).bytes_used);
        expect_ok(pxr_ring_save(many, "snapshot", &error));
        expect_steps_and_close(many, 4000);
        expect_steps_and_close(load_ring("snapshot"), 4000);
        pxr_ring_close(one);
    }
}

/* Every step is reached from its neighbours in its stream, and from nothing else. */
static void expect_walks(pxr_ring *ring, uint32_t stream_steps)
{
    window held = ring_window(ring);
    for (uint64_t ticket = held.low; ticket < held.head; ticket++) {
        uint64_t time = ticket % stream_steps;
        cursor at;
        assert_true(cursor_find(ring, ticket, &at));
        assert_int_equal(at.stream, ticket / stream_steps);
        assert_int_equal(row_position(at.header), time % SAMPLE_EPISODE);
        cursor next = at;
        bool goes_on = time + 1 < stream_steps;
        assert_int_equal(cursor_next(ring, &next).outcome, goes_on ? WALK_STEP : WALK_END);
        assert_int_equal(next.header.ticket, ticket + goes_on);
        walk_outcome back = time % SAMPLE_EPISODE == 0 ? WALK_END
                            : ticket == held.low       ? WALK_LOST
                                                       : WALK_STEP;
        assert_int_equal(cursor_previous(ring, &at), back);
        assert_int_equal(at.header.ticket, ticket - (back == WALK_STEP));
        assert_int_equal(at.stream, ticket / stream_steps);
    }
}

static void steps_know_their_position_and_neighbours_across_blocks_and_snapshots(void)
{
    for (uint32_t stream_steps = 1; stream_steps < 100; stream_steps = 2 * stream_steps + 1) {
        pxr_ring *ring = make_ring(OPTIONS(.memory = 128 * KIB), 0);
        for (uint32_t done = 0; done < 2000; done += stream_steps)
            expect_ok(sample_fill(ring, 1, stream_steps, &error));
        assert_in_range(pxr_ring_length(ring), 100, 1999);
        expect_walks(ring, stream_steps);
        expect_ok(pxr_ring_save(ring, "snapshot", &error));
        pxr_ring_close(ring);
        ring = load_ring("snapshot");
        expect_walks(ring, stream_steps);
        pxr_ring_close(ring);
    }
}

static void streams_in_lock_step_do_not_all_evict_at_once(void)
{
    static sample_writer writers[200];
    pxr_ring_options *options = OPTIONS(.memory = 8 * MIB);
    options->streams = COUNT_OF(writers);
    pxr_ring *ring = make_ring(options, 0);
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        expect_ok(sample_open(&writers[i], ring, &error));
    for (int round = 0; round < 600; round++) {
        for (size_t i = 0; i < COUNT_OF(writers); i++)
            expect_ok(sample_step(&writers[i], &error));
        least = round < 300 ? least : min_u64(least, pxr_ring_length(ring));
        most = round < 300 ? most : max_u64(most, pxr_ring_length(ring));
    }
    assert_in_range(most, least, least * 115 / 100);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        sample_close(&writers[i]);
    expect_steps_and_close(ring, pxr_ring_length(ring));
}

static void a_large_index_is_committed_as_it_fills(void)
{
    float priority = 2;
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .capacity = 60000000, .keep = 1), 20000);
    expect_ok(pxr_ring_update_priorities(ring, &(int64_t){19999}, &priority, 1, &error));
    expect_error(pxr_ring_get_priorities(ring, &(int64_t){50000000}, &priority, 1, &error), -ERANGE,
                 "not held");
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    pxr_ring_close(ring);
    pxr_ring *rings[] = {open_file("ring"), load_ring("snapshot")};
    for (size_t i = 0; i < COUNT_OF(rings); i++) {
        assert_in_range(stats_of(rings[i]).bytes_reserved, 1, 32 * MIB);
        expect_steps_and_close(rings[i], 20000);
    }
}

static void seats_that_nobody_has_taken_commit_none_of_the_index(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .capacity = 60000000), 100);
    assert_in_range(ring->config.writer_seats, 4300, UINT32_MAX);
    assert_in_range(atomic_load(&ring->state->tickets_backed), 100, 4300);
    pxr_ring_close(ring);
}

static void a_ring_that_runs_short_of_room_commits_its_index_first(void)
{
    small_disk("disk", 128 * MIB);
    pxr_ring *ring =
        make_ring(OPTIONS(.path = "disk/ring", .capacity = 1100000, .codec = PXR_CODEC_ZSTD), 10);
    assert_in_range(stats_of(ring).bytes_reserved, 1, 12 * MIB);
    pxr_ring *neighbour = make_ring(OPTIONS(.path = "disk/neighbour", .memory = 80 * MIB), 0);
    expect_ok(sample_fill(ring, 4, 10, &error));
    assert_in_range(stats_of(ring).bytes_reserved, 16 * MIB, 32 * MIB);
    fill_disk("disk/filler");
    expect_ok(sample_fill(ring, 1, 20000, &error));
    expect_steps_and_close(ring, pxr_ring_length(ring));
    pxr_ring_close(neighbour);
}

static void a_snapshot_grows_to_its_capacity_on_a_larger_machine(void)
{
    small_disk("disk", 4 * MIB);
    pxr_ring *ring =
        make_ring(OPTIONS(.path = "disk/ring", .capacity = 20000, .codec = PXR_CODEC_RAW), 20000);
    assert_in_range(pxr_ring_length(ring), 1, 19999);
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    pxr_ring_close(ring);
    ring = load_ring("snapshot");
    expect_ok(sample_fill(ring, 1, 20000, &error));
    assert_false(stats_of(ring).memory_limited);
    expect_steps_and_close(ring, 20000);
}

typedef struct later_change {
    bool in_schema;
    size_t offset;
    const char *report;
} later_change;

static void make_newer(const char *path, size_t config_at, size_t schema_at, later_change change)
{
    contents file = read_file(path);
    region_config config;
    file.data[(change.in_schema ? schema_at : config_at) + change.offset] = 0x80;
    memcpy(&config, file.data + config_at, sizeof config);
    config.checksum = header_checksum(&config, file.data + schema_at);
    memcpy(file.data + config_at, &config, sizeof config);
    assert_true(put_bytes("newer", file.data, file.bytes));
    free(file.data);
}

static void expect_untouched(contents before)
{
    contents after = read_file("newer");
    assert_int_equal(after.bytes, before.bytes);
    assert_memory_equal(after.data, before.data, before.bytes);
    free(after.data);
    free(before.data);
}

static void an_unknown_feature_codec_or_option_is_newer_and_left_alone(void)
{
    const size_t options = SAMPLE_FIELDS * sizeof(stored_field);
    const later_change changes[] = {
        {false, offsetof(region_config, features) + 7, "feature 63"},
        {false, offsetof(region_config, codec), "codec 128"},
        {true, options + offsetof(field_options, codec), "codec 128"},
        {true, options + 2 * sizeof(field_options) - 1, "an option of field 1"}};
    pxr_ring *ring = make_ring(OPTIONS(.path = "ring", .memory = MIB), 20);
    pxr_ring *other;
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        make_newer("ring", 0, SCHEMA_OFFSET, changes[i]);
        contents before = read_file("newer");
        expect_error(pxr_ring_open_path("newer", &other, &error), -EBADMSG, changes[i].report,
                     "newer than");
        expect_error(sample_create(SIDE, OPTIONS(.path = "newer", .memory = MIB), &other, &error),
                     -EEXIST, "taken");
        expect_untouched(before);
        make_newer("snapshot", sizeof(snapshot_header), SNAPSHOT_SCHEMA_OFFSET, changes[i]);
        expect_error(pxr_ring_load("newer", NULL, &other, &error), -EBADMSG, changes[i].report,
                     "newer than");
    }
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_closed_stream_costs_about_what_it_wrote),
        TEST(steps_know_their_position_and_neighbours_across_blocks_and_snapshots),
        TEST(streams_in_lock_step_do_not_all_evict_at_once),
        TEST(a_large_index_is_committed_as_it_fills),
        TEST(seats_that_nobody_has_taken_commit_none_of_the_index),
        TEST(a_ring_that_runs_short_of_room_commits_its_index_first),
        TEST(a_snapshot_grows_to_its_capacity_on_a_larger_machine),
        TEST(an_unknown_feature_codec_or_option_is_newer_and_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
