/* A snapshot's figures, from one pass that checks its records and keeps none of them. */
#include "lib/error.h"
#include "shm/log/field_stats.h"
#include "shm/transfer/source.h"

typedef struct inspection {
    uint64_t unreleased_steps;
    uint64_t block_bytes; /* in use, as pxr_ring_get_stats() would count them */
    uint64_t end_ticket;  /* of the block that `recent` is from */
    field_tally all[PXR_MAX_FIELDS];
    field_tally recent[PXR_MAX_FIELDS];
} inspection;

static void tally_fields(const pxr_transfer *self, const snapshot_record *record, bool is_newest)
{
    inspection *found = self->more;
    block_view block = source_block(self, record);
    for (uint32_t i = 0; i < pxr_schema_count(self->saved.schema); i++) {
        const field *each = &self->saved.schema->fields.items[i];
        if (!each->frame_bytes)
            continue;
        field_tally_add(&found->all[i], &block, each, i, record->rows, record->rows);
        if (!is_newest)
            continue;
        found->recent[i] = (field_tally){0};
        field_tally_add(&found->recent[i], &block, each, i, record->rows, RECENT_ROWS);
    }
}

static int inspect_block(pxr_transfer *self, pxr_error *error)
{
    inspection *found = self->more;
    snapshot_record record;
    block_survey survey;
    int status = source_next_block(self, &record, error);
    if (!status)
        status = source_survey(self, &record, &survey, error);
    if (status)
        return status;
    listed_block *listed = array_push(&self->blocks.found);
    if (!listed)
        return fail_no_memory(error, "a snapshot");
    *listed = (listed_block){.at = {.stream = survey.last_stream, .sequence = record.sequence},
                             .data_bytes = source_block(self, &record).bytes};
    tally_fields(self, &record, survey.end_ticket > found->end_ticket);
    found->end_ticket = max_u64(found->end_ticket, survey.end_ticket);
    found->unreleased_steps += survey.unreleased_steps;
    self->blocks_done++;
    return 0;
}

/* Only a stream's last block has no slack. */
static void measure_blocks(pxr_transfer *self)
{
    inspection *found = self->more;
    const listed_block *listed = self->blocks.found.items;
    block_list_sort_by_stream(&self->blocks);
    for (size_t i = 0, count = self->blocks.found.count; i < count; i++) {
        bool is_last = i + 1 == count || listed[i + 1].at.stream != listed[i].at.stream;
        found->block_bytes +=
            sizeof(block_entry) + (is_last ? listed[i].data_bytes : self->saved.config.block_bytes);
    }
}

static int inspect_step(pxr_transfer *self, pxr_error *error)
{
    if (self->blocks_done < self->trailer.records)
        return inspect_block(self, error);
    if (transfer_lacks_values(self)) {
        snapshot_values record;
        int status = source_next_values(self, &record, error);
        self->values_done += status ? 0 : record.steps;
        return status;
    }
    int status = source_finish(self, error);
    if (!status)
        measure_blocks(self);
    self->complete = status == 0;
    return status;
}

static void free_inspection(pxr_transfer *self)
{
    free(self->more);
}

int pxr_inspect_begin(const char *path, pxr_transfer **transfer, pxr_error *error)
{
    pxr_transfer *self;
    int status = source_open(path, inspect_step, &self, error);
    if (status)
        return status;
    self->cleanup = free_inspection;
    self->more = calloc(1, sizeof(inspection));
    if (!self->more) {
        pxr_transfer_end(self);
        return fail_no_memory(error, "a snapshot");
    }
    *transfer = self;
    return 0;
}

const pxr_schema *pxr_inspect_result(const pxr_transfer *self, pxr_ring_stats *stats,
                                     pxr_field_stats *fields)
{
    if (self->step != inspect_step || !self->complete)
        return NULL;
    const inspection *found = self->more;
    const region_config *config = &self->saved.config;
    const region_layout *layout = &self->saved.layout;
    const snapshot_trailer *trailer = &self->trailer;
    uint64_t steps = min_u64(trailer->head - trailer->low, config->slots);
    if (config->mode == PXR_QUEUE)
        steps = min_u64(steps, found->unreleased_steps);
    *stats = (pxr_ring_stats){.size = sizeof *stats,
                              .format_version = config->format_version,
                              .mode = config->mode,
                              .codec = config->codec,
                              .max_error = config->max_error,
                              .quality = config->quality,
                              .level = config->level,
                              .backing = PXR_BACKING_FILE,
                              .memory_limited = config->capacity && trailer->memory_limited,
                              .writers_max = config->writer_seats,
                              .replay_ratio = config->replay_ratio,
                              .capacity = config->capacity ? config->capacity : config->slots,
                              .steps = steps,
                              .written = trailer->head,
                              .episodes = trailer->episodes,
                              .delivered = trailer->delivered,
                              .bytes_used = layout->seats_offset + found->block_bytes +
                                            steps * (sizeof(index_entry) + layout->column_bytes),
                              .bytes_reserved = trailer->file_bytes,
                              .bytes_limit = config->memory,
                              .block_bytes = config->block_bytes,
                              .blocks = config->block_count};
    for (uint32_t i = 0; i < pxr_schema_count(self->saved.schema); i++)
        fields[i] = self->saved.schema->fields.items[i].frame_bytes
                        ? field_stats_of(&found->all[i], &found->recent[i])
                        : (pxr_field_stats){0};
    return self->saved.schema;
}
