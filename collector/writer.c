#include "collector/writer.h"

#include "lib/error.h"
#include "shm/side/columns.h"
#include "shm/side/limiter.h"
#include "shm/side/priorities.h"

static void writer_free(pxr_writer *self)
{
    for (uint32_t i = 0; self->tracks && i < self->field_count; i++)
        track_free(&self->tracks[i]);
    if (self->owns_tools) {
        track_tools_free(self->tools);
        free(self->tools);
    }
    free(self->tracks);
    free(self->last_row);
    free(self->replied);
    free(self);
}

static bool allocate_buffers(pxr_writer *self, const pxr_ring *ring, const pxr_writer *sibling)
{
    const pxr_schema *schema = pxr_ring_schema(ring);
    ring_facts facts = ring_get_facts(ring);
    self->fields = schema->fields.items;
    self->field_count = pxr_schema_count(schema);
    self->layout = facts.row;
    self->tracks = calloc(self->field_count, sizeof *self->tracks);
    self->replied = calloc(self->field_count, sizeof *self->replied);
    self->last_row = calloc(1, max_u64(facts.row->bytes, facts.row->reply_end));
    self->tools = sibling ? sibling->tools : calloc(1, sizeof *self->tools);
    self->owns_tools = self->tools && !sibling;
    bool allocated = self->tracks && self->replied && self->last_row && self->tools &&
                     (sibling || track_tools_init(self->tools, schema, facts.level));
    for (uint32_t i = 0; allocated && i < self->field_count; i++)
        allocated = !self->fields[i].frame_bytes || track_init(&self->tracks[i], &self->fields[i]);
    return allocated;
}

int writer_open(pxr_ring *ring, const pxr_writer *sibling, pxr_writer **writer, pxr_error *error)
{
    pxr_writer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a writer");
    int status = allocate_buffers(self, ring, sibling)
                     ? stream_open(&self->out, ring, sibling ? &sibling->out : NULL, error)
                     : fail_no_memory(error, "a writer");
    if (status) {
        writer_free(self);
        return status;
    }
    self->asking.client = &self->out;
    self->forks = fork_generation;
    ring_retain(ring);
    *writer = self;
    return 0;
}

int pxr_writer_open(pxr_ring *ring, pxr_writer **writer, pxr_error *error)
{
    return writer_open(ring, NULL, writer, error);
}

void pxr_writer_close(pxr_writer *self)
{
    if (!self)
        return;
    if (self->forks == fork_generation)
        stream_close(&self->out);
    pxr_ring_close(self->out.ring);
    writer_free(self);
}

int64_t pxr_writer_stream(const pxr_writer *self)
{
    return (int64_t)self->out.id;
}

int writer_check_owner(const pxr_writer *self, pxr_error *error)
{
    return self->forks == fork_generation ? 0 : fail_inherited(error, "writer");
}

static int check_values(const pxr_writer *self, const void *const *values, bool observations,
                        pxr_error *error)
{
    for (uint32_t i = 0; i < self->field_count; i++) {
        const field_spec *spec = &self->fields[i].spec;
        if ((spec->role == PXR_OBSERVATION) == observations &&
            !(values && (values[i] || spec->is_mutable)) &&
            !(values && self->has_reply && self->replied[i]))
            return fail(error, -EINVAL, "field \"%s\" has no value. Give one with every %s.",
                        spec->name, observations ? "observation" : "step");
    }
    return writer_check_owner(self, error);
}

int writer_check_observation(const pxr_writer *self, const void *const *values, pxr_error *error)
{
    return check_values(self, values, true, error);
}

int writer_check_step(const pxr_writer *self, const step_input *step, pxr_error *error)
{
    int status = step->repeats ? 0 : check_values(self, step->observation.values, true, error);
    if (!status)
        status = check_values(self, step->from.values, false, error);
    if (!status && step->version > PXR_MAX_WEIGHTS_VERSION)
        status = fail(error, -EINVAL, "version %llu is past the limit of %u. Set a smaller one.",
                      (unsigned long long)step->version, PXR_MAX_WEIGHTS_VERSION);
    if (!status && step->priority)
        status = priority_check(*step->priority, step->from.position, error);
    return status;
}

int writer_check_in_episode(const pxr_writer *self, pxr_error *error)
{
    if (writer_in_episode(self))
        return 0;
    return fail(error, -EINVAL,
                "%s on stream %lld. Call reset() with the next episode's first observation.",
                self->episode == EPISODE_ENDED ? "the episode has ended" : "no episode has started",
                (long long)self->out.id);
}

static const uint8_t *value_of(const pxr_writer *self, source from, uint32_t index)
{
    const uint8_t *array = from.values[index];
    return array ? array + from.position * self->fields[index].bytes : NULL;
}

static bool is_small_observation(const field *each)
{
    return each->spec.role == PXR_OBSERVATION && !each->frame_bytes;
}

static void receive(pxr_writer *self, source observation, bool continues)
{
    for (uint32_t i = 0; i < self->field_count; i++) {
        if (!self->fields[i].frame_bytes)
            continue;
        track_receive(&self->tracks[i], self->tools, value_of(self, observation, i));
        self->tracks[i].shifted = continues && track_matches(&self->tracks[i], 1);
    }
}

static void accept(pxr_writer *self, const source *observation)
{
    for (uint32_t i = 0; observation && i < self->field_count; i++) {
        if (self->fields[i].frame_bytes)
            track_accept(&self->tracks[i]);
        else if (is_small_observation(&self->fields[i]))
            memcpy(self->last_row + self->layout->offsets[i], value_of(self, *observation, i),
                   self->fields[i].bytes);
    }
    self->has_reply = false;
    mailbox_withdraw(&self->asking);
}

static void forget_from(pxr_writer *self, uint32_t offset)
{
    for (uint32_t i = 0; i < self->field_count; i++)
        track_forget(&self->tracks[i], offset);
}

static void drop_row(pxr_writer *self)
{
    stream_rewind(&self->out);
    forget_from(self, self->out.data_bytes);
}

/* Put the received observation, or with NULL the last one, in the next row. NULL if it is full. */
static uint8_t *fill_row(pxr_writer *self, const source *observation)
{
    uint8_t *row = stream_row(&self->out);
    for (uint32_t i = 0; row && i < self->field_count; i++) {
        uint32_t offset = self->layout->offsets[i];
        row_frames frames;
        if (is_small_observation(&self->fields[i])) {
            memcpy(row + offset,
                   observation ? value_of(self, *observation, i) : self->last_row + offset,
                   self->fields[i].bytes);
        } else if (!self->fields[i].frame_bytes) {
            if (!self->fields[i].spec.is_mutable)
                memset(row + offset, 0, self->fields[i].bytes);
        } else if (track_store(&self->tracks[i], self->tools, &self->out, observation, &frames)) {
            memcpy(row + offset, &frames, sizeof frames);
        } else {
            drop_row(self);
            return NULL;
        }
    }
    return row;
}

static void copy_action(const pxr_writer *self, uint8_t *to, const uint8_t *from)
{
    for (uint32_t i = 0; i < self->field_count; i++) {
        if (self->fields[i].spec.role == PXR_ACTION)
            memcpy(to + self->layout->offsets[i], from + self->layout->offsets[i],
                   self->fields[i].bytes);
    }
}

/* The same, going on to a new block if need be. Any two rows fit in an empty one. */
static int place_row(pxr_writer *self, const source *observation, bool continues, uint8_t **row,
                     pxr_error *error)
{
    *row = fill_row(self, observation);
    if (*row)
        return 0;
    /* Row 0 repeats the action too, as a client whose step then fails may ask from there. */
    block_view full = {self->out.memory, self->out.block_bytes, self->layout};
    if (continues && self->out.memory && self->out.rows)
        copy_action(self, self->last_row, view_row(&full, self->out.rows - 1));
    int status = stream_next_block(&self->out, error);
    if (status)
        return status;
    forget_from(self, 0);
    if (continues) {
        copy_action(self, fill_row(self, NULL), self->last_row);
        stream_commit_observation(&self->out, self->episode == EPISODE_FRESH);
    }
    *row = fill_row(self, observation);
    return 0;
}

/* A key of its own would cost a short stream more than all its steps. */
static void inherit_keys(pxr_writer *self)
{
    block_view view = {self->out.memory, self->out.block_bytes, self->layout};
    unpacker keys;
    bool usable = unpacker_init(&keys, pxr_ring_schema(self->out.ring)) && self->out.rows;
    for (uint32_t i = 0; usable && i < self->field_count; i++) {
        frame_ref frames[PXR_MAX_STACK];
        const field *each = &self->fields[i];
        if (each->frame_bytes && view_frames(&view, self->out.rows - 1, i, each, frames))
            track_inherit_key(&self->tracks[i], &keys, &view, frames[each->spec.stack - 1].key);
    }
    unpacker_free(&keys);
}

static int try_reset(pxr_writer *self, source observation, pxr_error *error)
{
    uint8_t *row;
    int status = stream_check_running(&self->out, error);
    if (status)
        return status;
    if (stream_inherit_block(&self->out))
        inherit_keys(self);
    receive(self, observation, false);
    status = place_row(self, &observation, self->keeps_last, &row, error);
    if (status)
        return status;
    stream_commit_observation(&self->out, true);
    accept(self, &observation);
    self->last_reward = 0;
    if (self->episode == EPISODE_RUNNING)
        stream_announce_episode(&self->out);
    self->episode = EPISODE_FRESH;
    return 0;
}

int writer_reset(pxr_writer *self, source observation, waiter *wait, pxr_error *error)
{
    int status;
    while ((status = try_reset(self, observation, error)) == -EAGAIN &&
           !(status = stream_wait(&self->out, wait, error))) {
    }
    return status;
}

static bool is_at(pxr_writer *self, source observation)
{
    receive(self, observation, false);
    for (uint32_t i = 0; i < self->field_count; i++) {
        const field *each = &self->fields[i];
        if (each->frame_bytes ? !track_matches(&self->tracks[i], 0)
                              : is_small_observation(each) &&
                                    memcmp(self->last_row + self->layout->offsets[i],
                                           value_of(self, observation, i), each->bytes) != 0)
            return false;
    }
    return true;
}

int writer_move_to(pxr_writer *self, source observation, waiter *wait, pxr_error *error)
{
    if (writer_in_episode(self) && is_at(self, observation))
        return 0;
    /* The reply was asked for with this step in mind. */
    bool has_reply = self->has_reply;
    int status = writer_reset(self, observation, wait, error);
    self->has_reply = has_reply;
    return status;
}

/* NULL only for a mutable extra. */
static const uint8_t *given_or_replied(const pxr_writer *self, const step_input *step,
                                       uint32_t number)
{
    const uint8_t *value = value_of(self, step->from, number);
    bool replied = !value && self->has_reply && self->replied[number];
    return replied ? self->last_row + self->layout->offsets[number] : value;
}

static void store_columns(pxr_writer *self, const step_input *step, uint64_t ticket)
{
    cursor at = {.block = self->out.block, .row = self->out.rows, .header.ticket = ticket};
    uint32_t spare = column_spare_of_seat(self->out.seat);
    priority_install(self->out.ring, ticket, step->priority);
    if (step->mutable_values) {
        step_set_values(self->out.ring, spare, &at, step->mutable_values);
        return;
    }
    for (uint32_t i = 0; i < self->field_count; i++) {
        const field_spec *spec = &self->fields[i].spec;
        if (!spec->is_mutable)
            continue;
        const void *value = &step->reward;
        if (spec->role == PXR_REWARD || (value = given_or_replied(self, step, i)))
            step_set_value(self->out.ring, spare, i, &at, value);
    }
}

static int try_step(pxr_writer *self, const step_input *step, int64_t *index, pxr_error *error)
{
    uint8_t *row;
    int status = stream_admit(&self->out, error);
    if (!status)
        status = limiter_admit_writer(&self->out);
    if (status)
        return status;
    const source *observation = step->repeats ? NULL : &step->observation;
    if (observation)
        receive(self, *observation, true);
    status = place_row(self, observation, true, &row, error);
    if (status)
        return status;
    for (uint32_t i = 0; i < self->field_count; i++) {
        if (self->fields[i].spec.role == PXR_OBSERVATION || self->fields[i].spec.is_mutable)
            continue;
        memcpy(row + self->layout->offsets[i], given_or_replied(self, step, i),
               self->fields[i].bytes);
    }
    row_header header = {
        .reward = step->reward,
        .version =
            self->has_reply && self->reply_version ? self->reply_version : (uint32_t)step->version,
        .flags = (self->episode == EPISODE_FRESH ? ROW_FIRST : 0) |
                 (step->terminated ? ROW_TERMINATED : 0) | (step->truncated ? ROW_TRUNCATED : 0)};
    uint64_t ticket;
    status = stream_begin_step(&self->out, &ticket, error);
    if (status) {
        drop_row(self);
        return status;
    }
    header.ticket = ticket;
    store_columns(self, step, ticket);
    stream_commit_step(&self->out, header);
    if (index)
        *index = (int64_t)ticket;
    accept(self, observation);
    self->last_reward = step->reward;
    self->episode = step->terminated || step->truncated ? EPISODE_ENDED : EPISODE_RUNNING;
    if (self->episode == EPISODE_ENDED)
        stream_announce_episode(&self->out);
    return 0;
}

int writer_step(pxr_writer *self, const step_input *step, waiter *wait, int64_t *index,
                pxr_error *error)
{
    int status;
    while ((status = try_step(self, step, index, error)) == -EAGAIN &&
           !(status = stream_wait(&self->out, wait, error))) {
    }
    return status;
}

int pxr_writer_reset(pxr_writer *self, const void *const *values, double timeout, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = writer_check_observation(self, values, error);
    return status ? status : writer_reset(self, (source){values, 0}, &wait, error);
}

/* A step from `start`, or with NULL from where the episode stands. */
static int write_step(pxr_writer *self, const void *const *start, const pxr_step *given,
                      double timeout, int64_t *index, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = check_started(given, "pxr_step", error);
    if (status)
        return status;
    pxr_step step = *given;
    step_input input = {.from = {step.values, 0},
                        .observation = {step.values, 0},
                        .reward = step.reward,
                        .terminated = step.terminated,
                        .truncated = step.truncated,
                        .priority = step.has_priority ? &step.priority : NULL,
                        .version = pxr_ring_version(self->out.ring)};
    if (!status)
        status = writer_check_step(self, &input, error);
    if (!status)
        status = start ? writer_move_to(self, (source){start, 0}, &wait, error)
                       : writer_check_in_episode(self, error);
    return status ? status : writer_step(self, &input, &wait, index, error);
}

int pxr_writer_step(pxr_writer *self, const pxr_step *step, double timeout, int64_t *index,
                    pxr_error *error)
{
    return write_step(self, NULL, step, timeout, index, error);
}

int pxr_writer_add(pxr_writer *self, const void *const *start, const pxr_step *step, double timeout,
                   int64_t *index, pxr_error *error)
{
    int status = writer_check_observation(self, start, error);
    return status ? status : write_step(self, start, step, timeout, index, error);
}

int pxr_writer_flush(pxr_writer *self, pxr_error *error)
{
    int status = writer_check_owner(self, error);
    if (!status)
        stream_flush(&self->out);
    return status;
}
