/* The steps that the caller names. */
#include "learner/select.h"

static int find_row(selector *self, selection *out, size_t row, occasion *now, pxr_error *error)
{
    int64_t ticket = now->index[row];
    step *steps = run_steps(out, row);
    /* The window comes last, so that a clear in the middle of the walk is noticed. */
    if (ticket < 0 || !cursor_find(self->ring, (uint64_t)ticket, &steps->at) ||
        run_walk(self->ring, steps, out->stride, false, &out->runs.items[row].count) == RUN_LOST ||
        (uint64_t)ticket < ring_window(self->ring).low)
        return fail_not_held(self->ring, ticket, row, error);
    return 0;
}

static int select_named(selector *self, selection *out, occasion *now, pxr_error *error)
{
    int status = selection_resize(out, now->index_count, self->options->n_step, error);
    for (size_t row = 0; !status && row < now->index_count; row++)
        cursor_prefetch_entry(self->ring, (uint64_t)now->index[row]);
    if (!status)
        select_prefetch_rows(self->ring, now, now->index, sizeof *now->index, now->index_count);
    for (size_t row = 0; !status && row < now->index_count; row++)
        status = find_row(self, out, row, now, error);
    return status;
}

selector *gatherer_create(pxr_ring *ring, const pxr_read_options *options)
{
    return selector_create(
        sizeof(selector),
        (selector){.select = select_named, .redraw = find_row, .ring = ring, .options = options});
}
