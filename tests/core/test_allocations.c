/* Once warm, neither a step nor a batch allocates, in this library or in those it calls. */
#include "tests/core/testing.h"

#include <stdatomic.h>

static atomic_size_t allocations;

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#if defined(SANITIZED) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));

static void count_allocation(const volatile void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
    allocations++;
}

static void ignore_free(const volatile void *memory)
{
    (void)memory;
}

__attribute__((constructor)) static void install_hooks(void)
{
    __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free);
}
#else
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

PXR_API void *malloc(size_t bytes)
{
    allocations++;
    return __libc_malloc(bytes);
}

PXR_API void *calloc(size_t count, size_t bytes)
{
    allocations++;
    return __libc_calloc(count, bytes);
}

PXR_API void *realloc(void *memory, size_t bytes)
{
    allocations++;
    return __libc_realloc(memory, bytes);
}

PXR_API void *aligned_alloc(size_t alignment, size_t bytes)
{
    allocations++;
    return __libc_memalign(alignment, bytes);
}
#endif

TEST(the_counter_sees_allocations_inside_the_library)
{
    pxr_schema *schema;
    size_t before = allocations;
    assert_ok(pxr_schema_create(&schema, &error));
    assert_int_equal(allocations, before + 1);
    pxr_schema_free(schema);
}

TEST(steps_allocate_nothing_from_the_first_on)
{
    for (uint32_t codec = PXR_CODEC_DELTA; pxr_codec_name(codec); codec++) {
        pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 1000, .codec = codec});
        player writer = player_open(ring);
        size_t before = allocations;
        player_run(&writer, 5000);
        assert_int_equal(allocations, before);
        pxr_writer_close(writer.writer);
        pxr_ring_close(ring);
    }
}

static void take_batches(pxr_ring *ring, player *writer, viewer *reader, int count)
{
    static const float priorities[SCRIPT_MAX_STEPS] = {2};
    const pxr_read_options *options = &reader->options;
    for (int i = 0; i < count; i++) {
        player_run(writer, options->read == PXR_READ_EPISODES ? 7 : 32);
        int64_t newest = writer->steps - 1;
        assert_ok(options->read == PXR_READ_GATHER ? viewer_gather(reader, &newest, 1, &error)
                                                   : viewer_next(reader, 60, &error));
        if (options->prioritized)
            assert_ok(pxr_ring_update_priorities(ring, reader->index, priorities,
                                                 viewer_items(reader), &error));
    }
}

static void check_read(uint32_t codec, pxr_read_options options)
{
    bool queue = options.read == PXR_READ_ROLLOUTS || options.read == PXR_READ_EPISODES;
    pxr_ring *ring =
        script_ring((pxr_ring_options){.capacity = 500, .codec = codec, .mode = queue});
    player writer = player_open(ring);
    viewer reader;
    pxr_loader_stats warm = {.size = sizeof warm};
    pxr_loader_stats later = {.size = sizeof later};
    assert_ok(viewer_open(&reader, ring, options, &error));
    take_batches(ring, &writer, &reader, 40);
    pxr_loader_get_stats(reader.loader, &warm);
    size_t before = allocations;
    take_batches(ring, &writer, &reader, 100);
    assert_int_equal(allocations, before);
    /* Staging is mapped rather than allocated, so it is watched through its size. */
    pxr_loader_get_stats(reader.loader, &later);
    assert_int_equal(later.host_bytes, warm.host_bytes);
    viewer_close(&reader);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

TEST(batches_allocate_nothing_after_warm_up)
{
    for (uint32_t read = PXR_READ_TRANSITIONS; read <= PXR_READ_GATHER; read++) {
        for (uint32_t variant = 0; variant < 6; variant++) {
            pxr_read_options options = read_options(read, 8, 4);
            options.feed = variant % 2 ? PXR_FEED_URING : PXR_FEED_MAP;
            options.prefetch = variant >= 3 && options.read != PXR_READ_GATHER ? 2 : 0;
            options.threads = 1 + variant / 4;
            options.prioritized = read <= PXR_READ_SEQUENCES && variant % 2;
            check_read(variant % 3, options);
        }
    }
}

TEST(offsets_future_steps_and_fresh_runs_allocate_nothing_after_warm_up)
{
    static const int32_t steps[] = {-9, 0, 9};
    const pxr_offsets *rule = &(pxr_offsets){sizeof *rule, PXR_PART_OBS, -1, 3, steps};
    pxr_read_options reads[] = {read_options(PXR_READ_TRANSITIONS, 8, 1),
                                read_options(PXR_READ_SEQUENCES, 8, 4)};
    reads[0].offsets = &rule;
    reads[0].offsets_count = 1;
    reads[0].edge = PXR_EDGE_ZERO;
    reads[0].future_mask = (const uint8_t[SCRIPT_FIELDS]){1};
    reads[1].layout = PXR_LAYOUT_ARRIVAL;
    reads[1].fresh_first = 1;
    pxr_ring *ring = script_ring((pxr_ring_options){.capacity = 500});
    player writer = player_open(ring);
    for (size_t read = 0; read < 2; read++) {
        pxr_loader *loader;
        size_t before = 0;
        assert_ok(pxr_loader_open(ring, &reads[read], &loader, &error));
        for (int batch = 0; batch < 140; batch++) {
            before = batch == 40 ? allocations : before;
            player_run(&writer, 20);
            assert_ok(pxr_loader_set_n_step(loader, &(uint32_t){1}, 1, &error));
            assert_ok(pxr_loader_next(loader, 60, NULL, &error));
        }
        assert_int_equal(allocations, before);
        pxr_loader_close(loader);
    }
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_counter_sees_allocations_inside_the_library),
        cmocka_unit_test(steps_allocate_nothing_from_the_first_on),
        cmocka_unit_test(batches_allocate_nothing_after_warm_up),
        cmocka_unit_test(offsets_future_steps_and_fresh_runs_allocate_nothing_after_warm_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
