#include "tests/core/script.h"

#include "lib/random.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FRAME_BYTES (SCRIPT_SIDE * SCRIPT_SIDE)

void must(int status, const pxr_error *error)
{
    if (status == 0)
        return;
    fprintf(stderr, "unexpected failure %d: %s\n", status,
            error ? error->message : strerror(errno));
    abort();
}

pxr_ring *ring_of_fields(const pxr_field *fields, int count, pxr_ring_options options)
{
    pxr_error error;
    pxr_schema *schema;
    pxr_ring *ring;
    must(pxr_schema_create(&schema, &error), &error);
    for (int i = 0; i < count; i++) {
        pxr_field field = fields[i];
        field.size = sizeof field;
        must(pxr_schema_add(schema, &field, &error), &error);
    }
    options.size = sizeof options;
    options.level = 1;
    options.streams = options.streams ? options.streams : 4;
    must(pxr_ring_create(schema, &options, &ring, &error), &error);
    pxr_schema_free(schema);
    return ring;
}

pxr_ring *script_ring(pxr_ring_options options)
{
    const pxr_field fields[SCRIPT_FIELDS] = {
        {.name = "obs",
         .dtype = PXR_UINT8,
         .rank = 3,
         .shape = {SCRIPT_STACK, SCRIPT_SIDE, SCRIPT_SIDE},
         .frame_stack = SCRIPT_STACK},
        {.name = "action", .role = PXR_ACTION, .dtype = PXR_INT64}};
    return ring_of_fields(fields, SCRIPT_FIELDS, options);
}

static uint32_t episode_length(int64_t action)
{
    return 7 + (uint32_t)(action >> 32) % 23;
}

static uint32_t steps_into_episode(int64_t action)
{
    return (uint32_t)action % episode_length(action);
}

static bool ends_episode(int64_t action)
{
    return steps_into_episode(action) + 1 == episode_length(action);
}

/* A backdrop of the episode's own with a moving patch, and now and then a frame of noise. */
static void draw_frame(int64_t episode, uint32_t time, uint8_t *frame)
{
    uint64_t key = random_at((uint64_t)episode, time);
    memset(frame, (int)(random_at((uint64_t)episode, UINT32_MAX) & 0xff), FRAME_BYTES);
    size_t words = key % 16 ? 3 : FRAME_BYTES / 8;
    size_t start = key % 16 ? (key >> 8) % (FRAME_BYTES - 8 * words + 1) : 0;
    for (size_t i = 0; i < words; i++)
        memcpy(frame + start + 8 * i, &(uint64_t){random_at(key, i)}, 8);
}

/* The observation `ahead` steps after the one that this step starts from. */
static void draw_stack(int64_t action, uint32_t ahead, uint8_t *obs)
{
    uint32_t time = steps_into_episode(action) + ahead;
    for (uint32_t age = 0; age < SCRIPT_STACK; age++)
        draw_frame(action - steps_into_episode(action), time > age ? time - age : 0,
                   obs + (SCRIPT_STACK - 1 - age) * FRAME_BYTES);
}

void script_observation(int64_t action, uint8_t *obs)
{
    draw_stack(action, 0, obs);
}

player player_open(pxr_ring *ring)
{
    pxr_error error;
    player self = {0};
    must(pxr_writer_open(ring, &self.writer, &error), &error);
    return self;
}

int64_t player_action(const player *self)
{
    return pxr_writer_stream(self->writer) << 32 | self->steps;
}

int player_step(player *self, double timeout, int64_t *index, pxr_error *error)
{
    uint8_t obs[SCRIPT_OBS_BYTES];
    int64_t action = player_action(self);
    const void *values[SCRIPT_FIELDS] = {obs, &action};
    if (!self->in_episode) {
        draw_stack(action, 0, obs);
        int status = pxr_writer_reset(self->writer, values, timeout, error);
        if (status)
            return status;
        self->in_episode = true;
    }
    draw_stack(action, 1, obs);
    pxr_step step = {.size = sizeof step,
                     .reward = (float)(self->steps % 64),
                     .values = values,
                     .terminated = ends_episode(action)};
    int status = pxr_writer_step(self->writer, &step, timeout, index, error);
    if (status)
        return status;
    self->steps++;
    self->in_episode = !step.terminated;
    return 0;
}

void player_run(player *self, uint32_t steps)
{
    pxr_error error;
    for (uint32_t i = 0; i < steps; i++)
        must(player_step(self, 60, NULL, &error), &error);
}

team team_open(pxr_ring *ring)
{
    pxr_error error;
    team self = {0};
    must(pxr_vector_writer_open(ring, TEAM_SIZE, PXR_AUTORESET_DISABLED, &self.writer, &error),
         &error);
    return self;
}

int64_t team_action(const team *self, uint32_t member)
{
    return pxr_vector_writer_stream(self->writer, member) << 32 | self->steps;
}

int team_step(team *self, double timeout, int64_t index[TEAM_SIZE], pxr_error *error)
{
    uint8_t obs[2][TEAM_SIZE][SCRIPT_OBS_BYTES];
    int64_t actions[TEAM_SIZE];
    float rewards[TEAM_SIZE];
    uint8_t terminated[TEAM_SIZE];
    for (uint32_t i = 0; i < TEAM_SIZE; i++) {
        actions[i] = team_action(self, i);
        rewards[i] = (float)(self->steps % 64);
        terminated[i] = ends_episode(actions[i]);
        draw_stack(actions[i], 0, obs[0][i]);
        draw_stack(actions[i], 1, obs[1][i]);
    }
    pxr_vector_step step = {.size = sizeof step,
                            .start_values = (const void *[SCRIPT_FIELDS]){obs[0]},
                            .values = (const void *[SCRIPT_FIELDS]){obs[1], actions},
                            .rewards = rewards,
                            .terminated = terminated,
                            .truncated = (uint8_t[TEAM_SIZE]){0}};
    int status = pxr_vector_writer_step(self->writer, &step, timeout, index, error);
    self->steps += status == 0;
    return status;
}

pxr_read_options read_options(uint32_t read, uint32_t batch_size, uint32_t length)
{
    pxr_read_options options = PXR_READ_OPTIONS_INIT;
    options.read = read;
    options.batch_size = batch_size;
    options.length = length;
    options.n_step = read == PXR_READ_TRANSITIONS || read == PXR_READ_GATHER ? length : 1;
    return options;
}

static void *output_for(viewer *self, uint32_t part, int32_t field, size_t item_bytes)
{
    void *memory = calloc(SCRIPT_MAX_STEPS, item_bytes);
    must(!memory, NULL);
    self->outputs[pxr_loader_find_output(self->loader, part, field)] = memory;
    return memory;
}

int viewer_open(viewer *self, pxr_ring *ring, pxr_read_options options, pxr_error *error)
{
    options.gamma = 1;
    options.parts = PXR_PART_OBS | PXR_PART_NEXT_OBS | PXR_PART_ACTION | PXR_PART_INDEX |
                    PXR_PART_REWARD | PXR_PART_TERMINATED;
    *self = (viewer){.options = options, .batch = PXR_BATCH_INIT};
    int status = pxr_loader_open(ring, &options, &self->loader, error);
    if (status)
        return status;
    self->obs = output_for(self, PXR_PART_OBS, SCRIPT_OBS, SCRIPT_OBS_BYTES);
    self->next_obs = output_for(self, PXR_PART_NEXT_OBS, SCRIPT_OBS, SCRIPT_OBS_BYTES);
    self->action = output_for(self, PXR_PART_ACTION, SCRIPT_ACTION, sizeof(int64_t));
    self->index = output_for(self, PXR_PART_INDEX, -1, sizeof(int64_t));
    self->reward = output_for(self, PXR_PART_REWARD, -1, sizeof(float));
    self->terminated = output_for(self, PXR_PART_TERMINATED, -1, sizeof(bool));
    return 0;
}

void viewer_close(viewer *self)
{
    pxr_loader_close(self->loader);
    for (size_t i = 0; i < SCRIPT_MAX_OUTPUTS; i++)
        free(self->outputs[i]);
}

/* A window may stop short where its writer died, so any length up to `longest` can be right. */
static bool item_is_whole(const viewer *self, size_t item, uint32_t longest)
{
    uint8_t expected[SCRIPT_OBS_BYTES];
    int64_t action = self->action[item];
    draw_stack(action, 0, expected);
    if (memcmp(self->obs + item * sizeof expected, expected, sizeof expected) != 0)
        return false;
    float reward = 0;
    for (uint32_t ahead = 0; ahead < longest; ahead++) {
        reward += (float)((uint32_t)(action + ahead) % 64);
        draw_stack(action, ahead + 1, expected);
        if (memcmp(self->next_obs + item * sizeof expected, expected, sizeof expected) == 0)
            return self->reward[item] == reward &&
                   self->terminated[item] == ends_episode(action + ahead);
        if (ends_episode(action + ahead))
            break;
    }
    return false;
}

static int check_batch(viewer *self, pxr_error *error)
{
    uint32_t read = self->options.read;
    bool windows = read == PXR_READ_TRANSITIONS || read == PXR_READ_GATHER;
    must(viewer_items(self) > SCRIPT_MAX_STEPS, NULL);
    int status = pxr_loader_expand(self->loader, self->outputs, NULL, error);
    for (size_t item = 0; !status && item < viewer_items(self); item++) {
        bool follows =
            item % self->batch.length == 0 || self->action[item] == self->action[item - 1] + 1;
        if (self->index[item] < 0 ||
            (follows && item_is_whole(self, item, windows ? self->options.n_step : 1)))
            continue;
        snprintf(error->message, sizeof error->message, "step %" PRId64 " is torn",
                 self->index[item]);
        status = error->code = -EILSEQ;
    }
    return status;
}

/* Every other batch is built in the viewer's own memory, so that both ways are tried. */
static void lend_in_turn(viewer *self, size_t rows)
{
    uint32_t length = self->options.length ? self->options.length : 1;
    self->lends = !self->lends;
    if (self->lends && rows * length <= SCRIPT_MAX_STEPS)
        pxr_loader_lend(self->loader, self->outputs, (uint32_t)rows, length, NULL);
}

int viewer_next(viewer *self, double timeout, pxr_error *error)
{
    lend_in_turn(self, self->options.batch_size);
    int status = pxr_loader_next(self->loader, timeout, &self->batch, error);
    return status ? status : check_batch(self, error);
}

int viewer_gather(viewer *self, const int64_t *index, size_t count, pxr_error *error)
{
    lend_in_turn(self, count);
    int status = pxr_loader_gather(self->loader, index, count, &self->batch, error);
    return status ? status : check_batch(self, error);
}

pxr_ring_stats stats_of(pxr_ring *ring)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    return stats;
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    must(memory == MAP_FAILED, NULL);
    return memory;
}

int fork_child(void)
{
    pid_t parent = getpid();
    pid_t child = fork();
    must(child < 0, NULL);
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child;
}
