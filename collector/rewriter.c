/* The writer of a load with other settings: it decodes saved steps and stores them again. */
#include "collector/writer.h"
#include "lib/error.h"
#include "shm/transfer/reload.h"

typedef struct saved_writer {
    rewriter base;
    pxr_writer *writer;
    unpacker reader;
    unpacked_row row;
} saved_writer;

static source decoded(const saved_writer *self)
{
    return (source){self->row.values, 0, self->row.settled};
}

static int reset(rewriter *base, pxr_ring *ring, const block_view *block, uint32_t row,
                 pxr_error *error)
{
    saved_writer *self = (saved_writer *)base;
    int status = self->writer ? 0 : pxr_writer_open(ring, &self->writer, error);
    if (status)
        return status;
    base->out = &self->writer->out;
    if (!self->row.schema && !unpacked_row_init(&self->row, base->saved, pxr_ring_schema(ring)))
        return fail_no_memory(error, "a snapshot");
    return unpack_row(&self->reader, block, row, &self->row)
               ? writer_reset(self->writer, decoded(self), &(waiter){0}, error)
               : -EBADMSG;
}

static int step(rewriter *base, const block_view *block, uint32_t row, float priority,
                const uint8_t *mutable_values, pxr_error *error)
{
    saved_writer *self = (saved_writer *)base;
    row_header header = view_header(block, row);
    step_input input = {.from = decoded(self),
                        .observation = decoded(self),
                        .mutable_values = mutable_values,
                        .reward = header.reward,
                        .terminated = header.flags & ROW_TERMINATED,
                        .truncated = header.flags & ROW_TRUNCATED,
                        .priority = &priority,
                        .version = header.version};
    /* A stream's oldest step may lie in the middle of an episode. */
    if (!(header.flags & ROW_FIRST))
        self->writer->episode = EPISODE_RUNNING;
    return unpack_row(&self->reader, block, row, &self->row)
               ? writer_step(self->writer, &input, &(waiter){0}, NULL, error)
               : -EBADMSG;
}

static void close_stream(rewriter *base)
{
    saved_writer *self = (saved_writer *)base;
    pxr_writer_close(self->writer);
    self->writer = NULL;
    base->out = NULL;
}

static void free_writer(rewriter *base)
{
    saved_writer *self = (saved_writer *)base;
    close_stream(base);
    unpacker_free(&self->reader);
    unpacked_row_free(&self->row);
    free(self);
}

int pxr_load_as_begin(const char *path, const pxr_schema *schema, const pxr_ring_options *options,
                      pxr_transfer **transfer, pxr_error *error)
{
    saved_writer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(error, "a snapshot");
    self->base =
        (rewriter){.reset = reset, .step = step, .close = close_stream, .free = free_writer};
    pxr_transfer *begun;
    int status = reload_begin(path, schema, options, &self->base, &begun, error);
    if (status)
        return status;
    if (!unpacker_init(&self->reader, self->base.saved)) {
        pxr_transfer_end(begun);
        return fail_no_memory(error, "a snapshot");
    }
    *transfer = begun;
    return 0;
}
