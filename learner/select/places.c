/* The observations that writers are standing at, by the places that they gave. */
#include "learner/select/selector.h"
#include "lib/error.h"

static int find_places(selector *self, size_t first, size_t end, attempt *now, pxr_error *error)
{
    for (size_t sample = first; sample < end; sample++) {
        cursor *at = &run_steps(&self->chosen, sample)->at;
        if (!cursor_find_place(self->ring, now->tickets[sample], at))
            return fail(error, -ERANGE,
                        "the observation at position %zu is no longer in ring \"%s\". Read a place "
                        "before its writer goes on or closes.",
                        sample, pxr_ring_name(self->ring));
        cursor_stand_on_next_step(at);
        self->chosen.runs.items[sample].count = 1;
    }
    return 0;
}

static int find_named(selector *self, attempt *now, pxr_error *error)
{
    int status = selection_resize(&self->chosen, now->ticket_count, 1, error);
    return status ? status : find_places(self, 0, now->ticket_count, now, error);
}

const selector_ops select_places = {sizeof(selector), .select = find_named, .redraw = find_places};
