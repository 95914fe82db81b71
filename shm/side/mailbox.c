#include "shm/side/mailbox.h"

#include "lib/error.h"
#include "lib/space.h"
#include "shm/log/seats.h"

static uint64_t mailbox_offset(const pxr_ring *ring, uint32_t seat)
{
    return ring->layout.mailboxes_offset +
           (uint64_t)(seat - FIRST_WRITER_SEAT) * ring->layout.mailbox_bytes;
}

static uint64_t current_token(const mailbox *self)
{
    return (uint64_t)self->client->owner << 32 | self->requests;
}

int mailbox_ask(mailbox *self, float reward, pxr_error *error)
{
    pxr_ring *ring = self->client->ring;
    seat_entry *me = &ring->seats[self->client->seat];
    if (self->open)
        return 0;
    if (self->requests == 0 && !ring->config.reserved_at_once &&
        !file_allocate(ring->fd, mailbox_offset(ring, self->client->seat),
                       ring->layout.mailbox_bytes))
        return fail_errno(error, "cannot reserve a mailbox in ring \"%s\"", ring->name);
    self->requests++;
    self->open = true;
    poke(&me->request_place, (uint64_t)self->client->block << 32 | (self->client->rows - 1));
    poke(&me->request_reward, reward);
    /* Pairs with the load in request_find(): the place is this request's, or a later one's. */
    atomic_store(&me->request, current_token(self));
    return 0;
}

void requests_announce(pxr_ring *ring, uint32_t count)
{
    /* Pairs with requests_made(). */
    event_signal(&ring->state->on_request, atomic_fetch_add(&ring->state->requests, count) + count);
}

int mailbox_await(mailbox *self, pxr_error *error)
{
    /* Pairs with the store in answer(): the mailbox is filled. */
    if (atomic_load(&self->client->ring->seats[self->client->seat].reply) == current_token(self))
        return 0;
    int status = stream_check_running(self->client, error);
    return status ? status : stream_note_wait(self->client, WAITING_REPLY);
}

void mailbox_withdraw(mailbox *self)
{
    if (!self->open)
        return;
    self->open = false;
    atomic_store(&self->client->ring->seats[self->client->seat].request, 0);
    stream_end_wait(self->client);
}

const void *mailbox_value(const mailbox *self, uint32_t index)
{
    const pxr_ring *ring = self->client->ring;
    const uint8_t *reply = ring->base + mailbox_offset(ring, self->client->seat);
    return reply[ring->layout.row.reply_end + index] ? reply + ring->layout.row.reply_offsets[index]
                                                     : NULL;
}

uint32_t mailbox_version(const mailbox *self)
{
    return peek(&self->client->ring->seats[self->client->seat].reply_version);
}

uint32_t request_scan_end(const pxr_ring *ring)
{
    return (uint32_t)minus_or_zero(seats_touched(ring), FIRST_WRITER_SEAT);
}

static uint64_t unanswered(const seat_entry *who)
{
    uint64_t token = seat_is_live(who) ? atomic_load(&who->request) : 0;
    return token == atomic_load(&who->reply) ? 0 : token;
}

uint64_t request_find(const pxr_ring *ring, uint32_t number, cursor *observation)
{
    const seat_entry *who = &ring->seats[FIRST_WRITER_SEAT + number];
    uint64_t token = unanswered(who);
    uint64_t place = peek(&who->request_place);
    uint32_t in_block = (uint32_t)(place >> 32);
    bool found = token && in_block < ring->config.block_count &&
                 cursor_enter(ring, in_block, observation) &&
                 cursor_stand(ring, (uint32_t)place, observation) &&
                 observation->stream == peek(&who->stream);
    observation->header.reward = peek(&who->request_reward);
    return found ? token : 0;
}

/* The writer's seat that a token names, or 0. */
static uint32_t seat_of(const pxr_ring *ring, uint64_t token)
{
    uint32_t seat = owner_seat(ring, (uint32_t)(token >> 32));
    return seat >= FIRST_WRITER_SEAT && seat < seats_touched(ring) ? seat : 0;
}

static void answer(pxr_ring *ring, uint64_t token, const void *const *values, size_t position,
                   uint32_t version)
{
    uint32_t seat = seat_of(ring, token);
    if (!seat || unanswered(&ring->seats[seat]) != token)
        return;
    uint8_t *reply = ring->base + mailbox_offset(ring, seat);
    for (size_t i = 0; i < ring->schema->fields.count; i++) {
        const field *each = &ring->schema->fields.items[i];
        bool given = each->spec.role != PXR_OBSERVATION && values[i];
        reply[ring->layout.row.reply_end + i] = given;
        if (given)
            memcpy(reply + ring->layout.row.reply_offsets[i],
                   (const uint8_t *)values[i] + position * each->bytes, each->bytes);
    }
    poke(&ring->seats[seat].reply_version, version);
    /* Pairs with the load in mailbox_await(). */
    atomic_store(&ring->seats[seat].reply, token);
}

void requests_answer(pxr_ring *ring, const uint64_t *tokens, size_t count,
                     const void *const *values)
{
    /* A server that pulls no weights and sets no version acts with those that it publishes. */
    uint64_t version = pxr_ring_version(ring);
    if (!version && ring->has_published)
        version = peek(&ring->state->weights_version);
    for (size_t i = 0; i < count; i++)
        answer(ring, tokens[i], values, i, (uint32_t)version);
    /* Afterwards, so that a vector of clients wakes once and finds all its answers. */
    for (size_t i = 0; i < count; i++) {
        uint32_t seat = seat_of(ring, tokens[i]);
        if (seat)
            event_signal(&ring->seats[seat].on_answer, WAKE_ALL);
    }
}
