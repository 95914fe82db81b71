/* A writer per environment, following a vector environment's automatic resets. */
#include "collector/writer.h"
#include "lib/checksum.h"
#include "lib/error.h"
#include "lib/workers.h"
#include "shm/side/priorities.h"

/* A writer is fetched twice this many lanes ahead, and then what it points to. */
#define LANES_AHEAD 12

/* With no threads to share them, few rows are filled at a time, so that publishing one group
 * overlaps with fetching the next. */
#define FEW_TOGETHER 16

/* Waking a thread for less than this would cost more than it saves. */
#define SHARE_BYTES (32 * KIB)

typedef struct lane {
    pxr_writer *writer;
    int64_t index;
    uint64_t named_in; /* the latest call that listed it */
    bool missed_reset; /* its next observation is not of the episode that the writer is in */
    bool missed_step;  /* a failed call did not get to it */
} lane;

struct pxr_vector_writer {
    uint32_t count;
    uint32_t autoreset;
    uint64_t calls;
    /* How far a call got before a wait failed, so that repeating it writes nothing twice. */
    uint32_t rows_done;
    bool step_done;
    uint64_t unfinished; /* the digest of that call */
    workers *pool;
    track_tools *tools; /* for each thread but the caller, which has the writers' own */
    uint32_t helpers;   /* the number of those */
    lane lanes[];
};

/* The environments that the rows of a call's arrays belong to. With no ids, row i is the ith. */
typedef struct subset {
    const uint32_t *ids;
    uint32_t count;
} subset;

static uint32_t env_of(subset named, uint32_t row)
{
    return named.ids ? named.ids[row] : row;
}

int pxr_vector_writer_open(pxr_ring *ring, uint32_t count, uint32_t autoreset,
                           pxr_vector_writer **writer, pxr_error *error)
{
    if (count < 1 || count > PXR_MAX_STREAMS)
        return fail(error, -EINVAL, "a vector of %u environments is out of range. Use 1 to %d.",
                    count, PXR_MAX_STREAMS);
    if (autoreset > PXR_AUTORESET_DISABLED)
        return fail(error, -EINVAL,
                    "autoreset %u is unknown. Use next_step, same_step or disabled.", autoreset);
    pxr_vector_writer *self = calloc(1, sizeof *self + count * sizeof(lane));
    if (!self)
        return fail_no_memory(error, "a writer");
    *self = (pxr_vector_writer){.count = count, .autoreset = autoreset};
    int status = ring_check_writer_room(ring, count, error);
    for (uint32_t env = 0; !status && env < count; env++)
        status = writer_open(ring, env ? self->lanes[env - 1].writer : NULL,
                             &self->lanes[env].writer, error);
    if (status)
        pxr_vector_writer_close(self);
    else
        *writer = self;
    return status;
}

static void stop_threads(pxr_vector_writer *self)
{
    /* A forked child has no threads to join. */
    if (self->pool && self->lanes[0].writer->forks == fork_generation)
        workers_free(self->pool);
    for (uint32_t i = 0; i < self->helpers; i++)
        track_tools_free(&self->tools[i]);
    free(self->tools);
    self->pool = NULL;
    self->tools = NULL;
    self->helpers = 0;
}

int pxr_vector_writer_set_threads(pxr_vector_writer *self, uint32_t threads, pxr_error *error)
{
    const pxr_writer *first = self->lanes[0].writer;
    const pxr_ring *ring = first->out.ring;
    if (threads < 1 || threads > PXR_MAX_THREADS)
        return fail(error, -EINVAL, "threads=%u is out of range. Use 1 to %d.", threads,
                    PXR_MAX_THREADS);
    int status = writer_check_owner(first, error);
    if (status)
        return status;
    stop_threads(self);
    threads = (uint32_t)min_u64(threads, min_u64(self->count, MOST_TOGETHER));
    if (threads == 1 || !first->has_frames)
        return 0;
    self->tools = calloc(threads - 1, sizeof *self->tools);
    bool allocated = self->tools;
    while (allocated && self->helpers < threads - 1)
        allocated = track_tools_init(&self->tools[self->helpers++], pxr_ring_schema(ring),
                                     ring_get_facts(ring).level);
    return allocated ? workers_create(threads, &self->pool, error)
                     : fail_no_memory(error, "a writer's threads");
}

void pxr_vector_writer_close(pxr_vector_writer *self)
{
    if (self)
        stop_threads(self);
    for (uint32_t env = 0; self && env < self->count; env++)
        pxr_writer_close(self->lanes[env].writer);
    free(self);
}

int64_t pxr_vector_writer_stream(const pxr_vector_writer *self, uint32_t env)
{
    return env < self->count ? pxr_writer_stream(self->lanes[env].writer) : -1;
}

int64_t pxr_vector_writer_place(pxr_vector_writer *self, uint32_t env)
{
    if (env >= self->count || self->lanes[env].writer->episode == EPISODE_NONE)
        return -1;
    self->lanes[env].writer->keeps_last = true;
    return stream_last_place(&self->lanes[env].writer->out);
}

static bool is_half_written(const pxr_vector_writer *self)
{
    return self->rows_done || self->step_done;
}

static int check_subset(pxr_vector_writer *self, subset named, pxr_error *error)
{
    self->calls++;
    for (uint32_t row = 0; named.ids && row < named.count; row++) {
        uint32_t env = named.ids[row];
        if (env >= self->count)
            return fail(error, -EINVAL, "env_id %u is out of range. Use 0 to %u.", env,
                        self->count - 1);
        if (self->lanes[env].named_in == self->calls)
            return fail(error, -EINVAL, "env_id has %u twice. Name each environment once.", env);
        self->lanes[env].named_in = self->calls;
    }
    return 0;
}

static int reset_lanes(pxr_vector_writer *self, const void *const *values, subset named,
                       const uint8_t *mask, double timeout, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = writer_check_observation(self->lanes[0].writer, values, error);
    if (!status)
        status = check_subset(self, named, error);
    if (status)
        return status;
    for (uint32_t env = 0; is_half_written(self) && env < self->count; env++) {
        const lane *each = &self->lanes[env];
        if (each->missed_step && (named.ids ? each->named_in != self->calls : mask && !mask[env]))
            return fail(error, -EINVAL,
                        "the last step failed before environment %u was stored. Repeat it, or "
                        "reset every environment.",
                        env);
    }
    self->rows_done = 0;
    self->step_done = false;
    for (uint32_t row = 0; row < named.count; row++) {
        lane *each = &self->lanes[env_of(named, row)];
        if (mask && !mask[row])
            continue;
        if (!status)
            status = writer_reset(each->writer, source_of(values, row), &wait, error);
        each->missed_reset = status != 0;
        each->missed_step = false;
    }
    return status;
}

int pxr_vector_writer_reset(pxr_vector_writer *self, const void *const *values, const uint8_t *mask,
                            double timeout, pxr_error *error)
{
    return reset_lanes(self, values, (subset){NULL, self->count}, mask, timeout, error);
}

int pxr_vector_writer_reset_some(pxr_vector_writer *self, const void *const *values,
                                 const uint32_t *env_ids, uint32_t count, double timeout,
                                 pxr_error *error)
{
    subset named = {env_ids, env_ids ? count : self->count};
    return reset_lanes(self, values, named, NULL, timeout, error);
}

static subset subset_of(const pxr_vector_writer *self, const pxr_vector_step *step)
{
    return (subset){step->env_ids, step->env_ids ? step->env_count : self->count};
}

static bool resets_in_same_step(const pxr_vector_writer *self, const pxr_vector_step *step,
                                uint32_t row)
{
    return !step->start_values && self->autoreset == PXR_AUTORESET_SAME_STEP &&
           (step->terminated[row] || step->truncated[row]);
}

static bool only_resets(const pxr_vector_writer *self, const pxr_vector_step *step,
                        const lane *each)
{
    return !step->start_values && self->autoreset == PXR_AUTORESET_NEXT_STEP &&
           each->writer->episode == EPISODE_ENDED;
}

/* Member by member: a whole struct would be built on the stack, and stall when it is copied. */
static inline void take_input(step_input *input, const pxr_vector_writer *self,
                              const pxr_vector_step *step, uint32_t row, uint64_t version)
{
    bool ends = resets_in_same_step(self, step, row);
    input->from = source_of(step->values, row);
    input->observation = source_of(ends ? step->final_values : step->values, row);
    input->repeats = ends && !step->final_values && step->repeat_final;
    input->mutable_values = NULL;
    input->reward = step->rewards[row];
    input->terminated = step->terminated[row];
    input->truncated = step->truncated[row];
    input->priority = step->priorities ? &step->priorities[row] : NULL;
    input->version = version;
}

static int check_lane(const pxr_vector_writer *self, const pxr_vector_step *step, uint32_t row,
                      uint64_t version, pxr_error *error)
{
    uint32_t env = env_of(subset_of(self, step), row);
    const lane *each = &self->lanes[env];
    step_input input;
    take_input(&input, self, step, row, version);
    if (only_resets(self, step, each))
        return 0;
    if (each->missed_reset && !step->start_values)
        return fail(error, -EINVAL,
                    "the last reset failed before environment %u was stored. Repeat that reset.",
                    env);
    if (!input.observation.values && !input.repeats)
        return fail(error, -EINVAL,
                    "environment %u ended, but its final observation is missing. In same_step "
                    "mode, pass the info that holds final_obs.",
                    env);
    int status = writer_check_step(each->writer, &input, error);
    if (status)
        return status;
    return step->start_values ? writer_check_observation(each->writer, step->start_values, error)
                              : writer_check_in_episode(each->writer, error);
}

static lane *lane_at(pxr_vector_writer *self, const pxr_vector_step *step, uint32_t row)
{
    return &self->lanes[env_of(subset_of(self, step), row)];
}

/* Once one lane has passed with no reply, most others can differ only in their state. */
static int check_lanes(pxr_vector_writer *self, const pxr_vector_step *step, uint64_t version,
                       pxr_error *error)
{
    uint32_t end = subset_of(self, step).count;
    bool is_complete = false;
    int status = 0;
    for (uint32_t row = self->rows_done + self->step_done; !status && row < end; row++) {
        const lane *each = lane_at(self, step, row);
        bool is_plain = writer_in_episode(each->writer) && !each->missed_reset &&
                        !resets_in_same_step(self, step, row);
        if (is_plain && is_complete) {
            status = step->priorities ? priority_check(step->priorities[row], row, error) : 0;
        } else {
            status = check_lane(self, step, row, version, error);
            is_complete |= is_plain && !each->writer->has_reply;
        }
    }
    return status;
}

/* Consecutive rows of a call, which are filled first and then published in order. */
typedef struct group {
    pxr_vector_writer *of;
    const pxr_vector_step *step;
    uint64_t version;
    uint32_t first;
    uint32_t count;
    bool filled[MOST_TOGETHER];
    pxr_writer *writers[MOST_TOGETHER];
    step_input inputs[MOST_TOGETHER];
} group;

/* A lane that must reset first, or needs a block, is left for its turn. */
static void fill_rows(void *context, size_t begin, size_t end, uint32_t worker)
{
    group *rows = context;
    pxr_vector_writer *self = rows->of;
    const pxr_vector_step step = *rows->step;
    subset named = subset_of(self, &step);
    uint32_t fetched = self->pool ? 0 : named.count;
    track_tools *tools = worker ? &self->tools[worker - 1] : self->lanes[0].writer->tools;
    for (size_t i = begin; i < end; i++) {
        uint32_t row = rows->first + (uint32_t)i;
        pxr_writer *writer = rows->writers[i] = self->lanes[env_of(named, row)].writer;
        if (row + 2 * LANES_AHEAD < fetched)
            prefetch_bytes(self->lanes[env_of(named, row + 2 * LANES_AHEAD)].writer,
                           sizeof *writer);
        if (row + LANES_AHEAD < fetched)
            stream_prefetch(&self->lanes[env_of(named, row + LANES_AHEAD)].writer->out);
        take_input(&rows->inputs[i], self, &step, row, rows->version);
        bool continues = step.start_values
                             ? writer_is_at(writer, tools, source_of(step.start_values, row))
                             : writer_in_episode(writer);
        rows->filled[i] = continues && writer_fill(writer, tools, &rows->inputs[i]);
    }
}

/* Reset the lane whose step is done, if its episode ended here, and go on to the next. */
static int finish_lane(pxr_vector_writer *self, const pxr_vector_step *step, waiter *wait,
                       pxr_error *error)
{
    uint32_t row = self->rows_done;
    lane *each = lane_at(self, step, row);
    self->step_done = true;
    int status = resets_in_same_step(self, step, row)
                     ? writer_reset(each->writer, source_of(step->values, row), wait, error)
                     : 0;
    if (status)
        return status;
    each->missed_reset = each->missed_step = false;
    self->rows_done++;
    self->step_done = false;
    return 0;
}

static int write_alone(pxr_vector_writer *self, const pxr_vector_step *step,
                       const step_input *input, waiter *wait, pxr_error *error)
{
    uint32_t row = self->rows_done;
    lane *each = lane_at(self, step, row);
    int status = 0;
    each->index = -1;
    if (only_resets(self, step, each)) {
        status = writer_reset(each->writer, source_of(step->values, row), wait, error);
    } else {
        if (step->start_values)
            status = writer_move_to(each->writer, source_of(step->start_values, row), wait, error);
        if (!status)
            status = writer_step(each->writer, input, wait, &each->index, error);
    }
    return status ? status : finish_lane(self, step, wait, error);
}

/* Publish the filled rows that come next. A reset may wait, so they end with the first. */
static int publish_filled(pxr_vector_writer *self, group *rows, waiter *wait, pxr_error *error)
{
    const pxr_vector_step *step = rows->step;
    uint32_t at = self->rows_done - rows->first;
    uint32_t count = 1;
    uint64_t ticket;
    while (at + count < rows->count && rows->filled[at + count] &&
           !resets_in_same_step(self, step, self->rows_done + count - 1))
        count++;
    int status = writers_publish(&rows->writers[at], &rows->inputs[at], &count, &ticket, error);
    if (status)
        return status == -EAGAIN ? stream_wait(&rows->writers[at]->out, wait, error) : status;
    subset named = subset_of(self, step);
    for (uint32_t i = 0, row = self->rows_done; i < count; i++, row++) {
        lane *each = &self->lanes[env_of(named, row)];
        each->index = (int64_t)(ticket + i);
        each->missed_reset = each->missed_step = false;
        rows->filled[at + i] = false;
    }
    self->rows_done += count - 1;
    return finish_lane(self, step, wait, error);
}

static int write_group(pxr_vector_writer *self, group *rows, waiter *wait, pxr_error *error)
{
    const pxr_vector_step *step = rows->step;
    const lane *first = lane_at(self, step, self->rows_done);
    rows->first = self->rows_done;
    rows->count = (uint32_t)min_u64(subset_of(self, step).count - rows->first,
                                    self->pool ? MOST_TOGETHER : FEW_TOGETHER);
    /* A reset needs no room, so it must not wait for any. */
    if (only_resets(self, step, first))
        return write_alone(self, step, NULL, wait, error);
    int status = writer_admit(first->writer, &rows->count, error);
    if (status)
        return status == -EAGAIN ? stream_wait(&first->writer->out, wait, error) : status;
    if (self->pool) {
        size_t grain = SHARE_BYTES / pxr_ring_schema(first->writer->out.ring)->step_bytes + 1;
        workers_run(self->pool, rows->count, grain, fill_rows, rows);
    } else {
        fill_rows(rows, 0, rows->count, 0);
    }
    for (uint32_t at = 0; !status && at < rows->count; at = self->rows_done - rows->first)
        status = rows->filled[at] ? publish_filled(self, rows, wait, error)
                                  : write_alone(self, step, &rows->inputs[at], wait, error);
    for (uint32_t i = 0; status && i < rows->count; i++) {
        if (rows->filled[i])
            writer_drop(rows->writers[i]);
    }
    return status;
}

static uint64_t digest_values(const pxr_writer *writer, uint64_t digest, source from,
                              bool observations_only)
{
    for (uint32_t i = 0; from.values && i < writer->field_count; i++) {
        const field *each = &writer->fields[i];
        const uint8_t *array = from.values[i];
        if (array && (!observations_only || each->spec.role == PXR_OBSERVATION))
            digest = checksum(digest, array + from.position * each->bytes, each->bytes);
    }
    return digest;
}

static uint64_t digest_step(const pxr_vector_writer *self, const pxr_vector_step *step)
{
    const pxr_writer *writer = self->lanes[0].writer;
    subset named = subset_of(self, step);
    uint64_t digest = checksum(0, step->rewards, named.count * sizeof *step->rewards);
    digest = checksum(digest, step->terminated, named.count);
    digest = checksum(digest, step->truncated, named.count);
    if (step->priorities)
        digest = checksum(digest, step->priorities, named.count * sizeof *step->priorities);
    if (named.ids)
        digest = checksum(digest, named.ids, named.count * sizeof *named.ids);
    for (uint32_t row = 0; row < named.count; row++) {
        digest = digest_values(writer, digest, source_of(step->values, row), false);
        digest = digest_values(writer, digest, source_of(step->start_values, row), true);
        if (resets_in_same_step(self, step, row))
            digest = digest_values(writer, digest, source_of(step->final_values, row), true);
    }
    return digest;
}

static void note_unfinished(pxr_vector_writer *self, const pxr_vector_step *step)
{
    subset named = subset_of(self, step);
    self->unfinished = digest_step(self, step);
    for (uint32_t row = self->rows_done; row < named.count; row++)
        self->lanes[env_of(named, row)].missed_step = true;
}

int pxr_vector_writer_step(pxr_vector_writer *self, const pxr_vector_step *given, double timeout,
                           int64_t *index, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = check_started(given, "pxr_vector_step", error);
    if (status)
        return status;
    pxr_vector_step step = *given;
    if (!step.rewards || !step.terminated || !step.truncated)
        return fail(error, -EINVAL, "rewards, terminated or truncated is NULL. Give all three.");
    subset named = subset_of(self, &step);
    status = writer_check_observation(self->lanes[0].writer, step.values, error);
    if (!status)
        status = check_subset(self, named, error);
    bool resumes = is_half_written(self);
    if (!status && resumes && digest_step(self, &step) != self->unfinished)
        return fail(error, -EINVAL,
                    "the last step failed when %u of %u environments were stored, and this one has "
                    "other data. Repeat that step to finish it, or reset every environment.",
                    self->rows_done + self->step_done, named.count);
    group rows; /* too large to clear */
    rows.of = self;
    rows.step = &step;
    rows.version = pxr_ring_version(self->lanes[0].writer->out.ring);
    if (!status)
        status = check_lanes(self, &step, rows.version, error);
    if (!status && self->step_done)
        status = finish_lane(self, &step, &wait, error);
    while (!status && self->rows_done < named.count)
        status = write_group(self, &rows, &wait, error);
    if (status && !resumes && is_half_written(self))
        note_unfinished(self, &step);
    if (status)
        return status;
    self->rows_done = 0;
    for (uint32_t row = 0; index && row < named.count; row++)
        index[row] = self->lanes[env_of(named, row)].index;
    return 0;
}

int pxr_vector_writer_flush(pxr_vector_writer *self, pxr_error *error)
{
    int status = 0;
    for (uint32_t env = 0; !status && env < self->count; env++)
        status = pxr_writer_flush(self->lanes[env].writer, error);
    return status;
}

static int ask_lanes(pxr_vector_writer *self, subset named, pxr_error *error)
{
    uint32_t asked = 0;
    int status = check_subset(self, named, error);
    for (uint32_t row = 0; !status && row < named.count; row++) {
        pxr_writer *writer = self->lanes[env_of(named, row)].writer;
        bool was_open = writer->asking.open;
        status = writer_ask(writer, error);
        asked += !status && !was_open;
    }
    /* After a failure too, as some may have asked. */
    if (asked)
        requests_announce(self->lanes[0].writer->out.ring, asked);
    return status;
}

int pxr_vector_writer_ask(pxr_vector_writer *self, const uint32_t *env_ids, uint32_t count,
                          pxr_error *error)
{
    return ask_lanes(self, (subset){env_ids, env_ids ? count : self->count}, error);
}

int pxr_vector_writer_act_some(pxr_vector_writer *self, void *const *values,
                               const uint32_t *env_ids, uint32_t count, double timeout,
                               pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    subset named = {env_ids, env_ids ? count : self->count};
    int status = ask_lanes(self, named, error);
    /* From the last, which a server that takes several batches for them answers last. */
    for (uint32_t row = named.count; !status && row--;)
        status = writer_await(self->lanes[env_of(named, row)].writer, &wait, error);
    for (uint32_t row = 0; !status && row < named.count; row++)
        writer_take_reply(self->lanes[env_of(named, row)].writer, values, row);
    return status;
}

int pxr_vector_writer_act(pxr_vector_writer *self, void *const *values, double timeout,
                          pxr_error *error)
{
    return pxr_vector_writer_act_some(self, values, NULL, 0, timeout, error);
}
