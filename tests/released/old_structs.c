/*
 * Built with the released header, whose structs may be shorter than today's. Each one ends at an
 * inaccessible page, so a library that reads or writes past its `size` crashes this program.
 */
#include <pixring.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static pxr_error error;

static void expect(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s is false. %s\n", what, error.message);
        exit(EXIT_FAILURE);
    }
}
#define EXPECT(condition) expect(condition, #condition)

static void *before_a_guard(const void *value, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - bytes, value, bytes);
}
#define GUARDED(type, ...) ((type *)before_a_guard(&(type)__VA_ARGS__, sizeof(type)))
#define EMPTY(type) GUARDED(type, {.size = sizeof(type)})

static pxr_ring *make_ring(void)
{
    pxr_schema *schema = NULL;
    pxr_ring *ring = NULL;
    pxr_field *field = GUARDED(pxr_field, PXR_FIELD_INIT);
    pxr_ring_options *options = GUARDED(pxr_ring_options, PXR_RING_OPTIONS_INIT);
    field->name = "position";
    field->dtype = PXR_FLOAT32;
    field->rank = 1;
    field->shape[0] = 1;
    options->capacity = 100;
    EXPECT(!pxr_schema_create(&schema, &error) && !pxr_schema_add(schema, field, &error));
    EXPECT(!pxr_ring_create(schema, options, &ring, &error));
    EXPECT(!pxr_schema_field(pxr_ring_schema(ring), 0, field, &error) && field->bytes == 4);
    pxr_schema_free(schema);
    return ring;
}

static void write_two_steps(pxr_ring *ring)
{
    const void *start[] = {&(float){5}};
    const void *next[] = {&(float){7}};
    pxr_writer *writer = NULL;
    pxr_step *step = GUARDED(pxr_step, PXR_STEP_INIT);
    pxr_stream_stats *stream = EMPTY(pxr_stream_stats);
    step->values = next;
    EXPECT(!pxr_writer_open(ring, &writer, &error));
    EXPECT(!pxr_writer_add(writer, start, step, 0, NULL, &error));
    pxr_ring_next_stream(ring, -1, stream);
    EXPECT(stream->steps == 1 && stream->pid == getpid());
    pxr_writer_close(writer);

    int64_t index = 0;
    pxr_vector_writer *vector = NULL;
    pxr_vector_step *steps = GUARDED(pxr_vector_step, PXR_VECTOR_STEP_INIT);
    steps->values = next;
    steps->start_values = start;
    steps->rewards = &(float){0};
    steps->terminated = steps->truncated = &(uint8_t){0};
    EXPECT(!pxr_vector_writer_open(ring, 1, PXR_AUTORESET_DISABLED, &vector, &error));
    EXPECT(!pxr_vector_writer_step(vector, steps, 0, &index, &error) && index == 1);
    pxr_vector_writer_close(vector);
}

static void read_a_batch(pxr_ring *ring)
{
    float positions[2] = {0};
    pxr_loader *loader = NULL;
    pxr_read_options *options = GUARDED(pxr_read_options, PXR_READ_OPTIONS_INIT);
    pxr_batch *batch = GUARDED(pxr_batch, PXR_BATCH_INIT);
    pxr_output *output = EMPTY(pxr_output);
    pxr_loader_stats *stats = EMPTY(pxr_loader_stats);
    pxr_normalize *normalize = EMPTY(pxr_normalize);
    normalize->count = 1;
    normalize->mean = &(float){1};
    normalize->std = &(float){2};
    options->batch_size = 2;
    options->parts = PXR_PART_NEXT_OBS;
    options->normalize = (const pxr_normalize *[]){normalize};
    options->normalize_count = 1;
    EXPECT(!pxr_loader_open(ring, options, &loader, &error));
    EXPECT(!pxr_loader_output(loader, 0, output, &error) && output->part == PXR_PART_NEXT_OBS);
    EXPECT(!pxr_loader_next(loader, 10, batch, &error) && batch->rows == 2);
    EXPECT(!pxr_loader_expand(loader, (void *[]){positions}, NULL, &error));
    EXPECT(positions[0] == 3 && positions[1] == 3);
    pxr_loader_get_stats(loader, stats);
    EXPECT(stats->batches == 1);
    pxr_loader_close(loader);
}

int main(void)
{
    pxr_ring *ring = make_ring();
    pxr_ring_stats *stats = EMPTY(pxr_ring_stats);
    pxr_ring_entry *entry = EMPTY(pxr_ring_entry);
    pxr_memory_info *memory = EMPTY(pxr_memory_info);
    write_two_steps(ring);
    read_a_batch(ring);
    pxr_ring_get_stats(ring, stats);
    EXPECT(stats->steps == 2 && stats->capacity == 100);
    pxr_ring_list(NULL, entry, &error);
    EXPECT(entry->name[0]);
    pxr_probe_memory(memory);
    EXPECT(memory->shm_total > 0);
    pxr_ring_close(ring);
    return EXIT_SUCCESS;
}
