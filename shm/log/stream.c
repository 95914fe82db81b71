#include "shm/log/stream.h"

#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/claim.h"
#include "shm/log/cursor.h"
#include "shm/log/index.h"
#include "shm/log/protocol.h"
#include "shm/log/queue.h"
#include "shm/log/reaper.h"
#include "shm/region/backing.h"
#include "shm/region/sizing.h"

#include <inttypes.h>

#define PREFETCH_AHEAD (2 * KIB)

/* With fewer blocks than this for each stream, it shows when all of them evict at once. */
#define STAGGER_BELOW 16

static int fail_too_many_writers(const pxr_ring *ring, uint32_t wanted, pxr_error *error)
{
    uint32_t most = layout_most_writers(&ring->config);
    if (wanted > most)
        return fail(error, -ENOBUFS,
                    "this ring is limited to %u writers at once. Close some first.", most);
    uint64_t needed = sizing_memory_for(&ring->config, ring->schema, wanted);
    /* A ring with only a capacity sizes itself for its streams. */
    if (needed <= ring->config.memory || !ring->config.reserved_at_once)
        return fail(error, -ENOBUFS,
                    "ring \"%s\" has room for %u writers. For %u, create it with streams=%u.",
                    ring->name, ring->config.writer_seats, wanted, wanted);
    return fail(error, -ENOBUFS,
                "ring \"%s\" has room for %u writers in its %s. For %u, create it with streams=%u "
                "and memory=%s or more.",
                ring->name, ring->config.writer_seats, SIZE_TEXT(ring->config.memory), wanted,
                wanted, SIZE_TEXT(needed));
}

int ring_check_writer_room(pxr_ring *ring, uint32_t count, pxr_error *error)
{
    seats_reap(ring);
    uint32_t wanted = seats_count(ring, SEAT_WRITER).live + count;
    return wanted > ring->config.writer_seats ? fail_too_many_writers(ring, wanted, error) : 0;
}

int stream_open(stream *self, pxr_ring *ring, const stream *last_opened, pxr_error *error)
{
    *self = (stream){.seat = last_opened ? last_opened->seat : 0,
                     .ring = ring,
                     .block_bytes = ring->config.block_bytes,
                     .row_bytes = ring->layout.row.bytes,
                     .most_rows = ring->layout.rows_per_block};
    int status = stream_check_running(self, error);
    if (!status)
        status = seat_take(ring, SEAT_WRITER, &self->seat, error);
    if (status)
        return status == -EBUSY ? fail_too_many_writers(ring, ring->config.writer_seats + 1, error)
                                : status;
    seat_entry *me = &ring->seats[self->seat];
    self->owner = seat_owner(ring, self->seat, peek(&me->word));
    self->id = atomic_fetch_add(&ring->state->streams_opened, 1);
    atomic_store(&me->stream, self->id);
    return 0;
}

static seat_entry *my_seat(const stream *self)
{
    return &self->ring->seats[self->seat];
}

int stream_note_wait(stream *self, uint32_t reason)
{
    self->waiting = reason;
    /* Pairs with queue_writers_blocked(), through the fences of the event. */
    atomic_store(&my_seat(self)->waiting, reason);
    if (reason != WAITING_REPLY)
        event_signal(&self->ring->state->on_step, WAKE_ALL);
    return -EAGAIN;
}

void stream_end_wait(stream *self)
{
    if (self->waiting != WAITING_NOT)
        poke(&my_seat(self)->waiting, WAITING_NOT);
    self->waiting = WAITING_NOT;
    self->stuck = (self_wait){0};
}

int stream_check_running(const stream *self, pxr_error *error)
{
    return ring_is_shut_down(self->ring) ? fail_shut_down(self->ring, error) : 0;
}

/* Its own copy saves a look at a line of the seat that a step has no other use for. */
static void touch_seat(stream *self, uint64_t thread)
{
    if (self->thread != thread)
        seat_touch(self->ring, self->seat);
    self->thread = thread;
}

int stream_admit(stream *self, uint32_t *count, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    int status = stream_check_running(self, error);
    if (status)
        return status;
    touch_seat(self, thread_token());
    if (ring->config.mode == PXR_QUEUE)
        *count = (uint32_t)min_u64(*count, ring->config.slots - pxr_ring_length(ring));
    return *count ? 0 : stream_note_wait(self, WAITING_ROOM);
}

static void open_block(stream *self, uint32_t number, uint32_t sequence)
{
    block_entry *entry = &self->ring->blocks[number];
    uint64_t word = peek(&entry->word);
    poke(&entry->committed, rows_pack((block_rows){.flushed = self->flushed}));
    poke(&entry->next, 0);
    poke(&entry->released, (uint64_t)word_generation(word) << 32);
    poke(&entry->first_ticket, 0);
    poke(&entry->end_ticket, 0);
    poke(&entry->stream, self->id);
    poke(&entry->sequence, sequence);
    poke(&entry->data_bytes, 0);
    /* Pairs with block_word(): whoever sees it open sees it empty. */
    atomic_store(&entry->word, word_with_state(word, BLOCK_OPEN));
    protocol_passed(CLAIM_5_OPENED);
}

static uint64_t link_now(const pxr_ring *ring, uint32_t number)
{
    return link_to(number, word_generation(peek(&ring->blocks[number].word)));
}

static void seal(block_entry *entry)
{
    /* Pairs with block_word(): a sealed block's rows and link are final. */
    atomic_store(&entry->word, word_with_state(peek(&entry->word), BLOCK_SEALED));
}

static void link_and_seal(stream *self, uint32_t successor)
{
    block_entry *entry = &self->ring->blocks[self->block];
    /* Pairs with follow_link(): the successor is open. */
    atomic_store(&entry->next, link_now(self->ring, successor));
    protocol_passed(CLAIM_6_LINKED);
    seal(entry);
    protocol_passed(CLAIM_7_SEALED);
}

bool stream_inherit_block(stream *self)
{
    pxr_ring *ring = self->ring;
    if (self->memory || !has_feature(&ring->config, FEATURE_SHARED_BLOCKS))
        return false;
    /* Taken first: if we die later, the block may have a successor that nobody has linked. */
    uint64_t link = atomic_exchange(&my_seat(self)->left_block, 0);
    if (!block_reopen(ring, link, self->owner))
        return false;
    const block_entry *entry = &ring->blocks[link_block(link)];
    block_rows rows = block_committed(ring, entry);
    self->block = link_block(link);
    self->memory = ring->base + block_offset(ring, self->block);
    self->sequence = peek(&entry->sequence);
    self->rows = rows.count;
    self->step_end = rows.step_end;
    self->data_bytes = self->committed_bytes =
        (uint32_t)round_up(min_u64(peek(&entry->data_bytes), self->block_bytes), 8);
    self->early_end = self->block_bytes;
    self->shared = true;
    return true;
}

int stream_next_block(stream *self, pxr_error *error)
{
    pxr_ring *ring = self->ring;
    uint32_t number;
    seats_reap_if_due(ring);
    int status = block_claim(ring, self->owner, &number, error);
    if (status)
        return status == -EAGAIN ? stream_note_wait(self, WAITING_BLOCK) : status;
    if (!backing_recycle(ring, number)) {
        _Atomic uint64_t *word = &ring->blocks[number].word;
        atomic_store(word, word_with_state(peek(word), BLOCK_FREE));
        return fail_errno(error, "cannot write to \"%.300s\"",
                          ring->path ? ring->path : ring->name);
    }
    open_block(self, number, self->memory ? self->sequence + 1 : 0);
    if (self->memory) {
        self->previous = link_now(ring, self->block);
        link_and_seal(self, number);
        self->sequence++;
    } else {
        atomic_fetch_add(&ring->state->chains_started, 1);
    }
    self->block = number;
    self->memory = ring->base + block_offset(ring, number);
    self->rows = self->step_end = self->data_bytes = self->committed_bytes = 0;
    self->early_end = self->block_bytes;
    self->shared = false;
    /* The sealed block may be the one that another writer is waiting for. */
    event_signal(&ring->state->on_room, WAKE_ALL);
    return 0;
}

static int fail_timed_out(const stream *self, const char *hint, pxr_error *error)
{
    const pxr_ring *ring = self->ring;
    if (self->waiting == WAITING_REPLY)
        return fail(error, -ETIMEDOUT,
                    "stream %" PRIu64 " of ring \"%s\" is waiting for an action. Check that a "
                    "server is running, and that it replies to every request.%s",
                    self->id, ring->name, hint);
    if (self->waiting == WAITING_RATIO)
        return fail(error, -ETIMEDOUT,
                    "stream %" PRIu64 " of ring \"%s\" is waiting for the learner to catch up with "
                    "replay_ratio=%g. Draw more batches, or lower the ratio.%s",
                    self->id, ring->name, ring_replay_ratio(ring), hint);
    return fail(error, -ETIMEDOUT,
                "stream %" PRIu64 " is waiting for room in ring \"%s\", which is full with %" PRIu64
                " steps. Read and release them, or raise %s.%s",
                self->id, ring->name, pxr_ring_length(ring),
                self->waiting == WAITING_ROOM && ring->config.capacity == ring->config.slots
                    ? "capacity="
                    : "memory=",
                hint);
}

int stream_wait(stream *self, waiter *wait, pxr_error *error)
{
    static const char *const titles[] = {
        [SEAT_CONSUMER] = "queue consumer", [SEAT_SERVER] = "server", [SEAT_READER] = "learner"};
    pxr_ring *ring = self->ring;
    seat_kind awaited = self->waiting == WAITING_REPLY   ? SEAT_SERVER
                        : self->waiting == WAITING_RATIO ? SEAT_READER
                                                         : SEAT_CONSUMER;
    seats_reap_if_due(ring);
    census others = seats_count(ring, awaited);
    if (others.died_pid)
        return fail(error, -ESHUTDOWN,
                    "the %s of ring \"%s\" (pid %u) died while stream %" PRIu64
                    " waited for it. Start another, then try again.",
                    titles[awaited], ring->name, others.died_pid, self->id);
    /* A consumer or a server may be handed to another thread at any time, so they get a hint. */
    bool mine = others.live && others.mine == others.live;
    if (self_wait_confirmed(ring, &self->stuck, mine && awaited == SEAT_READER))
        return fail(error, -EDEADLK,
                    "replay_ratio=%g makes this writer wait for batches that only its own thread "
                    "draws. Draw some first, or drop replay_ratio.",
                    ring_replay_ratio(ring));
    wait->slept_ns = &my_seat(self)->wait_ns;
    event *watched = awaited == SEAT_SERVER ? &my_seat(self)->on_answer : &ring->state->on_room;
    if ((awaited == SEAT_SERVER && waiter_spin(wait, WAIT_SLICE)) ||
        waiter_pause(wait, watched, ANY_PROGRESS, WAIT_SLICE))
        return 0;
    return fail_timed_out(self, mine ? " Its own thread is the one that it waits for." : "", error);
}

bool stream_append(stream *self, const void *data, size_t bytes, uint32_t *offset)
{
    uint64_t end = self->data_bytes + round_up(bytes, 8);
    if (!stream_fits(self, end))
        return false;
    memset(self->memory + end - 8, 0, 8);
    memcpy(self->memory + self->data_bytes, data, bytes);
    *offset = self->data_bytes;
    self->data_bytes = (uint32_t)end;
    /* The next frame is likely as large, and committing it must wait for these lines. */
    prefetch_bytes(self->memory + end, min_u64(bytes + 64, PREFETCH_AHEAD));
    return true;
}

static void commit_rows(stream *self)
{
    block_entry *entry = &self->ring->blocks[self->block];
    self->committed_bytes = self->data_bytes;
    /* Both pair with block_committed() and its callers: the row and its frames are written. */
    atomic_store_explicit(&entry->data_bytes, self->data_bytes, memory_order_release);
    atomic_store_explicit(&entry->committed,
                          rows_pack((block_rows){.count = self->rows,
                                                 .step_end = self->step_end,
                                                 .flushed = self->flushed,
                                                 .shared = self->shared}),
                          memory_order_release);
}

/* Streams in lock step would fill their blocks together, and all evict together. */
static void stagger(stream *self)
{
    const region_config *config = &self->ring->config;
    uint64_t writers = seats_touched(self->ring) - FIRST_WRITER_SEAT;
    if (config->mode == PXR_QUEUE || !config->reserved_at_once ||
        config->block_count >= STAGGER_BELOW * writers)
        return;
    /* Multiples of the golden ratio spread evenly, however many of them there are. */
    uint64_t share = (uint32_t)((self->seat - FIRST_WRITER_SEAT) * 0x9e3779b9U);
    self->early_end -= (uint32_t)((self->block_bytes - self->data_bytes) * share >> 32);
}

void stream_commit_observation(stream *self, bool first)
{
    row_header header = {.flags = first ? ROW_FIRST : 0};
    if (has_feature(&self->ring->config, FEATURE_HISTORY)) {
        header.stream = self->id;
        header.previous = self->rows ? 0 : self->previous;
    }
    if (first) {
        self->position = 0;
        self->episode_return = 0;
    }
    if (self->sequence == 0 && self->rows == 0)
        stagger(self);
    memcpy(stream_row(self), &header, sizeof header);
    protocol_passed(CLAIM_8_WROTE_CONTEXT);
    self->rows++;
    commit_rows(self);
    stream_end_wait(self);
}

void stream_prefetch(const stream *self)
{
    if (!self->memory)
        return;
    uint64_t tail = (uint64_t)(self->rows + 1) * self->row_bytes;
    const uint8_t *row = self->memory + minus_or_zero(self->block_bytes, tail);
    prefetch_bytes(row, min_u64(self->row_bytes + 63, PREFETCH_AHEAD));
    __builtin_prefetch(&self->ring->blocks[self->block]);
    __builtin_prefetch(&my_seat(self)->steps);
}

static int take_tickets(stream *self, uint32_t *count, uint64_t *ticket, pxr_error *error)
{
    region_state *state = self->ring->state;
    uint64_t slots = self->ring->config.slots;
    int status = stream_check_running(self, error);
    if (!status)
        status = index_make_room(self->ring, error);
    if (status)
        return status;
    if (self->ring->config.mode == PXR_REPLAY) {
        *ticket = atomic_fetch_add(&state->head, *count);
        return 0;
    }
    uint64_t wanted = *count;
    *ticket = atomic_load(&state->head);
    do {
        uint64_t held = minus_or_zero(*ticket, atomic_load(&state->released));
        if (held >= slots)
            return stream_note_wait(self, WAITING_ROOM);
        *count = (uint32_t)min_u64(wanted, slots - held);
    } while (!atomic_compare_exchange_weak(&state->head, ticket, *ticket + *count));
    return 0;
}

static void end_publishing(const stream *self)
{
    _Atomic uint64_t *publishing = &my_seat(self)->publishing;
    /* Pairs with seats_settle(): the steps are committed and indexed, or were never begun. */
    atomic_store_explicit(publishing, peek(publishing) + 1, memory_order_release);
}

int stream_begin_steps(stream *first, uint32_t *count, uint64_t *ticket, pxr_error *error)
{
    /* One seat speaks for all, as seats_settle() looks at every seat and they die together. */
    _Atomic uint64_t *publishing = &my_seat(first)->publishing;
    protocol_passed(PUBLISH_1_WROTE_DATA);
    /* Pairs with seats_settle(): we see the shutdown, or the consumer waits for these steps. */
    atomic_store(publishing, peek(publishing) + 1);
    int status = take_tickets(first, count, ticket, error);
    if (status)
        end_publishing(first);
    else
        protocol_passed(PUBLISH_2_TOOK_TICKET);
    return status;
}

static void note_result(const stream *self)
{
    region_state *state = self->ring->state;
    float total = (float)self->episode_return;
    uint32_t bits;
    memcpy(&bits, &total, sizeof bits);
    poke(&state->results[tally(&state->results_noted, 1) % RECENT_EPISODES],
         (uint64_t)self->position << 32 | bits);
}

void stream_commit_step(stream *self, uint64_t ticket, float reward, uint32_t version,
                        uint32_t flags)
{
    pxr_ring *ring = self->ring;
    block_entry *entry = &ring->blocks[self->block];
    seat_entry *me = my_seat(self);
    flags |= ROW_STEP | (self->flushed ? ROW_AFTER_FLUSH : 0);
    if (has_feature(&ring->config, FEATURE_HISTORY))
        flags |= self->position << ROW_POSITION_SHIFT;
    self->position += self->position < ROW_LAST_POSITION;
    self->episode_return += reward;
    *(row_header *)stream_row(self) =
        (row_header){.ticket = ticket, .reward = reward, .version = version, .flags = flags};
    if (self->step_end == 0)
        poke(&entry->first_ticket, ticket);
    poke(&entry->end_ticket, ticket + 1);
    protocol_passed(PUBLISH_3_STORED_TICKET);
    self->flushed = false;
    self->step_end = ++self->rows;
    commit_rows(self);
    protocol_passed(PUBLISH_4_COMMITTED);
    poke(&me->steps, peek(&me->steps) + 1);
    poke(&me->end_ticket, ticket + 1);
    poke(&me->version, version);
    if (flags & (ROW_TERMINATED | ROW_TRUNCATED))
        note_result(self);
    stream_end_wait(self);
}

void stream_end_steps(stream *const *streams, uint32_t count, uint64_t ticket)
{
    pxr_ring *ring = streams[0]->ring;
    /* The consumer of a queue with many writers finds by the index which streams have moved. */
    bool indexed = ring->config.mode == PXR_REPLAY ||
                   seats_touched(ring) > FIRST_WRITER_SEAT + QUEUE_FEW_STREAMS;
    uint64_t thread = thread_token();
    for (uint32_t i = 0; i < count; i++) {
        stream *each = streams[i];
        if (indexed)
            index_install(ring, ticket + i, each->block, each->rows - 1);
        protocol_passed(PUBLISH_5_INDEXED);
        touch_seat(each, thread);
    }
    end_publishing(streams[0]);
    prefetch_bytes(index_slot(ring, ticket + count) + 8, count * sizeof(index_entry));
    event_signal(&ring->state->on_step, peek(&ring->state->head));
}

void stream_close(stream *self)
{
    pxr_ring *ring = self->ring;
    block_entry *entry = &ring->blocks[self->block];
    if (self->memory && has_feature(&ring->config, FEATURE_SHARED_BLOCKS)) {
        block_rows rows = block_committed(ring, entry);
        rows.closed = true;
        /* Before the seal, so that no reader takes the next owner's link or silence for ours. */
        atomic_store(&entry->committed, rows_pack(rows));
        atomic_store(&my_seat(self)->left_block, link_now(ring, self->block));
        protocol_passed(CLOSE_1_MARKED);
    }
    if (self->memory)
        seal(entry);
    protocol_passed(CLOSE_2_SEALED);
    seat_leave(ring, self->seat);
}

int64_t stream_last_place(const stream *self)
{
    uint32_t generation = word_generation(peek(&self->ring->blocks[self->block].word));
    return cursor_place(self->block, generation, self->rows - 1);
}

void stream_flush(stream *self)
{
    if (!self->memory || self->ring->config.mode != PXR_QUEUE)
        return;
    self->flushed = true;
    commit_rows(self);
    event_signal(&self->ring->state->on_step, WAKE_ALL);
}

void stream_announce_episode(stream *self)
{
    tally(&self->ring->state->episodes, 1);
    event_signal(&self->ring->state->on_step, WAKE_ALL);
}
