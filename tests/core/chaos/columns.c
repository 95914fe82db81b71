/*
 * Mutable fields, in a replay ring or a queue: a value is whole and is its own step's, and an
 * update that has returned is there. One learner updates its batches, and the other the newest
 * steps. A replay ring with `memory` also has frames, whose blocks take the room of some cells.
 */
#include "tests/core/chaos/chaos.h"

#include "lib/random.h"
#include "lib/wait.h"
#include "shm/region/division.h"

#include <errno.h>
#include <string.h>

#define WORDS 128
#define RUN 4
#define ITEMS (4 * RUN)
#define STAMPS 64
#define SIDE 64

/* Frames are noisy for this many steps, and then blank, so that blocks and cells both run out. */
#define PHASE 4096

enum { OBS, ACTION, LATENT, REWARD, FRAME, FIELDS };

/* The action names a step. A stamp is 0 as written, and tells later updates apart. */
typedef struct latent {
    uint64_t stamp;
    uint64_t words[WORDS - 1];
} latent;

static latent latent_of(int64_t action, uint64_t stamp)
{
    latent made = {.stamp = stamp};
    for (uint64_t i = 0, key = random_at((uint64_t)action, stamp); i < WORDS - 1; i++)
        made.words[i] = key + i;
    return made;
}

static float reward_of(int64_t action, uint64_t stamp)
{
    return (float)(random_at((uint64_t)action, 0) % 65536 * STAMPS + stamp % STAMPS);
}

static bool is_left_out(int64_t action)
{
    return action % 5 == 0;
}

static bool has_frames(pxr_ring_options options)
{
    return options.mode == PXR_REPLAY && options.memory;
}

static pxr_ring *create(pxr_ring_options options)
{
    const pxr_field fields[FIELDS] = {
        {.name = "obs", .dtype = PXR_INT64},
        {.name = "action", .role = PXR_ACTION, .dtype = PXR_INT64},
        {.name = "latent",
         .role = PXR_EXTRA,
         .dtype = PXR_UINT64,
         .rank = 1,
         .shape = {WORDS},
         .is_mutable = 1},
        {.name = "reward", .role = PXR_REWARD, .dtype = PXR_FLOAT32, .is_mutable = 1},
        {.name = "frame", .dtype = PXR_UINT8, .rank = 3, .shape = {SIDE, SIDE, 1}}};
    return ring_of_fields(fields, has_frames(options) ? FIELDS : FRAME, options);
}

static void final_audit(arena *self)
{
    require(!has_frames(self->options) || ring_cells(self->ring) < self->ring->config.slots,
            "the blocks took no cells");
}

static void collect(arena *self)
{
    pxr_error error;
    pxr_writer *writer;
    uint64_t frame[SIDE * SIDE / 8];
    must(pxr_writer_open(self->ring, &writer, &error), &error);
    for (int64_t action = pxr_writer_stream(writer) << 32;;) {
        latent value = latent_of(action, 0);
        int64_t next = action + 1;
        bool is_blank = peek(&self->ring->state->head) / PHASE % 2;
        for (size_t i = 0; has_frames(self->options) && i < sizeof frame / sizeof *frame; i++)
            frame[i] = is_blank ? 0 : random_at((uint64_t)next, i);
        const void *start[FIELDS] = {&action, [FRAME] = frame};
        const void *values[FIELDS] = {&next, &action,
                                      is_left_out(action) ? NULL : &value, [FRAME] = frame};
        pxr_step step = {.size = sizeof step, .values = values, .reward = reward_of(action, 0)};
        step.terminated = action % 11 == 10;
        action += !must_repeat(self, pxr_writer_add(writer, start, &step, PATIENCE, NULL, &error),
                               &error);
    }
}

typedef struct steps {
    uint32_t count;
    int64_t index[ITEMS];
    int64_t action[ITEMS];
    latent latents[ITEMS];
    float reward[ITEMS];
} steps;

static pxr_loader *open_loader(const arena *self, pxr_read_options options)
{
    pxr_error error;
    pxr_loader *loader;
    options.n_step = 1;
    options.parts = PXR_PART_ACTION | PXR_PART_EXTRAS | PXR_PART_REWARD | PXR_PART_INDEX;
    must(pxr_loader_open(self->ring, &options, &loader, &error), &error);
    return loader;
}

static void take_and_check(arena *self, pxr_loader *loader, const pxr_batch *batch, steps *out)
{
    pxr_error error;
    void *outputs[SCRIPT_MAX_OUTPUTS] = {0};
    outputs[pxr_loader_find_output(loader, PXR_PART_INDEX, -1)] = out->index;
    outputs[pxr_loader_find_output(loader, PXR_PART_ACTION, ACTION)] = out->action;
    outputs[pxr_loader_find_output(loader, PXR_PART_EXTRAS, LATENT)] = out->latents;
    outputs[pxr_loader_find_output(loader, PXR_PART_REWARD, -1)] = out->reward;
    out->count = batch->rows * batch->length;
    must(pxr_loader_expand(loader, outputs, NULL, &error), &error);
    for (uint32_t i = 0; i < out->count; i++) {
        if (out->index[i] < 0)
            continue;
        int64_t action = out->action[i];
        uint64_t stamp = out->latents[i].stamp;
        latent whole = !stamp && is_left_out(action) ? (latent){0} : latent_of(action, stamp);
        float above = out->reward[i] - reward_of(action, 0);
        require(!memcmp(&out->latents[i], &whole, sizeof whole), "a value is torn or another's");
        require(above >= 0 && above < STAMPS, "a reward is another step's");
        self->board->checked++;
    }
}

/* False if one of them is not held. */
static bool gather(arena *self, pxr_loader *loader, const int64_t *index, size_t count, steps *out)
{
    pxr_error error;
    pxr_batch batch = PXR_BATCH_INIT;
    int status = pxr_loader_gather(loader, index, count, &batch, &error);
    if (status == -ERANGE)
        return false;
    must(status, &error);
    take_and_check(self, loader, &batch, out);
    return true;
}

/* Both learners update a third of the steps. Each has another third to itself. */
static int only_updater(int64_t action)
{
    return action % 3 == 2 ? -1 : COLLECTORS + (int)(action % 3);
}

static void update_and_read_back(arena *self, pxr_loader *gatherer, steps *chosen)
{
    static steps found;
    pxr_error error;
    uint64_t stamp = (uint64_t)clock_now();
    for (uint32_t i = 0; i < chosen->count; i++) {
        int only = only_updater(chosen->action[i]);
        if (only >= 0 && only != self->role)
            chosen->index[i] = -1;
        chosen->latents[i] = latent_of(chosen->action[i], stamp);
        chosen->reward[i] = reward_of(chosen->action[i], stamp);
    }
    const void *values[FIELDS] = {[LATENT] = chosen->latents, [REWARD] = chosen->reward};
    must(pxr_ring_update(self->ring, chosen->index, values, chosen->count, &error), &error);
    for (uint32_t i = 0; i < chosen->count; i += 2) {
        if (chosen->index[i] < 0 || !gather(self, gatherer, &chosen->index[i], 1, &found))
            continue;
        require(only_updater(chosen->action[i]) < 0
                    ? found.latents[0].stamp != 0
                    : found.latents[0].stamp == stamp && found.reward[0] == chosen->reward[i],
                "an update is lost");
    }
}

static void update_batches(arena *self, pxr_loader *gatherer, uint64_t style)
{
    static steps chosen;
    pxr_error error;
    bool is_queue = self->options.mode == PXR_QUEUE;
    pxr_read_options options =
        read_options(is_queue ? PXR_READ_ROLLOUTS : PXR_READ_SEQUENCES, ITEMS / RUN, RUN);
    options.prefetch = style & 1;
    for (pxr_loader *loader = open_loader(self, options);;) {
        pxr_batch batch = PXR_BATCH_INIT;
        if (must_repeat(self, pxr_loader_next(loader, PATIENCE, &batch, &error), &error))
            continue;
        take_and_check(self, loader, &batch, &chosen);
        update_and_read_back(self, gatherer, &chosen);
    }
}

/* It waits for nobody, so it must get on whoever is stopped. */
static void update_newest(arena *self, pxr_loader *gatherer)
{
    static steps chosen;
    for (uint64_t written = 0;; self->board->work[self->role]++) {
        pxr_ring_stats now = stats_of(self->ring);
        self->board->timeouts[self->role] += now.written == written;
        written = now.written;
        int64_t index[RUN];
        for (int64_t i = 0; i < RUN; i++)
            index[i] = (int64_t)written - 1 - i;
        if (written >= RUN && gather(self, gatherer, index, RUN, &chosen))
            update_and_read_back(self, gatherer, &chosen);
    }
}

static void learn(arena *self, uint64_t style)
{
    pxr_loader *gatherer = open_loader(self, read_options(PXR_READ_GATHER, 1, 1));
    if (self->role == COLLECTORS)
        update_batches(self, gatherer, style);
    else
        update_newest(self, gatherer);
}

const workload columns_workload = {.name = "update",
                                   .learners = 2,
                                   .create = create,
                                   .collect = collect,
                                   .learn = learn,
                                   .final_audit = final_audit};
