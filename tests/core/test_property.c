/*
 * Random schemas, streams, episode ends and wraps against a plain list of what was written, for
 * every read, codec, feed and back end. With the argument "cuda" the batches go through a device.
 */
#include "lib/random.h"
#include "tests/core/testing.h"

#include <math.h>

#define FIELDS 5
#define STREAMS 4
#define STEPS 400
#define VALUE_BYTES 8192
#define GAMMA 0.5

static int32_t device = PXR_HOST;
static uint64_t seed;
static uint64_t draws;

static uint32_t below(uint32_t bound)
{
    return (uint32_t)random_below(random_at(seed, draws++), bound);
}

typedef struct values {
    uint8_t of[FIELDS][VALUE_BYTES];
} values;

typedef struct entry {
    values before;
    values after; /* and the action */
    float reward;
    bool terminated, truncated, first, last;
    int64_t stream;
    int64_t next;     /* in its stream, or -1 */
    int64_t previous; /* the same */
    int deliveries;
} entry;

typedef struct lane {
    pxr_writer *writer;
    values now;
    int64_t last_step;
    bool in_episode, fresh;
} lane;

static struct {
    pxr_ring *ring;
    uint32_t field_count;
    pxr_field fields[FIELDS];
    lane lanes[STREAMS];
    entry log[STEPS];
    int64_t written;
} world;

static pxr_field random_field(uint32_t number)
{
    static const char *const names[FIELDS] = {"a", "b", "c", "d", "e"};
    static const uint32_t dtypes[] = {PXR_UINT8, PXR_UINT16, PXR_INT16, PXR_FLOAT32, PXR_INT64};
    pxr_field made = {
        .size = sizeof made, .name = names[number], .role = number ? below(3) : PXR_OBSERVATION};
    bool picture = made.role == PXR_OBSERVATION && below(3);
    uint32_t stack = made.role == PXR_OBSERVATION ? 1 + below(3) : 1;
    made.dtype = dtypes[below(picture && stack > 1 ? 3 : 5)];
    made.frame_stack = stack;
    made.stack_axis = -(int32_t)below(2);
    if (stack > 1 && made.stack_axis == 0)
        made.shape[made.rank++] = stack;
    for (uint32_t axes = picture ? 2 : below(3); axes; axes--)
        made.shape[made.rank++] = picture ? 16 + below(6) : 1 + below(5);
    if (stack > 1 && made.stack_axis == -1)
        made.shape[made.rank++] = stack * (1 + below(2));
    return made;
}

static void create_world(uint32_t mode, uint32_t codec)
{
    pxr_schema *schema;
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    uint64_t step_bytes = 64;
    memset(&world, 0, sizeof world);
    assert_ok(pxr_schema_create(&schema, &error));
    world.field_count = 1 + below(FIELDS);
    for (uint32_t i = 0; i < world.field_count; i++) {
        world.fields[i] = random_field(i);
        assert_ok(pxr_schema_add(schema, &world.fields[i], &error));
        assert_ok(pxr_schema_field(schema, i, &world.fields[i], &error));
        step_bytes += world.fields[i].bytes + 96;
    }
    options.mode = mode;
    options.codec = codec;
    options.streams = STREAMS;
    options.capacity = mode == PXR_QUEUE ? STEPS : below(2) * (20 + below(200));
    if (mode == PXR_REPLAY && (!options.capacity || below(2)))
        options.memory = (32 << 10) + step_bytes * (40 + below(60));
    assert_ok(pxr_ring_create(schema, &options, &world.ring, &error));
    pxr_schema_free(schema);
}

/* Mostly the stack moves on by a frame that is much like the last; sometimes all is new. */
static void change_value(const pxr_field *field, uint8_t *value)
{
    size_t stacked = field->stack_axis
                         ? field->shape[field->rank - 1] * pxr_dtype_size(field->dtype)
                         : field->bytes;
    size_t chunk = stacked / field->frame_stack;
    uint32_t style = below(10);
    uint32_t groups = 0;
    for (size_t at = 0; at < field->bytes; at += stacked, groups++)
        memmove(value + at, value + at + chunk, stacked - chunk);
    for (size_t i = 0; style == 0 && i < field->bytes; i++)
        value[i] = (uint8_t)below(256);
    for (uint32_t i = 0; i + 2 < style; i++)
        value[below(groups) * stacked + stacked - 1 - below((uint32_t)chunk)] = (uint8_t)below(256);
}

static void change_values(values *now, const void **pointers)
{
    for (uint32_t i = 0; i < world.field_count; i++) {
        change_value(&world.fields[i], now->of[i]);
        pointers[i] = now->of[i];
    }
}

static void end_episode(lane *self)
{
    if (self->last_step >= 0)
        world.log[self->last_step].last = true;
    self->in_episode = false;
}

static void write_step(lane *self)
{
    const void *pointers[FIELDS];
    if (!self->writer) {
        assert_ok(pxr_writer_open(world.ring, &self->writer, &error));
        self->last_step = -1;
    }
    /* Now and then enough resets in a row to fill blocks that hold no step at all. */
    uint32_t resets = below(100) == 0 ? 60 : !self->in_episode || below(25) == 0;
    for (; resets; resets--) {
        end_episode(self);
        change_values(&self->now, pointers);
        assert_ok(pxr_writer_reset(self->writer, pointers, 0, &error));
        self->in_episode = self->fresh = true;
    }
    entry *made = &world.log[world.written];
    made->before = self->now;
    change_values(&self->now, pointers);
    made->after = self->now;
    pxr_step step = {.size = sizeof step,
                     .values = pointers,
                     .reward = (float)below(16),
                     .terminated = below(20) == 0,
                     .truncated = below(20) == 0};
    int64_t index;
    assert_ok(pxr_writer_step(self->writer, &step, 0, &index, &error));
    assert_int_equal(index, world.written++);
    made->reward = step.reward;
    made->terminated = step.terminated;
    made->truncated = step.truncated;
    made->first = self->fresh;
    made->stream = pxr_writer_stream(self->writer);
    made->next = -1;
    made->previous = self->last_step;
    if (self->last_step >= 0)
        world.log[self->last_step].next = index;
    self->last_step = index;
    self->fresh = false;
    if (step.terminated || step.truncated)
        end_episode(self);
}

static void close_lane(lane *self)
{
    if (self->writer)
        end_episode(self);
    pxr_writer_close(self->writer);
    self->writer = NULL;
}

static void write_steps(int count)
{
    uint32_t streams = 1 + below(STREAMS);
    for (int i = 0; i < count; i++) {
        lane *chosen = &world.lanes[below(1 + below(streams))];
        write_step(chosen);
        if (below(40) == 0)
            assert_ok(pxr_writer_flush(chosen->writer, &error));
        if (below(80) == 0)
            close_lane(chosen);
    }
}

/* What one item of a batch covers. */
typedef struct window {
    int64_t index;
    const entry *start, *end;
    double reward, discount;
} window;

static window window_from(int64_t index, uint32_t steps)
{
    window found = {.index = index, .start = &world.log[index], .discount = 1};
    for (found.end = found.start;; found.end = &world.log[found.end->next]) {
        found.reward += found.discount * found.end->reward;
        found.discount *= GAMMA;
        if (--steps == 0 || found.end->last || found.end->next < 0)
            return found;
    }
}

static void expect_item(const pxr_output *output, const window *steps, void *item)
{
    float real = output->part == PXR_PART_REWARD   ? (float)steps->reward
                 : output->part == PXR_PART_WEIGHT ? 1
                 : steps->end->terminated          ? 0
                                                   : (float)steps->discount;
    int64_t whole = output->part == PXR_PART_INDEX    ? steps->index
                    : output->part == PXR_PART_STREAM ? steps->start->stream
                                                      : 0;
    uint32_t flags = PXR_PART_MASK | steps->end->terminated * PXR_PART_TERMINATED |
                     steps->end->truncated * PXR_PART_TRUNCATED |
                     steps->start->first * PXR_PART_FIRST | steps->start->last * PXR_PART_LAST;
    bool flag = flags & output->part;
    const values *from = output->part == PXR_PART_OBS ? &steps->start->before
                         : output->part & (PXR_PART_ACTION | PXR_PART_EXTRAS) ? &steps->start->after
                                                                              : &steps->end->after;
    const void *source = output->field >= 0             ? (const void *)from->of[output->field]
                         : output->dtype == PXR_FLOAT32 ? (const void *)&real
                         : output->dtype == PXR_INT64   ? (const void *)&whole
                                                        : &flag;
    memcpy(item, source, output->item_bytes);
}

static void *read_output(pxr_loader *loader, int number, const pxr_batch *batch, pxr_output *output)
{
    void *targets[8 * FIELDS] = {0};
    *output = (pxr_output){.size = sizeof *output};
    assert_ok(pxr_loader_output(loader, (uint32_t)number, output, &error));
    size_t bytes = batch->rows * (output->per_row ? 1 : batch->length) * output->item_bytes;
    void *host = malloc(bytes);
    assert_ok(pxr_device_alloc(device, bytes, &targets[number], &error));
    assert_ok(pxr_loader_expand(loader, targets, NULL, &error));
    assert_ok(pxr_device_read(device, host, targets[number], bytes, NULL, &error));
    pxr_device_free(device, targets[number]);
    return host;
}

static void check_output(const pxr_output *output, const uint8_t *got, const int64_t *index,
                         const pxr_batch *batch, uint32_t n_step)
{
    uint8_t expected[VALUE_BYTES];
    for (uint32_t item = 0; item < batch->rows * batch->length; item++) {
        bool ends_row = item % batch->length + 1 == batch->length || index[item + 1] < 0;
        bool in_empty_row = item % batch->length == 0 && index[item] < 0;
        if (output->per_row && !in_empty_row && !(ends_row && index[item] >= 0))
            continue;
        memset(expected, output->part == PXR_PART_INDEX ? 0xff : 0, output->item_bytes);
        if (index[item] >= 0) {
            window steps = window_from(index[item], n_step);
            expect_item(output, &steps, expected);
        }
        if (memcmp(got + (output->per_row ? item / batch->length : item) * output->item_bytes,
                   expected, output->item_bytes) != 0)
            fail_msg("seed %d: %s of step %d is wrong", (int)seed, pxr_part_name(output->part),
                     (int)index[item]);
    }
}

static void check_choice(const pxr_read_options *options, const pxr_batch *batch,
                         const int64_t *index)
{
    bool within_episode = options->read == PXR_READ_EPISODES ||
                          (options->read == PXR_READ_SEQUENCES && !options->cross_episodes);
    for (uint32_t item = 0; item < batch->rows * batch->length; item++) {
        if (options->read != PXR_READ_ROLLOUTS)
            assert_in_range(index[item], 0, world.written - 1);
        if (index[item] < 0)
            continue;
        world.log[index[item]].deliveries++;
        if (options->read <= PXR_READ_SEQUENCES)
            assert_true(index[item] >= world.written - (int64_t)pxr_ring_length(world.ring));
        if (item % batch->length) {
            assert_int_equal(world.log[index[item - 1]].next, index[item]);
            assert_false(within_episode && world.log[index[item - 1]].last);
        }
        window steps = window_from(index[item], options->n_step);
        if (options->read == PXR_READ_TRANSITIONS)
            assert_true(steps.end->last || steps.discount == pow(GAMMA, options->n_step));
    }
    if (options->read == PXR_READ_EPISODES)
        assert_true(world.log[index[0]].first && world.log[index[batch->length - 1]].last);
}

static void check_batch(pxr_loader *loader, const pxr_read_options *options, const pxr_batch *batch)
{
    pxr_output output;
    int64_t *index =
        read_output(loader, pxr_loader_find_output(loader, PXR_PART_INDEX, -1), batch, &output);
    check_choice(options, batch, index);
    for (uint32_t number = 0; number < pxr_loader_output_count(loader); number++) {
        uint8_t *got = read_output(loader, (int)number, batch, &output);
        check_output(&output, got, index, batch, options->n_step);
        free(got);
    }
    free(index);
}

static pxr_loader *open_loader(uint32_t read, pxr_read_options *options)
{
    pxr_loader *loader;
    bool windows = read == PXR_READ_TRANSITIONS || read == PXR_READ_GATHER;
    *options = read_options(read, 1 + below(8), 1 + below(5));
    options->pad = false;
    options->parts = windows ? 0 : (PXR_PART_VERSION << 1) - 1;
    options->gamma = GAMMA;
    options->device = device;
    options->feed = below(4);
    options->threads = 1 + below(2);
    options->prefetch = 0;
    options->cross_episodes = below(2);
    options->prioritized = read <= PXR_READ_SEQUENCES && below(2);
    options->has_seed = 1;
    options->seed = seed;
    assert_ok(pxr_loader_open(world.ring, options, &loader, &error));
    return loader;
}

static int check_replay_reads(void)
{
    int checked = 0;
    for (uint32_t read = PXR_READ_TRANSITIONS; read <= PXR_READ_GATHER;
         read += read == PXR_READ_SEQUENCES ? 3 : 1) {
        pxr_read_options options;
        pxr_batch batch = PXR_BATCH_INIT;
        pxr_loader *loader = open_loader(read, &options);
        int64_t low = world.written - (int64_t)pxr_ring_length(world.ring);
        int64_t edges[] = {low, world.written - 1, low - 1};
        if (read == PXR_READ_GATHER)
            assert_status(pxr_loader_gather(loader, edges, 3, &batch, &error), -ERANGE);
        int status = read == PXR_READ_GATHER ? pxr_loader_gather(loader, edges, 2, &batch, &error)
                                             : pxr_loader_next(loader, 0, &batch, &error);
        if (status != -ETIMEDOUT) {
            assert_ok(status);
            check_batch(loader, &options, &batch);
            checked++;
        }
        pxr_loader_close(loader);
    }
    return checked;
}

/* Go `offset` steps along the episode. False if it, or what is held of it, ends before that. */
static bool move(int64_t *index, int32_t offset)
{
    int64_t low = world.written - (int64_t)pxr_ring_length(world.ring);
    for (; offset; offset += offset < 0 ? 1 : -1) {
        const entry *at = &world.log[*index];
        if (offset < 0 ? at->first || at->previous < low : at->last || at->next < 0)
            return false;
        *index = offset < 0 ? at->previous : at->next;
    }
    return true;
}

/* The item of `part` that lies `offset` steps from `index`, or the nearest. False if that is all.
 */
static bool expect_at_offset(pxr_output *item, uint32_t part, int64_t index, int32_t offset,
                             uint8_t *expected)
{
    bool is_reached = part == PXR_PART_OBS && offset > 0;
    bool is_there = move(&index, offset - is_reached);
    window steps = window_from(index, 1);
    item->part = is_reached ? PXR_PART_NEXT_OBS : part;
    expect_item(item, &steps, expected);
    return is_there;
}

/* A gather of runs, in which every output of one part has a time axis. */
static void check_offsets(void)
{
    enum { ROWS = 4, TIMES = 3 };
    static const uint32_t parts[] = {PXR_PART_OBS, PXR_PART_OBS, PXR_PART_REWARD, PXR_PART_LAST};
    const int32_t steps[TIMES] = {-(int32_t)below(30), (int32_t)below(5) - 2, (int32_t)below(30)};
    const pxr_offsets *rule = &(pxr_offsets){sizeof *rule, parts[below(4)], -1, TIMES, steps};
    pxr_read_options options = read_options(PXR_READ_GATHER, 1, 1);
    options.offsets = &rule;
    options.offsets_count = 1;
    options.edge = below(3);
    options.gather_length = 1 + below(3);
    options.parts = rule->part | PXR_PART_INDEX;
    options.device = device;
    options.feed = below(4);
    uint32_t held = (uint32_t)pxr_ring_length(world.ring);
    int64_t starts[ROWS] = {world.written - held, world.written - 1 - below(held),
                            world.written - 1 - below(held), world.written - 1};
    pxr_loader *loader;
    pxr_output output;
    pxr_batch batch = PXR_BATCH_INIT;
    assert_ok(pxr_loader_open(world.ring, &options, &loader, &error));
    assert_ok(pxr_loader_gather(loader, starts, ROWS, &batch, &error));
    int64_t *index =
        read_output(loader, pxr_loader_find_output(loader, PXR_PART_INDEX, -1), &batch, &output);
    bool *padded =
        read_output(loader, pxr_loader_find_output(loader, PXR_PART_PADDED, 0), &batch, &output);
    for (uint32_t number = 0; number < pxr_loader_output_count(loader); number++) {
        uint8_t *got = read_output(loader, (int)number, &batch, &output);
        uint32_t items = output.part == rule->part ? ROWS * batch.length * TIMES : 0;
        output.item_bytes /= TIMES;
        for (uint32_t i = 0; i < items; i++) {
            uint8_t expected[VALUE_BYTES];
            bool is_step = index[i / TIMES] >= 0;
            bool is_there = is_step && expect_at_offset(&output, rule->part, index[i / TIMES],
                                                        steps[i % TIMES], expected);
            if (!is_there && !(is_step && options.edge == PXR_EDGE_CLAMP))
                memset(expected, 0, output.item_bytes);
            assert_int_equal(padded[i], !is_there);
            assert_memory_equal(got + i * output.item_bytes, expected, output.item_bytes);
        }
        free(got);
    }
    free(index);
    free(padded);
    pxr_loader_close(loader);
}

static void end_world(void)
{
    for (int i = 0; i < STREAMS; i++)
        close_lane(&world.lanes[i]);
    pxr_ring_close(world.ring);
}

/* The stand-in driver runs kernels slowly. */
static uint64_t seeds(void)
{
    return device == PXR_HOST ? 48 : 12;
}

TEST(replay_reads_match_the_list)
{
    int checked = 0;
    for (seed = 0; seed < seeds(); seed++) {
        draws = 0;
        create_world(PXR_REPLAY, seed % (PXR_CODEC_AUTO + 1));
        for (int part = 0; part < 4; part++) {
            write_steps(STEPS / 4);
            checked += check_replay_reads();
            check_offsets();
        }
        end_world();
    }
    assert_true(checked > (int)seeds() * 11);
}

TEST(queue_reads_match_the_list_and_give_each_step_once)
{
    for (seed = 1000; seed < 1000 + seeds() / 2; seed++) {
        draws = 0;
        create_world(PXR_QUEUE, seed % (PXR_CODEC_AUTO + 1));
        pxr_read_options options;
        pxr_batch batch = PXR_BATCH_INIT;
        for (int part = 0; part < 4; part++) {
            write_steps(STEPS / 4);
            for (int i = 0; part == 3 && i < STREAMS; i++)
                close_lane(&world.lanes[i]);
            if (part == 3)
                pxr_ring_shutdown(world.ring);
            /* Each new consumer goes on from where the last one stopped. */
            pxr_loader *loader = open_loader(PXR_READ_ROLLOUTS + seed % 2, &options);
            while (pxr_loader_next(loader, 0, &batch, &error) == 0)
                check_batch(loader, &options, &batch);
            assert_int_equal(error.code, part == 3 ? -ENODATA : -ETIMEDOUT);
            pxr_loader_close(loader);
        }
        for (int64_t i = 0; i < world.written; i++)
            assert_int_equal(world.log[i].deliveries, 1);
        end_world();
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_reads_match_the_list),
        cmocka_unit_test(queue_reads_match_the_list_and_give_each_step_once),
    };
    if (argc > 1 && strcmp(argv[1], "cuda") == 0)
        device = 0;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
