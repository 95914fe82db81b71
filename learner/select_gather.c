/* The steps that the caller names. */
#include "learner/select.h"
#include "shm/log/protocol.h"

static bool walk_if_held(pxr_ring *ring, uint64_t ticket, step *steps, uint32_t limit,
                         uint32_t *count)
{
    if (!cursor_find(ring, ticket, &steps->at))
        return false;
    protocol_passed(GATHER_1_FOUND);
    /* These come last: a walk passes over the steps that a release or a clear takes meanwhile. */
    return run_walk(ring, steps, limit, false, count) != RUN_LOST &&
           !cursor_was_released(ring, &steps->at) && ticket >= ring_window(ring).low;
}

static int find_row(selector *self, selection *out, size_t row, occasion *now, pxr_error *error)
{
    int64_t ticket = now->index[row];
    if (ticket < 0 || !walk_if_held(self->ring, (uint64_t)ticket, run_steps(out, row), out->stride,
                                    &out->runs.items[row].count))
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
