#include "shm/side/columns.h"

#include "shm/log/index.h"
#include "shm/log/protocol.h"
#include "shm/region/division.h"

static uint64_t lap_tag(const pxr_ring *ring, uint64_t ticket)
{
    return ticket_lap(ring, ticket) << 32;
}

static bool same_lap(uint64_t word, uint64_t tag)
{
    return (word ^ tag) >> 32 == 0;
}

void word_column_put(pxr_ring *ring, uint64_t ticket, uint32_t bits)
{
    _Atomic uint64_t *word = &index_slot(ring, ticket)->priority;
    uint64_t tag = lap_tag(ring, ticket);
    /* Laps wrap at 32 bits, so compare their difference. */
    for (uint64_t seen = peek(word); (!seen || (int32_t)((tag >> 32) - (seen >> 32)) > 0) &&
                                     !atomic_compare_exchange_weak(word, &seen, tag | bits);) {
    }
}

bool word_column_replace(pxr_ring *ring, uint64_t ticket, uint32_t bits)
{
    _Atomic uint64_t *word = &index_slot(ring, ticket)->priority;
    uint64_t tag = lap_tag(ring, ticket);
    for (uint64_t seen = peek(word); same_lap(seen, tag);) {
        if (atomic_compare_exchange_weak(word, &seen, tag | bits))
            return true;
    }
    return false;
}

bool word_column_get(const pxr_ring *ring, uint64_t ticket, uint32_t *bits)
{
    if (!table_backs(&ring->index_table, ticket))
        return false;
    uint64_t word = atomic_load(&index_slot(ring, ticket)->priority);
    *bits = (uint32_t)word;
    return same_lap(word, lap_tag(ring, ticket));
}

/*
 * A wider value is never written in place, because a process that was stopped halfway would later
 * finish over whatever came since. It is written to a spare buffer, which is then swapped with the
 * one in the step's cell.
 *
 * A cell is `sequence << 32 | buffer`, and a spare `(1 + the buffer being replaced) << 32 |
 * buffer`. Both store the buffer's number XOR their own, so that each starts with the buffer beside
 * it.
 */
typedef struct column {
    uint8_t *first;
    int64_t stride; /* negative if the cells grow down towards the blocks */
    uint32_t entries;
    size_t value_bytes;
} column;

static column column_of(const pxr_ring *ring, uint32_t field_number)
{
    const region_layout *layout = &ring->layout;
    bool grows_down = has_feature(&ring->config, FEATURE_DIVISION);
    int64_t bytes = (int64_t)layout->column_bytes;
    uint64_t first =
        grows_down ? layout->total_bytes - layout->column_bytes : layout->columns_offset;
    return (column){ring->base + first + layout->column_offsets[field_number],
                    grows_down ? -bytes : bytes, (uint32_t)(layout->spares + layout->cells),
                    ring->schema->fields.items[field_number].bytes};
}

/* A damaged number stays inside the column. */
static column_entry *entry_at(const column *self, uint32_t number)
{
    return (column_entry *)(self->first +
                            (int64_t)min_u64(number, self->entries - 1) * self->stride);
}

static uint32_t cell_number(const pxr_ring *ring, const cursor *at)
{
    uint64_t cell = ring->config.mode == PXR_QUEUE
                        ? (uint64_t)at->block * ring->layout.rows_per_block + at->row
                        : at->header.ticket % ring_cells(ring);
    return ring->layout.spares + (uint32_t)cell;
}

static uint32_t high_half(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

uint32_t column_spare_of_seat(uint32_t seat)
{
    return UPDATERS + seat - FIRST_WRITER_SEAT;
}

/* The buffer that a spare owns, once any swap that its last holder died in is settled. */
static uint32_t take_spare(const column *self, uint32_t spare)
{
    column_entry *holder = entry_at(self, spare);
    uint64_t word = atomic_load(&holder->word);
    uint32_t buffer = (uint32_t)word ^ spare;
    if (high_half(word) == 0)
        return buffer;
    uint64_t swap = atomic_load(&holder->swap);
    uint32_t cell = (uint32_t)swap;
    /* The cell first. Pairs with the mark in swap_in(): a buffer is marked before it leaves one. */
    bool swapped = atomic_load(&entry_at(self, cell)->word) ==
                       ((uint64_t)high_half(swap) << 32 | (buffer ^ cell)) ||
                   atomic_load(&entry_at(self, buffer)->sequence) != high_half(swap);
    buffer = swapped ? high_half(word) - 1 : buffer;
    atomic_store(&holder->word, buffer ^ spare);
    return buffer;
}

/* Returns the buffer that is left over: the one replaced or, if a later step's is there, `filled`.
 */
static uint32_t swap_in(const column *self, uint32_t spare, uint32_t cell, uint32_t filled)
{
    column_entry *holder = entry_at(self, spare);
    const column_entry *ours = entry_at(self, filled);
    _Atomic uint64_t *word = &entry_at(self, cell)->word;
    uint64_t sequence = peek(&ours->sequence);
    uint64_t end_ticket = peek(&ours->end_ticket);
    atomic_store(&holder->swap, sequence << 32 | cell);
    for (;;) {
        uint64_t seen = atomic_load(word);
        uint32_t old = (uint32_t)seen ^ cell;
        column_entry *theirs = entry_at(self, old);
        if (atomic_load(&theirs->end_ticket) > end_ticket) {
            if (atomic_load(word) == seen)
                return filled;
            continue;
        }
        uint32_t unmarked = high_half(seen);
        atomic_compare_exchange_strong(&theirs->sequence, &unmarked, high_half(seen) | 1);
        atomic_store(&holder->word, ((uint64_t)old + 1) << 32 | (filled ^ spare));
        protocol_passed(COLUMN_3_RECORDED);
        /* Pairs with the load in step_value(): the buffer is filled. */
        if (atomic_compare_exchange_strong(word, &seen, sequence << 32 | (filled ^ cell))) {
            protocol_passed(COLUMN_4_SWAPPED);
            return old;
        }
    }
}

void step_set_value(pxr_ring *ring, uint32_t spare, uint32_t field_number, const cursor *at,
                    const void *value)
{
    column self = column_of(ring, field_number);
    uint32_t buffer = take_spare(&self, spare);
    column_entry *ours = entry_at(&self, buffer);
    atomic_store(&ours->sequence, (peek(&ours->sequence) | 1) + 1);
    /* Pairs with the fence in step_value(): whoever reads a new byte sees the new sequence. */
    atomic_thread_fence(memory_order_release);
    protocol_passed(COLUMN_1_TOOK_SPARE);
    poke(&ours->end_ticket, at->header.ticket + 1);
    memcpy(ours + 1, value, self.value_bytes);
    protocol_passed(COLUMN_2_FILLED);
    uint32_t left = swap_in(&self, spare, cell_number(ring, at), buffer);
    atomic_store(&entry_at(&self, spare)->word, left ^ spare);
}

bool step_value(const pxr_ring *ring, uint32_t field_number, const cursor *at, void *value)
{
    column self = column_of(ring, field_number);
    uint64_t ticket = at->header.ticket;
    uint32_t cell = cell_number(ring, at);
    const _Atomic uint64_t *word = &entry_at(&self, cell)->word;
    /* A torn row's ticket may have no memory yet, and even a read would need some. */
    if (ring->config.mode == PXR_REPLAY && !table_backs(&ring->column_table, ticket)) {
        memset(value, 0, self.value_bytes);
        return true;
    }
    for (;;) {
        /* Pairs with the exchange in swap_in(). */
        uint64_t seen = atomic_load_explicit(word, memory_order_acquire);
        const column_entry *found = entry_at(&self, (uint32_t)seen ^ cell);
        uint64_t end_ticket = peek(&found->end_ticket);
        if (end_ticket == ticket + 1)
            validated_copy(value, found + 1, self.value_bytes);
        else
            memset(value, 0, self.value_bytes);
        /* Pairs with the fence in step_set_value(). */
        atomic_thread_fence(memory_order_acquire);
        /* A buffer is refilled only after it has left its cell, so otherwise the ring is damaged.
         */
        if ((peek(&found->sequence) | 1) == (high_half(seen) | 1))
            return end_ticket <= ticket + 1;
        atomic_thread_fence(memory_order_acquire);
        if (peek(word) == seen)
            return false;
    }
}

void step_set_values(pxr_ring *ring, uint32_t spare, const cursor *at, const uint8_t *values)
{
    for (uint32_t i = 0; i < ring->schema->fields.count; i++) {
        const field *each = &ring->schema->fields.items[i];
        if (!each->spec.is_mutable)
            continue;
        step_set_value(ring, spare, i, at, values);
        values += each->bytes;
    }
}

bool step_values(const pxr_ring *ring, const cursor *at, uint8_t *values)
{
    bool held = true;
    for (uint32_t i = 0; i < ring->schema->fields.count; i++) {
        const field *each = &ring->schema->fields.items[i];
        if (!each->spec.is_mutable)
            continue;
        held &= step_value(ring, i, at, values);
        values += each->bytes;
    }
    return held;
}

void row_values(const pxr_ring *ring, const cursor *at, uint8_t *values)
{
    if (at->header.flags & ROW_STEP)
        step_values(ring, at, values);
    else
        memset(values, 0, ring->schema->mutable_bytes);
}

float step_reward(const pxr_ring *ring, const cursor *at)
{
    float reward = at->header.reward;
    if (ring->schema->reward_field)
        step_value(ring, ring->schema->reward_field - 1, at, &reward);
    return reward;
}
