/*
 * A queue: each stream's steps arrive in order and without a gap. A step comes twice only if its
 * consumer died before releasing it. Afterwards the queue holds as much as a new one.
 */
#include "tests/core/chaos/chaos.h"

#include <errno.h>

#define STREAMS (1U << 20)
#define BATCHES_PER_LOADER 40

/* Counts of a stream's steps. Each is stored after the event, so a kill can leave it behind. */
typedef struct stream_record {
    _Atomic uint32_t acknowledged;
    _Atomic uint32_t delivered; /* to any consumer */
    _Atomic uint32_t released;
} stream_record;

typedef struct consumer {
    viewer reader;
    uint32_t next[STREAMS]; /* the step due from each stream, or 0 if this process has had none */
    int64_t held[4 * SCRIPT_MAX_STEPS]; /* the actions of the steps that it has not released */
    size_t held_count;
} consumer;

static consumer mine;

static stream_record *record_of(const arena *self, int64_t stream)
{
    require(stream < STREAMS, "the ledger is full: send fewer signals");
    return (stream_record *)self->ledger + stream;
}

static void collect_together(arena *self)
{
    pxr_error error;
    for (team us = team_open(self->ring);;) {
        if (must_repeat(self, team_step(&us, PATIENCE, NULL, &error), &error))
            continue;
        for (uint32_t i = 0; i < TEAM_SIZE; i++)
            record_of(self, pxr_vector_writer_stream(us.writer, i))->acknowledged = us.steps;
    }
}

static void collect(arena *self)
{
    pxr_error error;
    if (self->role == 0)
        collect_together(self);
    player me = player_open(self->ring);
    stream_record *record = record_of(self, pxr_writer_stream(me.writer));
    for (;;) {
        if (!must_repeat(self, player_step(&me, PATIENCE, NULL, &error), &error))
            record->acknowledged = me.steps;
    }
}

static void note_delivered(arena *self, int64_t action)
{
    stream_record *record = record_of(self, action >> 32);
    uint32_t *next = &mine.next[action >> 32];
    uint32_t step = (uint32_t)action;
    require(!*next || step == *next, "one consumer got a stream's steps twice or out of order");
    require(step >= record->released, "a step was delivered again after its release");
    require(step <= record->delivered, "a step was skipped");
    *next = step + 1;
    if (step == record->delivered)
        record->delivered = step + 1;
    mine.held[mine.held_count++] = action;
    self->board->checked++;
}

static void note_released(const arena *self)
{
    for (size_t i = 0; i < mine.held_count; i++)
        record_of(self, mine.held[i] >> 32)->released = (uint32_t)mine.held[i] + 1;
    mine.held_count = 0;
}

static int consume(arena *self, double timeout, pxr_error *error)
{
    viewer *reader = &mine.reader;
    int status = viewer_next(reader, timeout, error);
    if (!reader->options.manual_release)
        note_released(self);
    for (uint32_t i = 0; !status && i < viewer_items(reader); i++) {
        if (reader->index[i] >= 0)
            note_delivered(self, reader->action[i]);
    }
    return status;
}

static void learn(arena *self, uint64_t style)
{
    pxr_error error;
    pxr_read_options options =
        style & 1 ? read_options(PXR_READ_EPISODES, 1, 1) : read_options(PXR_READ_ROLLOUTS, 16, 4);
    options.feed = style & 2 ? PXR_FEED_URING : PXR_FEED_MAP;
    options.manual_release = (style & 4) != 0;
    options.prefetch = style & 8 ? 1 : 0;
    for (;;) {
        must(viewer_open(&mine.reader, self->ring, options, &error), &error);
        for (int batch = 1; batch <= BATCHES_PER_LOADER; batch++) {
            while (must_repeat(self, consume(self, PATIENCE, &error), &error)) {
            }
            if (options.manual_release && batch % 3 == 0) {
                must(pxr_loader_release(mine.reader.loader, &error), &error);
                note_released(self);
            }
        }
        /* A clean close releases what was delivered, and leaves what was only prefetched. */
        viewer_close(&mine.reader);
        note_released(self);
    }
}

/* Write until there is no room. */
static pxr_ring_stats stats_when_full(pxr_ring *ring)
{
    pxr_error error;
    player me = player_open(ring);
    while (player_step(&me, 0, NULL, &error) == 0) {
    }
    must(error.code != -ETIMEDOUT, &error);
    pxr_writer_close(me.writer);
    return stats_of(ring);
}

static void require_room_of_a_new_queue(const arena *self)
{
    pxr_ring_options options = self->options;
    options.name = NULL;
    options.keep = 0;
    pxr_ring *fresh = script_ring(options);
    pxr_ring_stats expected = stats_when_full(fresh);
    pxr_ring_close(fresh);
    pxr_ring_resume(self->ring);
    pxr_ring_stats found = stats_when_full(self->ring);
    /* Streams differ in their episodes' lengths, and so in how many steps fill a block. */
    require(options.capacity ? found.steps == expected.steps
                             : found.bytes_used + found.block_bytes / 2 > expected.bytes_used,
            "the queue has shrunk");
}

static void audit_drained(arena *self)
{
    pxr_error error;
    pxr_ring_shutdown(self->ring);
    must(viewer_open(&mine.reader, self->ring, read_options(PXR_READ_ROLLOUTS, 16, 4), &error),
         &error);
    while (consume(self, PXR_FOREVER, &error) == 0) {
    }
    must(error.code != -ENODATA, &error);
    viewer_close(&mine.reader);
    /* Each kill starts at most one collector, and each start of the job all of them. */
    uint64_t streams = (self->kills + (self->restarts + 1) * COLLECTORS) * TEAM_SIZE;
    for (uint64_t stream = 0; stream < streams; stream++) {
        const stream_record *record = record_of(self, (int64_t)stream);
        require(record->delivered >= record->acknowledged, "an acknowledged step never arrived");
        require(record->delivered <= record->acknowledged + 1, "a step arrived that nobody wrote");
        self->audited += record->acknowledged;
    }
    require(pxr_ring_length(self->ring) == 0, "the drained queue still counts some steps");
    require_room_of_a_new_queue(self);
}

const workload queue_workload = {.name = "queue",
                                 .learners = 1,
                                 .ledger_bytes = STREAMS * sizeof(stream_record),
                                 .collect = collect,
                                 .learn = learn,
                                 .final_audit = audit_drained};
