/* A writer per environment, following a vector environment's automatic resets. */
#include "collector/writer.h"
#include "lib/checksum.h"
#include "lib/error.h"

typedef struct lane {
    pxr_writer *writer;
    int64_t index;
    bool missed_reset; /* its next observation is not of the episode that the writer is in */
} lane;

struct pxr_vector_writer {
    uint32_t count;
    uint32_t autoreset;
    /* How far a call got before a wait failed, so that repeating it writes nothing twice. */
    uint32_t lanes_done;
    bool step_done;
    uint64_t unfinished; /* the digest of that call */
    lane lanes[];
};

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

static bool is_half_written(const pxr_vector_writer *self)
{
    return self->lanes_done || self->step_done;
}

int pxr_vector_writer_reset(pxr_vector_writer *self, const void *const *values, const uint8_t *mask,
                            double timeout, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = writer_check_observation(self->lanes[0].writer, values, error);
    if (status)
        return status;
    for (uint32_t env = self->lanes_done; mask && is_half_written(self) && env < self->count;
         env++) {
        if (!mask[env])
            return fail(error, -EINVAL,
                        "the last step failed before environment %u was stored. Repeat it, or "
                        "reset every environment.",
                        env);
    }
    self->lanes_done = 0;
    self->step_done = false;
    for (uint32_t env = 0; env < self->count; env++) {
        lane *each = &self->lanes[env];
        if (mask && !mask[env])
            continue;
        if (!status)
            status = writer_reset(each->writer, (source){values, env}, &wait, error);
        each->missed_reset = status != 0;
    }
    return status;
}

static bool resets_in_same_step(const pxr_vector_writer *self, const pxr_vector_step *step,
                                uint32_t env)
{
    return !step->start_values && self->autoreset == PXR_AUTORESET_SAME_STEP &&
           (step->terminated[env] || step->truncated[env]);
}

static bool only_resets(const pxr_vector_writer *self, const pxr_vector_step *step, uint32_t env)
{
    return !step->start_values && self->autoreset == PXR_AUTORESET_NEXT_STEP &&
           self->lanes[env].writer->episode == EPISODE_ENDED;
}

static step_input lane_input(const pxr_vector_writer *self, const pxr_vector_step *step,
                             uint32_t env)
{
    return (step_input){
        .from = {step->values, env},
        .observation = {resets_in_same_step(self, step, env) ? step->final_values : step->values,
                        env},
        .reward = step->rewards[env],
        .terminated = step->terminated[env],
        .truncated = step->truncated[env],
        .priority = step->priorities ? &step->priorities[env] : NULL,
        .version = pxr_ring_version(self->lanes[env].writer->out.ring)};
}

static int check_lane(const pxr_vector_writer *self, const pxr_vector_step *step, uint32_t env,
                      pxr_error *error)
{
    const pxr_writer *writer = self->lanes[env].writer;
    step_input input = lane_input(self, step, env);
    if (only_resets(self, step, env))
        return 0;
    if (self->lanes[env].missed_reset && !step->start_values)
        return fail(error, -EINVAL,
                    "the last reset failed before environment %u was stored. Repeat that reset.",
                    env);
    if (!input.observation.values)
        return fail(error, -EINVAL,
                    "environment %u ended, but its final observation is missing. In same_step "
                    "mode, pass the info that holds final_obs.",
                    env);
    int status = writer_check_step(writer, &input, error);
    if (status)
        return status;
    return step->start_values ? writer_check_observation(writer, step->start_values, error)
                              : writer_check_in_episode(writer, error);
}

static int write_lane(pxr_vector_writer *self, const pxr_vector_step *step, uint32_t env,
                      waiter *wait, pxr_error *error)
{
    lane *each = &self->lanes[env];
    source reset = {step->values, env};
    if (!self->step_done) {
        each->index = -1;
        if (only_resets(self, step, env))
            return writer_reset(each->writer, reset, wait, error);
        step_input input = lane_input(self, step, env);
        int status =
            step->start_values
                ? writer_move_to(each->writer, (source){step->start_values, env}, wait, error)
                : 0;
        if (!status)
            status = writer_step(each->writer, &input, wait, &each->index, error);
        if (status)
            return status;
        self->step_done = true;
    }
    return resets_in_same_step(self, step, env) ? writer_reset(each->writer, reset, wait, error)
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
    uint64_t digest = checksum(0, step->rewards, self->count * sizeof *step->rewards);
    digest = checksum(digest, step->terminated, self->count);
    digest = checksum(digest, step->truncated, self->count);
    if (step->priorities)
        digest = checksum(digest, step->priorities, self->count * sizeof *step->priorities);
    for (uint32_t env = 0; env < self->count; env++) {
        const pxr_writer *writer = self->lanes[env].writer;
        digest = digest_values(writer, digest, (source){step->values, env}, false);
        digest = digest_values(writer, digest, (source){step->start_values, env}, true);
        if (resets_in_same_step(self, step, env))
            digest = digest_values(writer, digest, (source){step->final_values, env}, true);
    }
    return digest;
}

int pxr_vector_writer_step(pxr_vector_writer *self, const pxr_vector_step *given, double timeout,
                           int64_t *index, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    pxr_vector_step step = PXR_VECTOR_STEP_INIT;
    int status = struct_import(&step, sizeof step, given, "pxr_vector_step", error);
    if (status)
        return status;
    if (!step.rewards || !step.terminated || !step.truncated)
        return fail(error, -EINVAL, "rewards, terminated or truncated is NULL. Give all three.");
    status = writer_check_observation(self->lanes[0].writer, step.values, error);
    bool resumes = is_half_written(self);
    if (!status && resumes && digest_step(self, &step) != self->unfinished)
        return fail(error, -EINVAL,
                    "the last step failed when %u of %u environments were stored, and this one has "
                    "other data. Repeat that step to finish it, or reset every environment.",
                    self->lanes_done + self->step_done, self->count);
    for (uint32_t env = self->lanes_done + self->step_done; !status && env < self->count; env++)
        status = check_lane(self, &step, env, error);
    while (!status && self->lanes_done < self->count) {
        status = write_lane(self, &step, self->lanes_done, &wait, error);
        if (!status) {
            self->lanes[self->lanes_done++].missed_reset = false;
            self->step_done = false;
        }
    }
    if (status && !resumes && is_half_written(self))
        self->unfinished = digest_step(self, &step);
    if (status)
        return status;
    self->lanes_done = 0;
    for (uint32_t env = 0; index && env < self->count; env++)
        index[env] = self->lanes[env].index;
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
    for (uint32_t env = 0; !status && env < self->count; env++)
        status = writer_await(self->lanes[env].writer, &wait, error);
    for (uint32_t env = 0; !status && env < self->count; env++)
        writer_take_reply(self->lanes[env].writer, values, env);
    return status;
}
