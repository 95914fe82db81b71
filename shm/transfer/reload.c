#include "shm/transfer/reload.h"

#include "lib/error.h"
#include "shm/log/claim.h"
#include "shm/region/create.h"
#include "shm/region/names.h"
#include "shm/transfer/load.h"
#include "shm/transfer/source.h"

#include <math.h>
#include <stdio.h>

typedef struct saved_block {
    uint64_t stream;
    uint64_t last_stream;
    uint64_t end_ticket;
    uint64_t offset;
    uint64_t checksum_before;
    uint32_t sequence;
    bool done;
} saved_block;

typedef struct reload {
    rewriter *writer;
    pxr_schema *schema;
    pxr_ring_options options;
    char name[PXR_MAX_NAME + 1];
    char path[PATH_MAX];

    ARRAY(saved_block) blocks;
    uint64_t unreleased_steps;
    size_t first_undone;
    saved_block *next;   /* of the chain that is being written, or NULL */
    uint64_t end_ticket; /* 1 + that of the step written last */
    bool in_episode;
} reload;

static int by_stream(const void *left, const void *right)
{
    const saved_block *a = left;
    const saved_block *b = right;
    return a->stream != b->stream ? compare_u64(a->stream, b->stream)
                                  : compare_u64(a->sequence, b->sequence);
}

/* The block in which this one's last stream goes on, or NULL. */
static saved_block *successor(const reload *job, const saved_block *of)
{
    saved_block wanted = {.stream = of->last_stream, .sequence = of->sequence};
    size_t low = 0;
    for (size_t high = job->blocks.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (by_stream(&job->blocks.items[middle], &wanted) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    saved_block *found = &job->blocks.items[low];
    return low < job->blocks.count && found->stream == wanted.stream && !found->done ? found : NULL;
}

static int start_episode(pxr_transfer *self, const block_view *block, uint32_t row,
                         uint64_t stream_id, pxr_error *error)
{
    reload *job = self->more;
    pxr_ring *ring = self->ring;
    row_header step = view_header(block, row);
    bool resumes = !(step.flags & ROW_FIRST);
    /* Tickets must rise within a block, and no step of another stream may seem to lead here.
     * Streams must rise too, or a later load would come to the rest of this one first. */
    if (resumes || step.ticket < job->end_ticket ||
        stream_id + 1 < peek(&ring->state->streams_opened))
        poke(&ring->seats[FIRST_WRITER_SEAT].left_block, 0);
    poke(&ring->state->streams_opened, stream_id);
    int status = job->writer->reset(job->writer, ring, block, row - 1, error);
    if (!status && resumes)
        job->writer->out->position = has_feature(&self->saved.config, FEATURE_HISTORY)
                                         ? row_position(step)
                                         : UNKNOWN_POSITION;
    return status;
}

static int rewrite_step(pxr_transfer *self, const block_view *block, uint32_t row,
                        const uint8_t *values, uint64_t stream_id, pxr_error *error)
{
    reload *job = self->more;
    rewriter *writer = job->writer;
    region_state *state = self->ring->state;
    row_header step = view_header(block, row);
    bool first = step.flags & ROW_FIRST;
    if (writer->out && writer->out->id != stream_id)
        writer->close(writer);
    if (!writer->out && step.ticket < peek(&state->low))
        return 0;
    if (stream_id >= self->trailer.streams_opened ||
        (writer->out && (step.ticket < job->end_ticket || (!first && !job->in_episode))))
        return source_damaged(self, "a step is impossible", error);
    poke(&state->head, step.ticket);
    poke(&state->released, self->ring->config.mode == PXR_QUEUE ? step.ticket : 0);
    if (writer->out && step.flags & ROW_AFTER_FLUSH)
        stream_flush(writer->out);
    int status = first || !writer->out ? start_episode(self, block, row, stream_id, error) : 0;
    if (!status)
        status =
            writer->step(writer, block, row, fabsf(source_priority(block, row)), values, error);
    job->end_ticket = step.ticket + 1;
    job->in_episode = !(step.flags & (ROW_TERMINATED | ROW_TRUNCATED));
    return status;
}

static int fail_queue_too_small(const pxr_transfer *self, pxr_error *error)
{
    return fail(error, -ENOBUFS,
                "the queue in \"%.300s\" has more steps than fit in this capacity and memory, and "
                "a queue drops none. Give it more.",
                self->path);
}

static int rewrite_block(pxr_transfer *self, const saved_block *saved, pxr_error *error)
{
    uint64_t offset = self->offset;
    uint64_t checksum = self->checksum;
    snapshot_record record;
    self->offset = saved->offset;
    self->checksum = saved->checksum_before;
    int status = source_next_block(self, &record, error);
    self->reread_bytes += self->offset - saved->offset;
    self->offset = offset;
    self->checksum = checksum;

    block_view block = source_block(self, &record);
    uint64_t stream_id = record.stream;
    for (uint32_t row = 0; !status && row < record.rows; row++) {
        row_header header = view_header(&block, row);
        if (!(header.flags & ROW_STEP) && has_feature(&self->saved.config, FEATURE_SHARED_BLOCKS))
            stream_id = header.stream;
        else if (header.flags & ROW_STEP && row && row >= record.released_rows)
            status = rewrite_step(self, &block, row, source_values(self, &record, row), stream_id,
                                  error);
    }
    if (status == -EBADMSG)
        return source_damaged(self, "a step cannot be read", error);
    return status == -ETIMEDOUT ? fail_queue_too_small(self, error) : status;
}

static int end_rewriting(pxr_transfer *self, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    region_state *state = ring->state;
    poke(&state->head, self->trailer.head);
    /* As after any load, no episode is recent. Those written again may have lost their start. */
    poke(&state->results_noted, 0);
    for (size_t i = 0; i < RECENT_EPISODES; i++)
        poke(&state->results[i], 0);
    poke(&state->memory_limited, 0);
    if (ring_window(ring).low >
        max_u64(self->trailer.low, minus_or_zero(self->trailer.head, ring->config.slots)))
        report_memory_limit(ring);
    self->trailer.memory_limited = peek(&state->memory_limited);
    if (ring->config.replay_ratio != self->saved.config.replay_ratio) {
        self->trailer.ratio_start = self->trailer.head;
        self->trailer.ratio_forgiven = 0 - self->trailer.delivered;
    }
    self->step = load_rest;
    return load_rest(self, error);
}

static int rewrite_next(pxr_transfer *self, pxr_error *error)
{
    reload *job = self->more;
    if (!job->next) {
        job->writer->close(job->writer);
        while (job->first_undone < job->blocks.count && job->blocks.items[job->first_undone].done)
            job->first_undone++;
        if (job->first_undone == job->blocks.count)
            return end_rewriting(self, error);
        job->next = &job->blocks.items[job->first_undone];
    }
    saved_block *block = job->next;
    block->done = true;
    job->next = successor(job, block);
    bool evicted = !job->writer->out && block->end_ticket <= peek(&self->ring->state->low);
    return evicted ? 0 : rewrite_block(self, block, error);
}

static int make_ring(pxr_transfer *self, pxr_error *error)
{
    reload *job = self->more;
    uint64_t chains = 0;
    array_sort(&job->blocks, by_stream);
    for (size_t i = 0; i < job->blocks.count; i++)
        chains += !successor(job, &job->blocks.items[i]);
    /* Each chain was a writer's, and the job that goes on will have as many. */
    job->options.streams =
        (uint32_t)max_u64(job->options.streams, min_u64(chains, self->saved.config.writer_seats));
    region_config config;
    pxr_reclaim();
    int status = ring_plan(&config, job->schema, &job->options, error);
    if (!status)
        status = load_prepare_ring(self, &config, job->schema, &job->options, error);
    if (status)
        return status;
    uint64_t oldest =
        config.mode == PXR_REPLAY ? minus_or_zero(self->trailer.head, config.slots) : 0;
    poke(&self->ring->state->low, max_u64(self->trailer.low, oldest));
    /* No notice yet: only the end knows how many steps fit. */
    poke(&self->ring->state->memory_limited, 1);
    self->step = rewrite_next;
    return config.mode == PXR_QUEUE && job->unreleased_steps > config.slots
               ? fail_queue_too_small(self, error)
               : 0;
}

static int survey_next(pxr_transfer *self, pxr_error *error)
{
    reload *job = self->more;
    if (job->blocks.count == self->trailer.records)
        return make_ring(self, error);
    saved_block *new = array_push(&job->blocks);
    if (!new)
        return fail_no_memory(error, "a snapshot");
    *new = (saved_block){.offset = self->offset, .checksum_before = self->checksum};
    snapshot_record record;
    block_survey found;
    int status = source_next_block(self, &record, error);
    if (!status)
        status = source_survey(self, &record, &found, error);
    if (status)
        return status;
    new->stream = record.stream;
    new->sequence = record.sequence;
    new->last_stream = found.last_stream;
    new->end_ticket = found.end_ticket;
    job->unreleased_steps += found.unreleased_steps;
    return 0;
}

static void reload_free(pxr_transfer *self)
{
    reload *job = self->more;
    job->writer->free(job->writer);
    pxr_schema_free(job->schema);
    free(job->blocks.items);
    free(job);
}

/* The ring is made later, when the caller's arguments may be gone. */
static int keep_settings(reload *job, const pxr_schema *saved, const pxr_schema *schema,
                         pxr_error *error)
{
    pxr_ring_options *options = &job->options;
    if (options->path && !path_resolve(options->path, job->path))
        return fail_errno(error, "cannot create a ring at \"%.300s\"", options->path);
    snprintf(job->name, sizeof job->name, "%s", options->name ? options->name : "");
    options->name = options->name ? job->name : NULL;
    options->path = options->path ? job->path : NULL;
    int status = schema_copy(schema, &job->schema, error);
    for (size_t i = 0; !status && i < saved->fields.count; i++)
        job->schema->fields.items[i].spec.rounded = (uint16_t)field_loss(&saved->fields.items[i]);
    return status;
}

static int check_field(const pxr_transfer *self, const field *saved, const field *wanted,
                       pxr_error *error)
{
    const reload *job = self->more;
    uint32_t had = field_loss(saved);
    uint32_t wants = field_max_error(wanted, job->options.max_error);
    if (saved->spec.is_mutable != wanted->spec.is_mutable)
        return fail(error, -EINVAL, "\"%s\" is %s in \"%.300s\". Load it so.", saved->spec.name,
                    saved->spec.is_mutable ? "mutable" : "not mutable", self->path);
    if (had == PXR_UNBOUNDED && saved->planes.size == 1 && wants)
        return fail(error, -EINVAL,
                    "\"%s\" was stored with a quality, so no max_error can hold for it. Leave "
                    "that out, or give it by key.",
                    saved->spec.name);
    if (saved->spec.quality && saved->spec.quality == field_quality(wanted, job->options.quality) &&
        (saved->spec.stack != wanted->spec.stack ||
         saved->spec.stack_last != wanted->spec.stack_last))
        return fail(error, -EINVAL,
                    "\"%s\" would lose detail a second time with another frame_stack. Load it with "
                    "the saved one, or with another quality or none.",
                    saved->spec.name);
    /* Rounding twice keeps the second bound only if each coarse step is whole fine ones. */
    if (wants && (2ULL * wants + 1) % (2ULL * had + 1))
        return fail(error, -EINVAL,
                    "\"%s\" was stored with max_error=%u, so rounding it again could miss "
                    "max_error=%u. Use %u, %u, or 0 to keep the stored values as they are.",
                    saved->spec.name, had, wants, had, 3 * had + 1);
    return 0;
}

static int check_settings(pxr_transfer *self, const pxr_schema *schema,
                          const pxr_ring_options *given, pxr_error *error)
{
    reload *job = self->more;
    int status = ring_import_options(schema, given, &job->options, error);
    if (!status)
        status = schema_check_same(self->saved.schema, schema, self->path, error);
    for (size_t i = 0; !status && i < schema->fields.count; i++)
        status = check_field(self, &self->saved.schema->fields.items[i], &schema->fields.items[i],
                             error);
    if (!status && job->options.mode != self->saved.config.mode)
        status = fail(error, -EINVAL, "\"%.300s\" was saved in %s mode. Load it in that mode.",
                      self->path, pxr_mode_name(self->saved.config.mode));
    if (!status && job->options.name && entry_exists(job->options.name) && !pxr_reclaim())
        status = fail_taken("name", job->options.name, error);
    if (!status)
        status = ring_plan(&(region_config){0}, schema, &job->options, error);
    return status ? status : keep_settings(job, self->saved.schema, schema, error);
}

int reload_begin(const char *path, const pxr_schema *schema, const pxr_ring_options *options,
                 rewriter *writer, pxr_transfer **transfer, pxr_error *error)
{
    pxr_transfer *self;
    reload *job = calloc(1, sizeof *job);
    int status =
        job ? source_open(path, survey_next, &self, error) : fail_no_memory(error, "a snapshot");
    if (status) {
        writer->free(writer);
        free(job);
        return status;
    }
    job->writer = writer;
    writer->saved = self->saved.schema;
    self->more = job;
    self->cleanup = reload_free;
    self->reread_total = self->total_bytes;
    status = check_settings(self, schema, options, error);
    if (status)
        pxr_transfer_end(self);
    else
        *transfer = self;
    return status;
}
