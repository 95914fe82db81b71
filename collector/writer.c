#include "collector/writer.h"

#include "lib/error.h"
#include "lib/simd/simd.h"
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
    free(self->spare_row);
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
    self->spare_row = calloc(1, max_u64(facts.row->bytes, facts.row->reply_end));
    self->tools = sibling ? sibling->tools : calloc(1, sizeof *self->tools);
    self->owns_tools = self->tools && !sibling;
    bool allocated = self->tracks && self->replied && self->spare_row && self->tools &&
                     (sibling || track_tools_init(self->tools, schema, facts.level));
    for (uint32_t i = 0; allocated && i < self->field_count; i++) {
        self->has_frames |= self->fields[i].frame_bytes != 0;
        allocated = !self->fields[i].frame_bytes || track_init(&self->tracks[i], &self->fields[i]);
    }
    return allocated;
}

int writer_open(pxr_ring *ring, const pxr_writer *sibling, pxr_writer **writer, pxr_error *error)
{
    int status = simd_check_choice(error);
    if (status)
        return status;
    pxr_writer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a writer");
    status = allocate_buffers(self, ring, sibling)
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

/* The row of the last observation. Once an episode has started, the open block always has one. */
static const uint8_t *last_row(const pxr_writer *self)
{
    block_view view = {self->out.memory, self->out.block_bytes, self->layout};
    return view_row(&view, self->out.rows - 1);
}

static inline void receive(pxr_writer *self, track_tools *tools, source observation, bool continues)
{
    for (uint32_t i = 0; self->has_frames && i < self->field_count; i++) {
        if (!self->fields[i].frame_bytes || self->fields[i].spec.role != PXR_OBSERVATION)
            continue;
        track_receive(&self->tracks[i], tools, value_of(self, observation, i),
                      observation.settled ? observation.settled[i] : NULL);
        self->tracks[i].shifted = continues && track_matches(&self->tracks[i], 1);
    }
}

static inline void accept(pxr_writer *self, bool received)
{
    for (uint32_t i = 0; self->has_frames && i < self->field_count; i++) {
        const field *each = &self->fields[i];
        if (each->frame_bytes && (received || each->spec.role != PXR_OBSERVATION))
            track_accept(&self->tracks[i]);
    }
    self->has_reply = false;
    if (self->asking.open)
        mailbox_withdraw(&self->asking);
}

static void forget_from(pxr_writer *self, uint32_t offset)
{
    for (uint32_t i = 0; self->has_frames && i < self->field_count; i++)
        track_forget(&self->tracks[i], offset);
}

void writer_drop(pxr_writer *self)
{
    stream_rewind(&self->out);
    forget_from(self, self->out.data_bytes);
}

/* NULL only for a mutable extra. */
static const uint8_t *given_or_replied(const pxr_writer *self, const step_input *step,
                                       uint32_t number)
{
    const uint8_t *value = value_of(self, step->from, number);
    bool replied = !value && self->has_reply && self->replied[number];
    return replied ? self->spare_row + self->layout->reply_offsets[number] : value;
}

/* What goes in a row. With no `observation`, that of the row `before` is repeated. */
typedef struct row_input {
    const source *observation; /* which has been received */
    const uint8_t *before;
    const step_input *step; /* NULL leaves the action and the extras zero */
} row_input;

/* Whether a field's frames are new in this row. The text of a step is received here. */
static bool has_incoming(pxr_writer *self, track_tools *tools, row_input in, uint32_t number)
{
    if (self->fields[number].spec.role == PXR_OBSERVATION)
        return in.observation;
    if (!in.step && in.before)
        return false;
    track_receive(&self->tracks[number], tools,
                  in.step ? given_or_replied(self, in.step, number) : NULL, NULL);
    return true;
}

/* The next row, or NULL if the block is full. */
static inline uint8_t *fill_row(pxr_writer *self, track_tools *tools, row_input in)
{
    uint8_t *row = stream_row(&self->out);
    for (uint32_t i = 0; row && i < self->field_count; i++) {
        const field *each = &self->fields[i];
        uint32_t offset = self->layout->offsets[i];
        row_frames frames;
        if (each->frame_bytes) {
            if (!track_store(&self->tracks[i], tools, &self->out, has_incoming(self, tools, in, i),
                             &frames)) {
                writer_drop(self);
                return NULL;
            }
            memcpy(row + offset, &frames, sizeof frames);
        } else if (each->spec.role == PXR_OBSERVATION) {
            memcpy(row + offset,
                   in.observation ? value_of(self, *in.observation, i) : in.before + offset,
                   each->bytes);
        } else if (!each->spec.is_mutable && in.step) {
            memcpy(row + offset, given_or_replied(self, in.step, i), each->bytes);
        } else if (!each->spec.is_mutable) {
            memset(row + offset, 0, each->bytes);
        }
    }
    return row;
}

static void copy_context(const pxr_writer *self, uint8_t *to, const uint8_t *from)
{
    for (uint32_t i = 0; i < self->field_count; i++) {
        if (self->fields[i].spec.role <= PXR_ACTION && !self->fields[i].frame_bytes)
            memcpy(to + self->layout->offsets[i], from + self->layout->offsets[i],
                   self->fields[i].bytes);
    }
}

/* Go on in a new block. Any two rows fit in an empty one. */
static int next_block(pxr_writer *self, bool continues, pxr_error *error)
{
    /* Row 0 repeats the action too, as a client whose step then fails may ask from there. */
    if (continues)
        copy_context(self, self->spare_row, last_row(self));
    int status = stream_next_block(&self->out, error);
    if (status)
        return status;
    self->is_full = false;
    forget_from(self, 0);
    if (continues) {
        uint8_t *row = fill_row(self, self->tools, (row_input){.before = self->spare_row});
        copy_context(self, row, self->spare_row);
        stream_commit_observation(&self->out, self->episode == EPISODE_FRESH);
    }
    return 0;
}

/* A key of its own would cost a short stream more than all its steps. */
static void inherit_keys(pxr_writer *self)
{
    block_view view = {self->out.memory, self->out.block_bytes, self->layout};
    unpacker keys;
    bool usable = unpacker_init(&keys, pxr_ring_schema(self->out.ring)) && self->out.rows;
    for (uint32_t i = 0; usable && i < self->field_count; i++) {
        if (self->fields[i].frame_bytes)
            track_inherit(&self->tracks[i], &keys, &view, i, self->out.rows);
    }
    unpacker_free(&keys);
}

static void start_afresh(pxr_writer *self)
{
    forget_from(self, 0);
    for (uint32_t i = 0; i < self->field_count; i++)
        self->tracks[i].state = (codec_state){0};
    self->wants_block = false;
}

static int try_reset(pxr_writer *self, source observation, pxr_error *error)
{
    row_input in = {.observation = &observation};
    int status = stream_check_running(&self->out, error);
    if (!status && self->wants_block)
        status = next_block(self, false, error);
    if (status)
        return status;
    if (stream_inherit_block(&self->out))
        inherit_keys(self);
    if (self->starts_afresh)
        start_afresh(self);
    receive(self, self->tools, observation, false);
    while (!fill_row(self, self->tools, in)) {
        status = next_block(self, self->keeps_last, error);
        if (status)
            return status;
    }
    stream_commit_observation(&self->out, true);
    if (self->starts_afresh)
        self->out.early_end = self->out.block_bytes; /* a trial's first block is not staggered */
    self->starts_afresh = false;
    accept(self, true);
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

bool writer_is_at(pxr_writer *self, track_tools *tools, source observation)
{
    if (!writer_in_episode(self))
        return false;
    receive(self, tools, observation, false);
    for (uint32_t i = 0; i < self->field_count; i++) {
        const field *each = &self->fields[i];
        if (each->spec.role != PXR_OBSERVATION)
            continue;
        if (each->frame_bytes ? !track_matches(&self->tracks[i], 0)
                              : memcmp(last_row(self) + self->layout->offsets[i],
                                       value_of(self, observation, i), each->bytes) != 0)
            return false;
    }
    return true;
}

int writer_move_to(pxr_writer *self, source observation, waiter *wait, pxr_error *error)
{
    if (writer_is_at(self, self->tools, observation))
        return 0;
    /* The reply was asked for with this step in mind. */
    bool has_reply = self->has_reply;
    int status = writer_reset(self, observation, wait, error);
    self->has_reply = has_reply;
    return status;
}

int writer_admit(pxr_writer *self, uint32_t *count, pxr_error *error)
{
    int status = stream_admit(&self->out, count, error);
    return status ? status : limiter_admit_writer(&self->out, count);
}

bool writer_fill(pxr_writer *self, track_tools *tools, const step_input *step)
{
    if (self->is_full)
        return false;
    row_input in = {step->repeats ? NULL : &step->observation, last_row(self), step};
    if (in.observation)
        receive(self, tools, step->observation, true);
    self->is_full = !fill_row(self, tools, in);
    return !self->is_full;
}

static void store_values(pxr_writer *self, const step_input *step, uint64_t ticket)
{
    cursor at = {.block = self->out.block, .row = self->out.rows, .header.ticket = ticket};
    uint32_t spare = column_spare_of_seat(self->out.seat);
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

static void commit_step(pxr_writer *self, const step_input *step, uint64_t ticket)
{
    bool is_servers = self->has_reply && self->reply_version;
    stream_commit_step(&self->out, ticket, step->reward,
                       is_servers ? self->reply_version : (uint32_t)step->version,
                       (self->episode == EPISODE_FRESH ? ROW_FIRST : 0) |
                           (step->terminated ? ROW_TERMINATED : 0) |
                           (step->truncated ? ROW_TRUNCATED : 0));
}

static void finish_step(pxr_writer *self, const step_input *step)
{
    accept(self, !step->repeats);
    self->last_reward = step->reward;
    self->episode = step->terminated || step->truncated ? EPISODE_ENDED : EPISODE_RUNNING;
    if (self->episode == EPISODE_ENDED)
        stream_announce_episode(&self->out);
}

int writers_publish(pxr_writer *const *writers, const step_input *steps, uint32_t *count,
                    uint64_t *ticket, pxr_error *error)
{
    stream *streams[MOST_TOGETHER];
    pxr_ring *ring = writers[0]->out.ring;
    int status = stream_begin_steps(&writers[0]->out, count, ticket, error);
    if (status)
        return status;
    /* A pass for each part, because a compare-and-swap waits for all the stores before it. */
    uint32_t taken = *count;
    uint64_t first = *ticket;
    for (uint32_t i = 0; i < taken; i++)
        priority_install(ring, first + i, steps[i].priority);
    for (uint32_t i = 0; pxr_ring_schema(ring)->mutable_bytes && i < taken; i++)
        store_values(writers[i], &steps[i], first + i);
    for (uint32_t i = 0; i < taken; i++) {
        commit_step(writers[i], &steps[i], first + i);
        streams[i] = &writers[i]->out;
    }
    stream_end_steps(streams, taken, first);
    for (uint32_t i = 0; i < taken; i++)
        finish_step(writers[i], &steps[i]);
    return 0;
}

static int try_step(pxr_writer *self, const step_input *step, int64_t *index, pxr_error *error)
{
    uint32_t count = 1;
    uint64_t ticket;
    int status = writer_admit(self, &count, error);
    while (!status && !writer_fill(self, self->tools, step))
        status = next_block(self, true, error);
    if (status)
        return status;
    status = writers_publish(&self, step, &count, &ticket, error);
    if (status)
        writer_drop(self);
    else if (index)
        *index = (int64_t)ticket;
    stream_prefetch(&self->out);
    return status;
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
    return status ? status : writer_reset(self, source_of(values, 0), &wait, error);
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
    step_input input = {.from = source_of(step.values, 0),
                        .observation = source_of(step.values, 0),
                        .reward = step.reward,
                        .terminated = step.terminated,
                        .truncated = step.truncated,
                        .priority = step.has_priority ? &step.priority : NULL,
                        .version = pxr_ring_version(self->out.ring)};
    if (!status)
        status = writer_check_step(self, &input, error);
    if (!status)
        status = start ? writer_move_to(self, source_of(start, 0), &wait, error)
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

void pxr_writer_start_afresh(pxr_writer *self, int new_block)
{
    self->starts_afresh = true;
    self->wants_block = new_block;
}
