/* A writer per environment, following a vector environment's automatic resets. */
#include "collector/writer.h"
#include "lib/checksum.h"
#include "lib/error.h"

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

void pxr_vector_writer_close(pxr_vector_writer *self)
{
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
            status = writer_reset(each->writer, (source){values, row}, &wait, error);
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

static step_input lane_input(const pxr_vector_writer *self, const pxr_vector_step *step,
                             uint32_t row)
{
    bool ends = resets_in_same_step(self, step, row);
    return (step_input){.from = {step->values, row},
                        .observation = {ends ? step->final_values : step->values, row},
                        .repeats = ends && !step->final_values && step->repeat_final,
                        .reward = step->rewards[row],
                        .terminated = step->terminated[row],
                        .truncated = step->truncated[row],
                        .priority = step->priorities ? &step->priorities[row] : NULL,
                        .version = pxr_ring_version(self->lanes[0].writer->out.ring)};
}

static int check_lane(const pxr_vector_writer *self, const pxr_vector_step *step, uint32_t row,
                      pxr_error *error)
{
    uint32_t env = env_of(subset_of(self, step), row);
    const lane *each = &self->lanes[env];
    step_input input = lane_input(self, step, row);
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

static int write_lane(pxr_vector_writer *self, const pxr_vector_step *step, lane *each,
                      waiter *wait, pxr_error *error)
{
    uint32_t row = self->rows_done;
    source reset = {step->values, row};
    if (!self->step_done) {
        each->index = -1;
        if (only_resets(self, step, each))
            return writer_reset(each->writer, reset, wait, error);
        step_input input = lane_input(self, step, row);
        int status =
            step->start_values
                ? writer_move_to(each->writer, (source){step->start_values, row}, wait, error)
                : 0;
        if (!status)
            status = writer_step(each->writer, &input, wait, &each->index, error);
        if (status)
            return status;
        self->step_done = true;
    }
    return resets_in_same_step(self, step, row) ? writer_reset(each->writer, reset, wait, error)
                                                : 0;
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
        digest = digest_values(writer, digest, (source){step->values, row}, false);
        digest = digest_values(writer, digest, (source){step->start_values, row}, true);
        if (resets_in_same_step(self, step, row))
            digest = digest_values(writer, digest, (source){step->final_values, row}, true);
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
    for (uint32_t row = self->rows_done + self->step_done; !status && row < named.count; row++)
        status = check_lane(self, &step, row, error);
    while (!status && self->rows_done < named.count) {
        lane *each = &self->lanes[env_of(named, self->rows_done)];
        status = write_lane(self, &step, each, &wait, error);
        if (!status) {
            each->missed_reset = each->missed_step = false;
            self->rows_done++;
            self->step_done = false;
        }
    }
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

int pxr_vector_writer_act(pxr_vector_writer *self, void *const *values, double timeout,
                          pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = 0;
    for (uint32_t env = 0; !status && env < self->count; env++)
        status = writer_ask(self->lanes[env].writer, error);
    /* After a failure too, as some may have asked. Counting too many only wakes the server early.
     */
    requests_announce(self->lanes[0].writer->out.ring, self->count);
    /* From the last, which a server that takes several batches for them answers last. */
    for (uint32_t env = self->count; !status && env--;)
        status = writer_await(self->lanes[env].writer, &wait, error);
    for (uint32_t env = 0; !status && env < self->count; env++)
        writer_take_reply(self->lanes[env].writer, values, env);
    return status;
}
