#include "learner/select/selector.h"

#include "learner/select/among.h"
#include "learner/select/runs.h"
#include "lib/checksum.h"
#include "lib/error.h"
#include "lib/random.h"
#include "shm/side/limiter.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define RANGES_PER_READ 256

/* Wider rows are left to the kernel's read-ahead. */
#define LONGEST_RANGE 4096

int selector_open(const selector_ops *ops, reader_role role, pxr_ring *ring,
                  const pxr_read_options *options, selector **out, pxr_error *error)
{
    selector *self = *out = calloc(1, ops->bytes);
    if (!self)
        return fail_no_memory(error, "a loader");
    *self = (selector){.ops = ops, .ring = ring, .options = options};
    self->seed = options->has_seed ? random_at(options->seed, 0) : random_entropy();
    self->chosen = (selection){ring, run_rules_of(options), .n_step = options->n_step};
    self->on_disk = ring_get_facts(ring).on_disk;
    for (size_t i = 0; i < pxr_ring_schema(ring)->fields.count; i++)
        self->deepest_stack = (uint32_t)max_u64(self->deepest_stack,
                                                pxr_ring_schema(ring)->fields.items[i].spec.stack);
    if (options->among)
        self->among_digest = checksum(0, options->among, options->among_count * sizeof(int64_t));
    atomic_init(&self->gamma, options->gamma);
    pthread_mutex_init(&self->setting, NULL);
    pthread_mutex_init(&self->releasing, NULL);
    if (ops->init && !ops->init(self))
        return fail_no_memory(error, "a loader");
    int status = reader_open(&self->seat, ring, role, error);
    if (!status && role == READER_SAMPLER)
        limiter_start(&self->seat, options->min_steps,
                      (uint64_t)options->batch_size * options->length);
    return status;
}

void selector_free(selector *self, bool inherited)
{
    if (!self)
        return;
    if (!inherited)
        reader_close(&self->seat);
    if (self->ops->cleanup)
        self->ops->cleanup(self);
    selection_free(&self->chosen);
    free(self->n_steps.items);
    free(self->among.items);
    free(self);
}

static int fail_finished(const pxr_ring *ring, pxr_error *error)
{
    if (!ring_is_shut_down(ring))
        return fail(error, -ENODATA, "this loader has made its last pass. Make a new one.");
    return fail(error, -ENODATA, "ring \"%s\" was shut down, and has no more batches.",
                pxr_ring_name(ring));
}

static int try_select(selector *self, attempt *now, bool survey, pxr_error *error)
{
    now->clears = ring_clears(self->ring);
    if (survey) {
        self->writers = reader_survey(self->ring);
        bool lasts = self->seat.role == READER_SAMPLER ||
                     self->writers.live > QUEUE_FEW_STREAMS + self->options->batch_size;
        self->survey_due = lasts ? clock_now() + WAIT_SLICE : 0;
    }
    now->writers = self->writers;
    now->writers.shut_down = ring_is_shut_down(self->ring);
    now->longest_sleep = WAIT_SLICE;
    now->told = 0;
    self->chosen.random_key = random_at(self->seed, self->batches);
    int status = self->ops->select(self, now, error);
    return status == -ENODATA ? fail_finished(self->ring, error) : status;
}

int selector_set_n_steps(selector *self, const uint32_t *n_steps, size_t count, pxr_error *error)
{
    pthread_mutex_lock(&self->setting);
    bool fits = array_reserve(&self->n_steps, count);
    if (fits) {
        memcpy(self->n_steps.items, n_steps, count * sizeof *n_steps);
        self->n_steps.count = count;
        atomic_store(&self->has_n_steps, true);
    }
    pthread_mutex_unlock(&self->setting);
    return fits ? 0 : fail_no_memory(error, "n_step");
}

int selector_take_up_settings(selector *self, pxr_error *error)
{
    self->chosen.gamma = atomic_load_explicit(&self->gamma, memory_order_relaxed);
    if (!atomic_load(&self->has_n_steps))
        return 0;
    pthread_mutex_lock(&self->setting);
    int status =
        selection_set_n_steps(&self->chosen, self->n_steps.items, self->n_steps.count, error);
    atomic_store(&self->has_n_steps, status != 0);
    pthread_mutex_unlock(&self->setting);
    return status;
}

/* A loader that only looks at a queue makes no room in it, so it may be waiting in vain. */
static int look_for_last_time(selector *self, attempt *now, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    bool is_full =
        queue_writers_blocked(ring) || pxr_ring_length(ring) >= ring_get_facts(ring).slots;
    if (!is_full && !now->writers.shut_down)
        return -EAGAIN;
    int status = try_select(self, now, true, error);
    if (status != -EAGAIN)
        return status;
    if (!is_full)
        return fail_finished(ring, error);
    char advice[QUEUE_ADVICE_BYTES];
    uint64_t held = pxr_ring_length(ring);
    uint64_t needed = max_u64(held + self->chosen.most_steps, self->options->min_steps);
    return fail(error, -ENOBUFS,
                "ring \"%s\" is full with %" PRIu64 " steps, so its writers cannot add what this "
                "loader waits for: %s. Release steps first, ask for less, or create it with %s or "
                "more.",
                pxr_ring_name(ring), held, now->waiting_for,
                queue_size_advice(ring, needed, advice));
}

int selector_select(selector *self, attempt *now, pxr_error *error)
{
    if (selector_take_up_settings(self, error))
        return -ENOMEM;
    /* An old survey will do for forming a batch, but not for deciding how to wait for one. */
    bool is_recent = self->survey_due && clock_now() < self->survey_due;
    int status = is_recent ? try_select(self, now, false, error) : -EAGAIN;
    if (status == -EAGAIN)
        status = try_select(self, now, true, error);
    bool only_looks = status == -EAGAIN && now->awaited && self->seat.role == READER_UNSEATED &&
                      ring_get_facts(self->ring).mode == PXR_QUEUE;
    return only_looks ? look_for_last_time(self, now, error) : status;
}

int selector_commit(selector *self, receipt *out, attempt *now, pxr_error *error)
{
    out->samples = (uint32_t)self->chosen.runs.count;
    out->length = self->chosen.length;
    out->clears = now->clears;
    out->steps = 0;
    for (size_t sample = 0; sample < out->samples; sample++)
        out->steps += (uint32_t)min_u64(self->chosen.runs.items[sample].count, out->length);
    int status = self->ops->commit ? self->ops->commit(self, out, now, error) : 0;
    self->batches += !status;
    return status;
}

int selector_pause(selector *self, const attempt *now, waiter *wait, pxr_error *error)
{
    if (now->writers.died_pid)
        return fail_writer_died(self->ring, &now->writers, error);
    if (self->seat.role != READER_SERVER)
        limiter_forgive(self->ring);
    if (self->seat.role == READER_SERVER
            ? server_pause(self->ring, wait, now->wake_at, now->longest_sleep)
            : reader_pause(self->ring, wait, now->wake_at))
        return 0;
    return fail(error, -ETIMEDOUT, "a loader of ring \"%s\" is waiting for %s. %s",
                pxr_ring_name(self->ring), now->waiting_for, writers_advice(&now->writers));
}

int selector_admit(selector *self, waiter *wait, pxr_error *error)
{
    int status = limiter_admit_reader(&self->seat, wait, error);
    /* A queue is read to its end, and what is held can still be looked through. */
    bool stops = self->seat.role == READER_SAMPLER || self->seat.role == READER_SERVER;
    if (!status && stops && ring_is_shut_down(self->ring))
        return fail_finished(self->ring, error);
    return status;
}

void selector_release(selector *self, const cursor_list *releases)
{
    pthread_mutex_lock(&self->releasing);
    for (size_t i = 0; i < releases->count; i++)
        queue_release(self->ring, &releases->items[i]);
    pthread_mutex_unlock(&self->releasing);
    queue_announce_room(self->ring);
}

/* A clear voids the steps that were staged before it. It leaves requests standing. */
bool selector_was_cleared(const selector *self, const receipt *staged)
{
    return staged->clears != ring_clears(self->ring) && self->seat.role != READER_SERVER;
}

int select_later(attempt *now, uint64_t wake_at, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t used = (size_t)vsnprintf(now->waiting_for, sizeof now->waiting_for, format, arguments);
    va_end(arguments);
    if (now->writers.all_mine && used < sizeof now->waiting_for)
        snprintf(now->waiting_for + used, sizeof now->waiting_for - used,
                 ". Its own thread is the only one that writes so far");
    now->wake_at = wake_at;
    return -EAGAIN;
}

bool select_sort_among(selector *self)
{
    if (!among_list(self->ring, self->options, &self->among))
        return false;
    array_sort(&self->among, compare_tickets);
    self->chosen.among = &self->among;
    return true;
}

bool select_note_clears(selector *self, const attempt *now)
{
    if (self->clears == now->clears)
        return false;
    self->clears = now->clears;
    self->low_when_cleared = ring_window(self->ring).low;
    return true;
}

int select_await_min_steps(const selector *self, attempt *now, pxr_error *error)
{
    const pxr_ring *ring = self->ring;
    uint64_t wanted = max_u64(self->options->min_steps, 1);
    window held = ring_window(ring);
    uint64_t count = pxr_ring_length(ring);
    if (now->writers.shut_down)
        return -ENODATA;
    /* Eviction has gone through the whole ring once, so it has been as full as it gets. */
    if (count && count < wanted && ring_is_memory_limited(ring) &&
        held.low > self->low_when_cleared + count)
        return fail(error, -ENOBUFS,
                    "min_steps=%" PRIu64 " is out of reach: the memory of ring \"%s\" holds about "
                    "%" PRIu64 " steps. Give it %.1f times the memory, or lower min_steps.",
                    wanted, pxr_ring_name(ring), count, 0.1 + (double)wanted / (double)count);
    return select_later(now, held.head + minus_or_zero(wanted, count),
                        "%" PRIu64 " step%s, of which it has %" PRIu64, wanted, plural(wanted),
                        count);
}

/* Start every read before waiting for the first. */
static void read_rows(const pxr_ring *ring, uring *queue, const uint64_t *tickets, size_t count)
{
    /* Read only to cache their pages: a disk takes one batch faster than many hints. */
    static uint8_t discarded[LONGEST_RANGE];
    range ranges[RANGES_PER_READ];
    size_t listed = 0;
    for (size_t i = 0; i < count; i++)
        scout_read_entry(ring, tickets[i]);
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = 0;
        size_t bytes = scout_rows_around(ring, tickets[i], &offset);
        if (!queue || bytes > sizeof discarded)
            scout_read_rows(ring, tickets[i]);
        else if (bytes)
            ranges[listed++] = (range){.source = offset, .bytes = (uint32_t)bytes};
        if (listed == RANGES_PER_READ || (listed && i + 1 == count)) {
            uring_read(queue, ranges, listed, (uint8_t *[]){discarded});
            listed = 0;
        }
    }
}

void select_scout(const selector *self, const attempt *now, const uint64_t *tickets, size_t count,
                  scout *out)
{
    const selection *chosen = &self->chosen;
    if (self->on_disk)
        read_rows(self->ring, now->disk_queue, tickets, count);
    scout_start(out, self->ring, tickets, count,
                (row_reach){self->deepest_stack, chosen->most_steps - chosen->rules.ignores_last});
}
