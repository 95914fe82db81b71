/* Each limit in pixring.h can be reached, and one past it is refused at once. */
#include "tests/storage/fixture.h"

#define FIELD(...) (&(pxr_field){.size = sizeof(pxr_field), .dtype = PXR_UINT8, __VA_ARGS__})

static char *text_of(size_t length)
{
    static char text[PXR_MAX_METADATA + 2];
    memset(text, 'x', length);
    text[length] = '\0';
    return text;
}

static int add_alone(const pxr_field *field)
{
    pxr_schema *schema;
    expect_ok(pxr_schema_create(&schema, &error));
    int status = pxr_schema_add(schema, field, &error);
    assert_int_equal(pxr_schema_count(schema), status == 0);
    pxr_schema_free(schema);
    return status;
}

static void fields_are_limited_in_name_rank_stack_and_size(void)
{
    expect_ok(add_alone(FIELD(.name = text_of(PXR_MAX_FIELD_NAME))));
    expect_error(add_alone(FIELD(.name = text_of(PXR_MAX_FIELD_NAME + 1))), -EINVAL, "255 bytes");
    expect_ok(add_alone(FIELD(.name = "x", .rank = 8, .shape = {1, 1, 1, 1, 1, 1, 1, 1})));
    expect_error(add_alone(FIELD(.name = "x", .rank = 9)), -EINVAL, "limit of 8");
    expect_ok(add_alone(FIELD(.name = "x", .rank = 1, .shape = {128}, .frame_stack = 128)));
    expect_error(add_alone(FIELD(.name = "x", .rank = 1, .shape = {129}, .frame_stack = 129)),
                 -EINVAL, "limit of 128");
    expect_ok(add_alone(FIELD(.name = "x", .rank = 2, .shape = {8192, 8192})));
    expect_error(add_alone(FIELD(.name = "x", .rank = 2, .shape = {8192, 8193})), -EINVAL,
                 "limit of 64 MiB");
    expect_ok(add_alone(FIELD(.name = "x", .rank = 1, .shape = {PXR_MAX_STEP})));
    expect_error(add_alone(FIELD(.name = "x", .rank = 1, .shape = {PXR_MAX_STEP + 1})), -EINVAL,
                 "limit of 256 MiB");
    expect_error(add_alone(FIELD(.name = "x", .rank = 2, .shape = {1ULL << 32, 1ULL << 32})),
                 -EINVAL, "limit of 256 MiB");
}

static void the_largest_schema_and_name_survive_a_snapshot(void)
{
    pxr_schema *schema;
    pxr_ring *ring;
    expect_ok(pxr_schema_create(&schema, &error));
    for (int i = 0; i < PXR_MAX_FIELDS; i++) {
        char name[PXR_MAX_FIELD_NAME + 1];
        snprintf(name, sizeof name, "%0*d", PXR_MAX_FIELD_NAME, i);
        expect_ok(pxr_schema_add(schema, FIELD(.name = name), &error));
    }
    expect_error(pxr_schema_add(schema, FIELD(.name = "x"), &error), -EINVAL, "256 fields");
    expect_ok(pxr_schema_set_metadata(schema, text_of(PXR_MAX_METADATA), &error));
    expect_error(pxr_schema_set_metadata(schema, text_of(PXR_MAX_METADATA + 1), &error), -EINVAL,
                 "limit of 1.0 MiB");
    expect_error(pxr_ring_create(schema, OPTIONS(.capacity = 9, .name = text_of(PXR_MAX_NAME + 1)),
                                 &ring, &error),
                 -EINVAL, "200 bytes");
    expect_ok(pxr_ring_create(schema, OPTIONS(.capacity = 9, .name = text_of(PXR_MAX_NAME)), &ring,
                              &error));
    pxr_schema_free(schema);
    expect_ok(pxr_ring_save(ring, "snapshot", &error));
    pxr_ring_close(ring);
    ring = load_ring("snapshot");
    assert_int_equal(pxr_schema_count(pxr_ring_schema(ring)), PXR_MAX_FIELDS);
    assert_int_equal(strlen(pxr_schema_metadata(pxr_ring_schema(ring))), PXR_MAX_METADATA);
    pxr_ring_close(ring);
}

static int try_ring(const pxr_ring_options *options)
{
    pxr_ring *ring = NULL;
    int status = sample_create(SIDE, options, &ring, &error);
    pxr_ring_close(ring);
    assert_int_equal(entries_in("/dev/shm"), 0);
    return status;
}

static void rings_are_limited_in_size(void)
{
    expect_ok(try_ring(OPTIONS(.capacity = PXR_MAX_CAPACITY, .memory = MIB)));
    expect_ok(try_ring(OPTIONS(.capacity = PXR_MAX_CAPACITY, .name = "grows")));
    expect_error(try_ring(OPTIONS(.capacity = PXR_MAX_CAPACITY + 1)), -EINVAL, "68719476736");
    expect_error(try_ring(OPTIONS(.memory = PXR_MAX_MEMORY)), -ENOMEM, "32 TiB");
    expect_error(try_ring(OPTIONS(.memory = PXR_MAX_MEMORY + 1)), -EINVAL, "limit of 32 TiB");
    expect_error(try_ring(OPTIONS(.memory = 0)), -EINVAL, "needs a size");
}

static void the_memory_that_a_refusal_names_is_enough(void)
{
    char size[16] = "";
    pxr_ring_options *options = OPTIONS(.memory = 1);
    expect_error(try_ring(options), -EINVAL, "too little memory", "One writer needs memory=");
    assert_int_equal(sscanf(strstr(error.message, "memory="), "memory=%15[^,]", size), 1);
    expect_ok(pxr_parse_size(size, &options->memory, &error));
    pxr_ring *ring = make_ring(options, 0);
    expect_ok(sample_fill(ring, 1, 100, &error));
    pxr_ring_close(ring);
}

static void writers_are_limited(void)
{
    pxr_ring_options *options = OPTIONS(.path = "ring", .memory = 448 * MIB);
    pxr_vector_writer *all;
    pxr_writer *one_more;
    options->streams = PXR_MAX_STREAMS + 1;
    expect_error(try_ring(options), -EINVAL, "1 to 65536");
    options->streams = PXR_MAX_STREAMS;
    pxr_ring *ring = make_ring(options, 0);
    expect_ok(pxr_vector_writer_open(ring, PXR_MAX_STREAMS, PXR_AUTORESET_DISABLED, &all, &error));
    expect_error(pxr_writer_open(ring, &one_more, &error), -ENOBUFS, "limited to 65536");
    pxr_vector_writer_close(all);
    pxr_ring_close(ring);
}

static int try_loader(pxr_ring *ring, uint32_t batch_size, uint32_t threads, int32_t prefetch)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    pxr_loader *loader = NULL;
    options.batch_size = batch_size;
    options.threads = threads;
    options.prefetch = prefetch;
    int status = pxr_loader_open(ring, &options, &loader, &error);
    pxr_loader_close(loader);
    return status;
}

static void loaders_are_limited(void)
{
    pxr_ring *ring = make_ring(OPTIONS(.memory = MIB), 5);
    expect_ok(try_loader(ring, 1, PXR_MAX_THREADS, PXR_MAX_PREFETCH));
    expect_error(try_loader(ring, 1, PXR_MAX_THREADS + 1, 0), -EINVAL, "threads", "64");
    expect_error(try_loader(ring, 1, 1, PXR_MAX_PREFETCH + 1), -EINVAL, "prefetch", "64");
    expect_error(try_loader(ring, PXR_MAX_BATCH + 1, 1, 0), -EINVAL, "16777216");
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(fields_are_limited_in_name_rank_stack_and_size),
        TEST(the_largest_schema_and_name_survive_a_snapshot),
        TEST(rings_are_limited_in_size),
        TEST(the_memory_that_a_refusal_names_is_enough),
        TEST(writers_are_limited),
        TEST(loaders_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
