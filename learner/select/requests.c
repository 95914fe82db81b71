/* The server: the observations that clients are waiting at. */
#include "learner/select/selector.h"
#include "lib/error.h"
#include "shm/side/mailbox.h"

typedef struct request {
    uint32_t client;
    uint64_t token;
} request;

typedef struct server {
    selector base;
    uint32_t next_client; /* where the scan starts, so that nobody is always left over */
    int64_t due;          /* when the first request has waited long enough, or 0 */
    request *found;       /* by sample */
    uint64_t *served;     /* by client: the last token given to the user */
} server;

static int find_requests(selector *base, attempt *now, pxr_error *error)
{
    server *self = (server *)base;
    selection *out = &base->chosen;
    if (now->writers.shut_down)
        return -ENODATA;
    int status = selection_resize(out, base->options->batch_size, 1, error);
    if (status)
        return status;
    size_t count = 0;
    uint32_t asking = 0;
    /* Before the scan, so that each request that it misses is counted later. */
    uint64_t made = requests_made(base->ring);
    for (uint32_t i = 0, clients = request_scan_end(base->ring);
         i < clients && count < out->runs.count; i++) {
        uint32_t client = (self->next_client + i) % clients;
        uint64_t token = request_find(base->ring, client, &run_steps(out, count)->at);
        asking += token != 0;
        if (token && token != self->served[client]) {
            cursor_stand_on_next_step(&run_steps(out, count)->at);
            out->runs.items[count].count = 1;
            self->found[count++] = (request){client, token};
        }
    }
    if (count == 0 || self->due == 0)
        self->due = count ? clock_deadline(base->options->max_wait) : 0;
    int64_t left = count ? self->due - clock_now() : WAIT_SLICE;
    /* With every client asking, waiting longer cannot bring more. */
    if (count == 0 || (count < out->runs.count && asking < now->writers.live && left > 0)) {
        now->longest_sleep = left;
        /* The first request starts the clock. After that, only a whole batch is worth waking for.
         */
        uint64_t missing = count ? min_u64(out->runs.count - count, now->writers.live - asking) : 1;
        return select_later(now, made + missing, "a client to call act()");
    }
    out->runs.count = count;
    return 0;
}

static int note_served(selector *base, receipt *out, attempt *now, pxr_error *error)
{
    (void)now;
    server *self = (server *)base;
    if (!array_reserve(&out->tokens, base->options->batch_size))
        return fail_no_memory(error, "a batch");
    self->due = 0;
    for (size_t i = 0; i < out->samples; i++)
        out->tokens.items[i] = self->served[self->found[i].client] = self->found[i].token;
    if (out->samples == base->options->batch_size)
        self->next_client = self->found[out->samples - 1].client + 1;
    return 0;
}

static bool server_init(selector *base)
{
    server *self = (server *)base;
    self->found = calloc(base->options->batch_size, sizeof *self->found);
    self->served = calloc(ring_get_facts(base->ring).max_writers, sizeof *self->served);
    return self->found && self->served;
}

static void server_cleanup(selector *base)
{
    free(((server *)base)->found);
    free(((server *)base)->served);
}

const selector_ops select_requests = {sizeof(server), server_init, find_requests,
                                      .commit = note_served, .cleanup = server_cleanup};
