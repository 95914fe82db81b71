/* Replay: no sample is torn, and every acknowledged step stays until it is evicted. */
#include "tests/core/chaos/chaos.h"

#include <errno.h>

/* The ledger has a flag for each ticket: whether the call that wrote it returned. */
#define TICKETS (1ULL << 28)

static void collect_together(arena *self)
{
    atomic_bool *acknowledged = self->ledger;
    pxr_error error;
    int64_t tickets[TEAM_SIZE];
    for (team us = team_open(self->ring);;) {
        if (must_repeat(self, team_step(&us, PATIENCE, tickets, &error), &error))
            continue;
        for (uint32_t i = 0; i < TEAM_SIZE; i++)
            acknowledged[tickets[i]] = true;
    }
}

static void collect(arena *self)
{
    atomic_bool *acknowledged = self->ledger;
    pxr_error error;
    if (self->role == 0)
        collect_together(self);
    player me = player_open(self->ring);
    for (int64_t ticket;;) {
        if (!must_repeat(self, player_step(&me, PATIENCE, &ticket, &error), &error))
            acknowledged[ticket] = true;
    }
}

static void learn(arena *self, uint64_t style)
{
    static const float priorities[SCRIPT_MAX_STEPS] = {5, 0, 2};
    pxr_error error;
    viewer reader;
    pxr_read_options options =
        read_options(style & 1 ? PXR_READ_SEQUENCES : PXR_READ_TRANSITIONS, 16, 4);
    options.feed = style & 2 ? PXR_FEED_URING : PXR_FEED_MAP;
    options.prioritized = (style & 4) != 0;
    options.prefetch = style & 8 ? 1 : 0;
    options.threads = style & 16 ? 2 : 1;
    must(viewer_open(&reader, self->ring, options, &error), &error);
    for (;;) {
        if (must_repeat(self, viewer_next(&reader, PATIENCE, &error), &error))
            continue;
        self->board->checked += reader.batch.steps;
        if (options.prioritized)
            must(pxr_ring_update_priorities(self->ring, reader.index, priorities,
                                            viewer_items(&reader), &error),
                 &error);
    }
}

static void audit_window(arena *self)
{
    const atomic_bool *acknowledged = self->ledger;
    pxr_error error;
    viewer reader;
    must(viewer_open(&reader, self->ring, read_options(PXR_READ_GATHER, 1, 2), &error), &error);
    pxr_ring_stats now = stats_of(self->ring);
    for (int64_t ticket = (int64_t)now.written; ticket-- > (int64_t)(now.written - now.steps);) {
        if (!acknowledged[ticket])
            continue;
        int status = viewer_gather(&reader, &ticket, 1, &error);
        if (status == -ERANGE) {
            now = stats_of(self->ring);
            require(ticket < (int64_t)(now.written - now.steps), "an acknowledged step is lost");
            break;
        }
        must(status, &error);
        self->audited++;
    }
    viewer_close(&reader);
}

const workload replay_workload = {.name = "replay",
                                  .learners = 2,
                                  .ledger_bytes = TICKETS * sizeof(atomic_bool),
                                  .collect = collect,
                                  .learn = learn,
                                  .audit = audit_window,
                                  .final_audit = audit_window};
