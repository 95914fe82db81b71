/* Each field has its own codec, and each stored piece says how to read it. */
#include "collector/track.h"
#include "lib/codec/packed.h"
#include "lib/random.h"
#include "tests/core/testing.h"
#include "tests/fuzz/packed_check.h"

#define IMAGES 3
#define SIDE 33 /* so that frames need padding */
#define FRAME_BYTES ((size_t)SIDE * SIDE)
#define STEPS 100
#define BLOCK_BYTES 8192

static const uint32_t mixed[IMAGES] = {PXR_CODEC_RAW, PXR_CODEC_ZSTD, PXR_CODEC_DELTA};

/* With NULL, no field names a codec. */
static pxr_schema *schema_with(const uint32_t *codecs)
{
    pxr_schema *schema;
    assert_ok(pxr_schema_create(&schema, &error));
    for (uint32_t i = 0; i < IMAGES; i++) {
        pxr_field image = {.size = sizeof image,
                           .name = (const char *[]){"left", "right", "wrist"}[i],
                           .dtype = PXR_UINT8,
                           .rank = 2,
                           .shape = {SIDE, SIDE},
                           .has_codec = codecs != NULL,
                           .codec = codecs ? codecs[i] : 0};
        assert_ok(pxr_schema_add(schema, &image, &error));
    }
    return schema;
}

static int create(const uint32_t *codecs, uint32_t ring_codec, uint32_t mode, pxr_ring **ring)
{
    pxr_schema *schema = schema_with(codecs);
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    options.capacity = STEPS;
    options.codec = ring_codec;
    options.mode = mode;
    int status = pxr_ring_create(schema, &options, ring, &error);
    pxr_schema_free(schema);
    return status;
}

/* A dot that moves over stripes. */
static uint8_t *draw(uint8_t *frame, uint32_t image, uint32_t time)
{
    for (size_t i = 0; i < FRAME_BYTES; i++)
        frame[i] = (uint8_t)(i % 7 + image);
    frame[(size_t)time * 37 % FRAME_BYTES] = 255;
    return frame;
}

static void play(pxr_ring *ring)
{
    uint8_t frames[IMAGES][FRAME_BYTES];
    const void *values[IMAGES];
    pxr_step step = {.size = sizeof step, .values = values};
    pxr_writer *writer;
    assert_ok(pxr_writer_open(ring, &writer, &error));
    for (uint32_t time = 0; time <= STEPS; time++) {
        for (uint32_t i = 0; i < IMAGES; i++)
            values[i] = draw(frames[i], i, time);
        assert_ok(time ? pxr_writer_step(writer, &step, 60, NULL, &error)
                       : pxr_writer_reset(writer, values, 60, &error));
    }
    pxr_writer_close(writer);
}

static void assert_holds_the_play(pxr_ring *ring)
{
    static uint8_t read[IMAGES][STEPS][FRAME_BYTES];
    void *outputs[SCRIPT_MAX_OUTPUTS] = {0};
    int64_t index[STEPS];
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.read = PXR_READ_GATHER;
    pxr_loader *loader;
    assert_ok(pxr_loader_open(ring, &options, &loader, &error));
    for (int i = 0; i < IMAGES; i++)
        outputs[pxr_loader_find_output(loader, PXR_PART_OBS, i)] = read[i];
    for (int i = 0; i < STEPS; i++)
        index[i] = i;
    memset(read, 0, sizeof read);
    assert_ok(pxr_loader_gather(loader, index, STEPS, NULL, &error));
    assert_ok(pxr_loader_expand(loader, outputs, NULL, &error));
    pxr_loader_close(loader);
    for (uint32_t i = 0; i < IMAGES * STEPS; i++) {
        uint8_t frame[FRAME_BYTES];
        assert_memory_equal(read[i / STEPS][i % STEPS], draw(frame, i / STEPS, i % STEPS),
                            FRAME_BYTES);
    }
}

/* The size of the packet that holds the whole play. It is written into `target`, unless NULL. */
static size_t relay(const uint32_t *codecs, uint32_t ring_codec, pxr_ring *target)
{
    pxr_ring *queue;
    pxr_exporter *exporter;
    const void *packet;
    size_t bytes;
    assert_ok(create(codecs, ring_codec, PXR_QUEUE, &queue));
    play(queue);
    assert_ok(pxr_exporter_open(queue, &exporter, &error));
    assert_ok(pxr_exporter_next(exporter, STEPS, 60, &packet, &bytes, &error));
    if (target) {
        pxr_importer *importer;
        assert_ok(pxr_importer_open(target, &importer, &error));
        assert_ok(pxr_importer_write(importer, packet, bytes, 60, NULL, &error));
        pxr_importer_close(importer);
    }
    pxr_exporter_close(exporter);
    pxr_ring_close(queue);
    return bytes;
}

TEST(fields_with_different_codecs_read_back_whatever_the_rings_codec)
{
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++) {
        pxr_ring *ring;
        assert_ok(create(mixed, codec, PXR_REPLAY, &ring));
        for (uint32_t i = 0; i < IMAGES; i++) {
            pxr_field image = PXR_FIELD_INIT;
            assert_ok(pxr_schema_field(pxr_ring_schema(ring), i, &image, &error));
            assert_int_equal(image.codec, mixed[i]);
        }
        play(ring);
        assert_holds_the_play(ring);
        pxr_ring_close(ring);
    }
}

TEST(a_field_costs_what_its_own_codec_makes_of_it)
{
    static const uint32_t no_zstd[IMAGES] = {PXR_CODEC_RAW, PXR_CODEC_DELTA, PXR_CODEC_DELTA};
    size_t one_raw = relay(no_zstd, PXR_CODEC_DELTA, NULL);
    assert_in_range(one_raw, STEPS * FRAME_BYTES, relay(NULL, PXR_CODEC_RAW, NULL) / 2);
    assert_in_range(relay(mixed, PXR_CODEC_RAW, NULL), STEPS * FRAME_BYTES, one_raw - 1);
}

TEST(packets_carry_frames_between_rings_with_different_codecs)
{
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++) {
        pxr_ring *ring;
        assert_ok(create(NULL, codec, PXR_REPLAY, &ring));
        relay(mixed, PXR_CODEC_DELTA, ring);
        assert_holds_the_play(ring);
        pxr_ring_close(ring);
    }
}

TEST(a_field_with_an_unknown_codec_is_refused_by_name)
{
    pxr_ring *ring;
    const uint32_t codecs[IMAGES] = {PXR_CODEC_RAW, 99, PXR_CODEC_RAW};
    assert_status(create(codecs, PXR_CODEC_DELTA, PXR_REPLAY, &ring), -EINVAL);
    assert_says("codec 99 of field \"right\" is unknown");
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++)
        assert_says(pxr_codec_name(codec));
}

/* One field's frames, in a block that is no ring's. */
typedef struct bench {
    pxr_schema *schema;
    const field *of;
    track_tools tools;
    unpacker reader;
    uint8_t block[BLOCK_BYTES + PIECE_SLACK];
    stream out;
    block_view view;
} bench;

static void bench_init(bench *self, uint32_t codec)
{
    static const row_layout only_frames = {.bytes = sizeof(row_frames)};
    *self = (bench){.schema = schema_with((uint32_t[]){codec, codec, codec}),
                    .out = {.memory = self->block, .block_bytes = BLOCK_BYTES, .most_rows = 1},
                    .view = {.memory = self->block, .bytes = BLOCK_BYTES, .layout = &only_frames}};
    self->of = self->schema->fields.items;
    assert_true(track_tools_init(&self->tools, self->schema, 1));
    assert_true(unpacker_init(&self->reader, self->schema));
}

static void bench_free(bench *self)
{
    unpacker_free(&self->reader);
    track_tools_free(&self->tools);
    pxr_schema_free(self->schema);
}

/* Store a frame as a new stream's first, after offering it `key`. */
static frame_ref store_first(bench *self, extent key, uint32_t time)
{
    uint8_t frame[FRAME_BYTES];
    track fresh;
    row_frames stored;
    assert_true(track_init(&fresh, self->of));
    row_frames last = {.newest.key = key};
    memcpy(self->block + BLOCK_BYTES - sizeof last, &last, sizeof last);
    track_inherit(&fresh, &self->reader, &self->view, 0, 1);
    bool inherited = fresh.key_at.length;
    track_receive(&fresh, &self->tools, draw(frame, 0, time), NULL);
    assert_true(track_store(&fresh, &self->tools, &self->out, true, &stored));
    assert_true(inherited == (stored.newest.key.offset == key.offset && key.length));
    track_free(&fresh);
    return stored.newest;
}

/* By the learner's way, which must agree with the importer's. False if a piece is invalid. */
static bool opens(bench *self, frame_ref frame)
{
    static uint8_t plain[2 * BLOCK_BYTES];
    uint64_t end = BLOCK_BYTES;
    piece pieces[2] = {{.of = self->of, .stored = frame.key.offset, .length = frame.key.length},
                       {.of = self->of,
                        .stored = frame.delta.offset,
                        .length = frame.delta.length,
                        .is_delta = true}};
    memcpy(plain, self->block, BLOCK_BYTES);
    for (int i = 0; i < 2; i++) {
        piece_place(&pieces[i], self->block, true, &end);
        piece_open(&pieces[i], &pieces[0], &self->reader.codecs,
                   (piece_memory){self->block, plain});
    }
    return pieces[0].valid && pieces[1].valid;
}

static const uint8_t *unpacked(bench *self, frame_ref frame)
{
    opened_piece key = unpack_key(&self->reader, &self->view, self->of, frame.key);
    if (!key.frame || !frame.delta.length)
        return key.frame;
    return piece_read(&self->reader.codecs, self->of, self->block + frame.delta.offset,
                      frame.delta.length, &key, self->reader.delta_room)
        .frame;
}

TEST(a_new_stream_refers_to_the_key_that_it_inherits)
{
    for (uint32_t codec = 0; pxr_codec_name(codec); codec++) {
        bench it;
        uint8_t frame[FRAME_BYTES];
        bench_init(&it, codec);
        frame_ref first = store_first(&it, (extent){0}, 0);
        frame_ref second = store_first(&it, first.key, 1);
        assert_int_equal(second.delta.length == 0, codec == PXR_CODEC_RAW);
        assert_memory_equal(unpacked(&it, second), draw(frame, 0, 1), FRAME_BYTES);

        frame_ref third = store_first(&it, (extent){BLOCK_BYTES - 8, first.key.length}, 2);
        assert_int_equal(third.delta.length, 0);
        assert_memory_equal(unpacked(&it, third), draw(frame, 0, 2), FRAME_BYTES);
        bench_free(&it);
    }
}

TEST(a_piece_with_any_tag_but_its_own_is_invalid)
{
    static const uint32_t codecs[] = {PXR_CODEC_DELTA, PXR_CODEC_ZSTD, PXR_CODEC_PACKED};
    for (size_t which = 0; which < sizeof codecs / sizeof *codecs; which++) {
        bench it;
        bench_init(&it, codecs[which]);
        frame_ref sound = store_first(&it, store_first(&it, (extent){0}, 0).key, 1);
        for (uint32_t flipped = 0; flipped <= length_tag(UINT32_MAX); flipped++) {
            frame_ref frames[2] = {sound, sound};
            frames[0].key.length ^= flipped << TAG_SHIFT;
            frames[1].delta.length ^= flipped << TAG_SHIFT;
            for (int i = 0; i < 2; i++) {
                assert_int_equal(opens(&it, frames[i]), !flipped);
                assert_int_equal(unpacked(&it, frames[i]) != NULL, !flipped);
            }
        }
        bench_free(&it);
    }
}

TEST(packed_frames_are_alike_on_every_cpu_and_harmless_when_damaged)
{
    for (uint64_t seed = 0; seed < 400; seed++) {
        uint8_t input[PACKED_CHECK_PREFIX + 1000];
        uint64_t range = 1U << seed % 9;
        uint64_t one_in = 1U << seed / 9 % 8;
        for (size_t i = 0; i < sizeof input; i++) {
            uint64_t bits = random_at(seed, i);
            input[i] = (uint8_t)(i < PACKED_CHECK_PREFIX ? bits
                                 : (bits >> 8) % one_in  ? 0
                                                         : bits % range - range / 2);
        }
        const char *problem = packed_check(input, sizeof input, false);
        if (problem)
            fail_msg("seed %d: not so that %s", (int)seed, problem);
    }
}

TEST(the_run_in_the_specification_decodes_as_it_says)
{
    const uint8_t stored[8 + PIECE_SLACK] = {0x02, 0x01, 0x14, 0x02, 0x02, 0x00, 0x02, 0x00};
    const uint8_t wanted[RUN_UNIT] = {0, 0, 3, 0, 1};
    byte_reader from = {stored, stored + 8};
    run_reader reader;
    uint8_t *tables = allocate_work(run_tables_bytes(RUN_UNIT));
    uint8_t *run = allocate_work(2 * run_read_room(RUN_UNIT));
    assert_true(run_open(simd_choose(), &from, RUN_UNIT, tables, &reader));
    run_read(simd_choose(), &reader, run, RUN_UNIT, run + run_read_room(RUN_UNIT));
    assert_ptr_equal(from.at, from.end);
    assert_memory_equal(run, wanted, sizeof wanted);
    free(tables);
    free(run);
}

TEST(every_value_is_rounded_to_the_nearest_step_on_every_cpu)
{
    static const uint32_t bounds[] = {1,   2,   3,   4,    6,     20,    85,   86,
                                      127, 128, 255, 1000, 32767, 32768, 65535};
    static uint16_t values[1 << 16];
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds * 2 * SIMD_LEVELS; i++) {
        const simd_ops *level = simd_levels[i / 2 % SIMD_LEVELS].find();
        if (!level)
            continue;
        size_t size = i % 2 + 1;
        uint32_t largest = size == 1 ? UINT8_MAX : UINT16_MAX;
        uint32_t bound = bounds[i / 2 / SIMD_LEVELS];
        for (uint32_t value = 0; value <= largest; value++)
            memcpy((uint8_t *)values + value * size, &value, size);
        level->coarsen((uint8_t *)values, (largest + 1) * size, size, bound);
        for (uint32_t value = 0; value <= largest; value++) {
            uint32_t wanted = (value + bound) / (2 * bound + 1) * (2 * bound + 1);
            if ((size == 1 ? ((uint8_t *)values)[value] : values[value]) !=
                min_u64(wanted, largest))
                fail_msg("%u is misplaced with max_error=%u", value, bound);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_with_different_codecs_read_back_whatever_the_rings_codec),
        cmocka_unit_test(a_field_costs_what_its_own_codec_makes_of_it),
        cmocka_unit_test(packets_carry_frames_between_rings_with_different_codecs),
        cmocka_unit_test(a_field_with_an_unknown_codec_is_refused_by_name),
        cmocka_unit_test(a_new_stream_refers_to_the_key_that_it_inherits),
        cmocka_unit_test(a_piece_with_any_tag_but_its_own_is_invalid),
        cmocka_unit_test(packed_frames_are_alike_on_every_cpu_and_harmless_when_damaged),
        cmocka_unit_test(the_run_in_the_specification_decodes_as_it_says),
        cmocka_unit_test(every_value_is_rounded_to_the_nearest_step_on_every_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
