/* The server: the observations that clients are waiting at. */
#include "learner/select.h"

#include <errno.h>

typedef struct server {
    selector base;
    uint32_t next_client; /* where the scan starts, so that nobody is always left over */
    int64_t due;          /* when the first request has waited long enough, or 0 */
    uint64_t served[];    /* by client: the last token given to the user */
} server;

static int select_requests(selector *base, selection *out, occasion *now, pxr_error *error)
{
    server *self = (server *)base;
    if (now->writers.shut_down)
        return -ENODATA;
    int status = selection_resize(out, base->options->batch_size, 1, error);
    if (status)
        return status;
    size_t rows = 0;
    uint32_t asking = 0;
    for (uint32_t i = 0, clients = request_scan_end(base->ring);
         i < clients && rows < out->runs.count; i++) {
        uint32_t client = (self->next_client + i) % clients;
        step *observation = run_steps(out, rows);
        uint64_t token = request_find(base->ring, client, &observation->at);
        asking += token != 0;
        if (token && token != self->served[client])
            out->runs.items[rows++] =
                (run){.count = 1, .mass = 1, .source = client, .token = token};
    }
    if (rows == 0 || self->due == 0)
        self->due = rows ? clock_deadline(base->options->max_wait) : 0;
    int64_t left = rows ? self->due - clock_now() : WAIT_SLICE;
    /* With every client asking, waiting longer cannot bring more. */
    if (rows == 0 || (rows < out->runs.count && asking < now->writers.live && left > 0)) {
        now->longest_sleep = left;
        return select_later(now, ANY_PROGRESS, "a client to call act()");
    }
    out->runs.count = rows;
    return 0;
}

static void note_served(selector *base, const selection *made)
{
    server *self = (server *)base;
    self->due = 0;
    for (size_t row = 0; row < made->runs.count; row++)
        self->served[made->runs.items[row].source] = made->runs.items[row].token;
    if (made->runs.count == base->options->batch_size)
        self->next_client = (uint32_t)made->runs.items[made->runs.count - 1].source + 1;
}

selector *server_create(pxr_ring *ring, const pxr_read_options *options)
{
    return selector_create(
        sizeof(server) + ring_get_facts(ring).max_writers * sizeof(uint64_t),
        (selector){
            .select = select_requests, .commit = note_served, .ring = ring, .options = options});
}
