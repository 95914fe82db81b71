/* Writers and readers as threads of one process, where ThreadSanitizer can see them all. */
#include "tests/core/testing.h"

#include <pthread.h>
#include <stdatomic.h>

#define WRITERS 3

typedef struct crew {
    pxr_ring *ring;
    pthread_t threads[WRITERS];
    atomic_uint started;
    atomic_uint written;
    uint32_t limit; /* steps for the fastest writer; 0 to go on until shutdown */
} crew;

/* Speeds differ tenfold, and the slowest writer also flushes and changes streams. */
static void *write_steps(void *argument)
{
    crew *self = argument;
    pxr_error failure;
    uint32_t rank = atomic_fetch_add(&self->started, 1);
    player me = {0};
    int status = pxr_writer_open(self->ring, &me.writer, &failure);
    for (uint32_t i = 1; !status && (!self->limit || i <= self->limit / (1 + 5 * rank)); i++) {
        status = player_step(&me, 60, NULL, &failure);
        atomic_fetch_add(&self->written, status == 0);
        if (rank == WRITERS - 1 && i % 37 == 0)
            must(pxr_writer_flush(me.writer, &failure), &failure);
        if (!status && rank == WRITERS - 1 && i % 101 == 0) {
            pxr_writer_close(me.writer);
            me = (player){0};
            status = pxr_writer_open(self->ring, &me.writer, &failure);
        }
    }
    must(status == -ESHUTDOWN ? 0 : status, &failure);
    pxr_writer_close(me.writer);
    return NULL;
}

static void crew_start(crew *self, void *(*body)(void *))
{
    for (int i = 0; i < WRITERS; i++)
        assert_int_equal(pthread_create(&self->threads[i], NULL, body, self), 0);
}

static void crew_join(crew *self)
{
    for (int i = 0; i < WRITERS; i++)
        pthread_join(self->threads[i], NULL);
}

static void crew_stop(crew *self)
{
    pxr_ring_shutdown(self->ring);
    crew_join(self);
}

static void sample_while_overwritten(pxr_ring *ring, pxr_read_options options)
{
    static const float priorities[SCRIPT_MAX_STEPS] = {3, 0, 1e6F};
    viewer reader;
    assert_ok(viewer_open(&reader, ring, options, &error));
    for (int batch = 0; batch < 25; batch++) {
        assert_ok(viewer_next(&reader, 60, &error));
        assert_ok(pxr_ring_update_priorities(ring, reader.index, priorities, viewer_items(&reader),
                                             &error));
        if (batch == 12)
            pxr_ring_clear(ring);
    }
    viewer_close(&reader);
}

TEST(samples_are_whole_while_a_small_ring_is_overwritten)
{
    for (uint32_t codec = PXR_CODEC_DELTA; codec <= PXR_CODEC_ZSTD; codec++) {
        crew writers = {.ring =
                            script_ring((pxr_ring_options){.memory = 128 << 10, .codec = codec})};
        crew_start(&writers, write_steps);
        for (uint32_t variant = 0; variant < 6; variant++) {
            pxr_read_options options =
                read_options(variant < 3 ? PXR_READ_TRANSITIONS : PXR_READ_SEQUENCES, 64, 4);
            options.feed = PXR_FEED_URING + variant % 3;
            options.prefetch = variant % 2 ? 2 : 0;
            options.threads = 1 + (variant + codec) % 2;
            options.prioritized = (variant + codec) % 3 == 0;
            options.cross_episodes = variant == 4;
            sample_while_overwritten(writers.ring, options);
        }
        crew_stop(&writers);
        pxr_ring_close(writers.ring);
    }
}

static void consume_each_step_once(pxr_ring_options kind, pxr_read_options options)
{
    enum { ENOUGH = 6000 };
    static uint8_t seen[2 * ENOUGH];
    memset(seen, 0, sizeof seen);
    crew writers = {.ring = script_ring(kind)};
    viewer reader;
    uint32_t delivered = 0;
    int status;
    assert_ok(viewer_open(&reader, writers.ring, options, &error));
    crew_start(&writers, write_steps);
    while ((status = viewer_next(&reader, 60, &error)) == 0) {
        for (uint32_t i = 0; i < viewer_items(&reader); i++) {
            if (reader.index[i] >= 0)
                assert_int_equal(seen[reader.index[i]]++, 0);
        }
        delivered += reader.batch.steps;
        if (delivered >= ENOUGH)
            pxr_ring_shutdown(writers.ring);
    }
    assert_status(status, -ENODATA);
    crew_join(&writers);
    if (options.read == PXR_READ_ROLLOUTS)
        assert_int_equal(delivered, atomic_load(&writers.written));
    assert_int_equal(delivered + pxr_ring_length(writers.ring), atomic_load(&writers.written));
    viewer_close(&reader);
    pxr_ring_close(writers.ring);
}

TEST(a_queue_delivers_every_step_once_up_to_a_sudden_shutdown)
{
    for (uint32_t variant = 0; variant < 12; variant++) {
        pxr_ring_options kind = {.mode = PXR_QUEUE, .codec = variant % 3};
        *(variant % 2 ? &kind.capacity : &kind.memory) = variant % 2 ? 128 : 128 << 10;
        pxr_read_options options =
            read_options(variant < 8 ? PXR_READ_ROLLOUTS : PXR_READ_EPISODES, WRITERS, 16);
        options.per_stream = variant >= 4 && options.read == PXR_READ_ROLLOUTS;
        options.prefetch = variant & 2;
        consume_each_step_once(kind, options);
    }
}

TEST(the_replay_ratio_holds_with_either_side_faster)
{
    for (uint32_t ratio = 1; ratio <= 16; ratio *= 16) {
        crew writers = {
            .ring = script_ring((pxr_ring_options){.capacity = 1000, .replay_ratio = ratio})};
        pxr_read_options options = read_options(PXR_READ_TRANSITIONS, 16, 1);
        options.min_steps = 100;
        options.prefetch = 1;
        viewer reader;
        assert_ok(viewer_open(&reader, writers.ring, options, &error));
        crew_start(&writers, write_steps);
        for (int batch = 0; batch < 400; batch++)
            assert_ok(viewer_next(&reader, 60, &error));
        crew_stop(&writers);
        uint64_t due = 100 + 400 * 16 / ratio;
        assert_in_range(stats_of(writers.ring).written, due - 40, due + 40);
        viewer_close(&reader);
        pxr_ring_close(writers.ring);
    }
}

/* The server's policy: something that only the right observation gives. */
static int64_t digest(const uint8_t *obs)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < SCRIPT_OBS_BYTES; i++)
        sum = sum * 31 + obs[i];
    return (int64_t)sum;
}

static void *ask_for_actions(void *argument)
{
    crew *self = argument;
    pxr_error failure;
    player me = player_open(self->ring);
    uint8_t obs[SCRIPT_OBS_BYTES];
    for (int64_t action; me.steps < self->limit; player_run(&me, 1)) {
        if (!me.in_episode)
            continue;
        must(pxr_writer_act(me.writer, (void *[]){NULL, &action}, 60, &failure), &failure);
        script_observation(player_action(&me), obs);
        must(action != digest(obs), &(pxr_error){.message = "the reply is another's"});
    }
    pxr_writer_close(me.writer);
    if (atomic_fetch_add(&self->written, 1) == WRITERS - 1)
        pxr_ring_shutdown(self->ring);
    return NULL;
}

TEST(each_client_gets_the_reply_to_its_own_observation)
{
    crew clients = {.ring = script_ring((pxr_ring_options){.memory = 128 << 10}), .limit = 150};
    pxr_read_options options = read_options(PXR_READ_REQUESTS, 2, 1);
    options.parts = PXR_PART_OBS;
    pxr_loader *server;
    pxr_batch batch = PXR_BATCH_INIT;
    uint8_t obs[2][SCRIPT_OBS_BYTES];
    int64_t actions[2];
    int status;
    assert_ok(pxr_loader_open(clients.ring, &options, &server, &error));
    crew_start(&clients, ask_for_actions);
    while ((status = pxr_loader_next(server, 60, &batch, &error)) == 0) {
        assert_ok(pxr_loader_expand(server, (void *[]){obs}, NULL, &error));
        for (uint32_t row = 0; row < batch.rows; row++)
            actions[row] = digest(obs[row]);
        assert_ok(pxr_loader_reply(server, batch.tokens, batch.rows,
                                   (const void *[]){NULL, actions}, &error));
    }
    assert_status(status, -ENODATA);
    crew_join(&clients);
    assert_int_equal(stats_of(clients.ring).written, WRITERS * clients.limit);
    pxr_loader_close(server);
    pxr_ring_close(clients.ring);
}

#define WEIGHT_BYTES (64 << 10)

static void *pull_weights(void *argument)
{
    crew *self = argument;
    pxr_error failure;
    uint8_t weights[WEIGHT_BYTES];
    size_t bytes;
    for (uint64_t version = 0; version < self->limit;) {
        must(pxr_ring_await_weights(self->ring, version, 60, &bytes, &failure), &failure);
        must(pxr_ring_pull(self->ring, weights, sizeof weights, &bytes, &version, &failure),
             &failure);
        must(weights[0] != (uint8_t)version ||
                 memcmp(weights, weights + 1, sizeof weights - 1) != 0,
             &(pxr_error){.message = "the weights are torn"});
    }
    return NULL;
}

TEST(weights_are_never_torn)
{
    static uint8_t weights[WEIGHT_BYTES];
    crew pullers = {.ring = script_ring((pxr_ring_options){.capacity = 10}), .limit = 2000};
    crew_start(&pullers, pull_weights);
    for (uint64_t version = 0; version < pullers.limit;) {
        memset(weights, (int)(version + 1), sizeof weights);
        assert_ok(pxr_ring_publish(pullers.ring, (const void *[]){weights},
                                   &(size_t){sizeof weights}, 1, &version, &error));
    }
    crew_join(&pullers);
    assert_int_equal(stats_of(pullers.ring).weights_version, pullers.limit);
    pxr_ring_close(pullers.ring);
}

static void *write_then_shut_down(void *argument)
{
    crew *self = argument;
    crew_start(self, write_steps);
    crew_join(self);
    pxr_ring_shutdown(self->ring);
    return NULL;
}

/* The importer is given no time, so it must often be handed the same packet again. */
static void import_and_check(pxr_importer *importer, const void *packet, size_t bytes,
                             viewer *reader, uint32_t *arrived)
{
    int status;
    do {
        status = pxr_importer_write(importer, packet, bytes, 0, NULL, &error);
        if (status)
            assert_status(status, -ETIMEDOUT);
        while (viewer_next(reader, 0, &error) == 0)
            *arrived += reader->batch.steps;
        assert_int_equal(error.code, -ETIMEDOUT);
    } while (status);
}

TEST(exported_steps_arrive_whole_and_once)
{
    for (uint32_t codec = PXR_CODEC_DELTA; codec <= PXR_CODEC_ZSTD; codec++) {
        crew writers = {.ring = script_ring((pxr_ring_options){
                            .mode = PXR_QUEUE, .memory = 96 << 10, .codec = codec}),
                        .limit = 3000};
        pxr_ring *target = script_ring((pxr_ring_options){.mode = PXR_QUEUE, .capacity = 50});
        pxr_exporter *exporter;
        pxr_importer *importer;
        pthread_t supervisor;
        viewer reader;
        const void *packet;
        size_t bytes;
        uint32_t arrived = 0;
        int status;
        assert_ok(pxr_exporter_open(writers.ring, &exporter, &error));
        assert_ok(pxr_importer_open(target, &importer, &error));
        assert_ok(viewer_open(&reader, target, read_options(PXR_READ_ROLLOUTS, 1, 4), &error));
        pthread_create(&supervisor, NULL, write_then_shut_down, &writers);
        while ((status = pxr_exporter_next(exporter, 40, 60, &packet, &bytes, &error)) == 0) {
            assert_status(pxr_importer_write(importer, packet, bytes - 1, 0, NULL, &error),
                          -EBADMSG);
            import_and_check(importer, packet, bytes, &reader, &arrived);
            assert_status(pxr_importer_write(importer, packet, bytes, 0, NULL, &error), -EBADMSG);
        }
        assert_status(status, -ENODATA);
        pthread_join(supervisor, NULL);
        assert_int_equal(stats_of(target).writers, 0);
        assert_int_equal(arrived, atomic_load(&writers.written));
        viewer_close(&reader);
        pxr_importer_close(importer);
        pxr_exporter_close(exporter);
        pxr_ring_close(target);
        pxr_ring_close(writers.ring);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_are_whole_while_a_small_ring_is_overwritten),
        cmocka_unit_test(a_queue_delivers_every_step_once_up_to_a_sudden_shutdown),
        cmocka_unit_test(the_replay_ratio_holds_with_either_side_faster),
        cmocka_unit_test(each_client_gets_the_reply_to_its_own_observation),
        cmocka_unit_test(weights_are_never_torn),
        cmocka_unit_test(exported_steps_arrive_whole_and_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
