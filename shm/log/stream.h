/* The writing side of a ring: one environment's chain of blocks. */
#pragma once

#include "shm/log/ring.h"
#include "shm/log/self_wait.h"

typedef struct stream {
    pxr_ring *ring;
    uint64_t id;
    uint32_t seat;
    uint32_t owner;
    uint64_t thread; /* as its seat has it */

    uint8_t *memory; /* of the open block, or NULL before the first */
    uint32_t block;
    uint32_t sequence;
    uint32_t block_bytes;
    uint32_t row_bytes;
    uint32_t rows;
    uint32_t most_rows;
    uint32_t step_end;
    uint32_t data_bytes;
    uint32_t committed_bytes;
    uint32_t early_end;    /* once it has a step, the block counts as full at this many bytes */
    uint32_t position;     /* of the next step in its episode */
    double episode_return; /* so far */
    uint64_t previous;     /* a link to the block before */
    bool flushed;
    bool shared;

    uint32_t waiting;
    self_wait stuck;
} stream;

/* Fails, naming the memory needed, unless this many more streams fit. */
int ring_check_writer_room(pxr_ring *ring, uint32_t count, pxr_error *error);

/* Those that open many name the last one, which saves searching the seats before it. */
int stream_open(stream *self, pxr_ring *ring, const stream *last_opened, pxr_error *error);
void stream_close(stream *self);

/* The calls that give -EAGAIN have changed nothing. Follow it with stream_wait() and try again. */

/*
 * 0 if a step could be published now. `count` is lowered to the number that could. A row that is
 * no step needs only stream_check_running().
 */
int stream_admit(stream *self, uint32_t *count, pxr_error *error);
int stream_check_running(const stream *self, pxr_error *error);

/* For a stream with no block yet: go on in the one that its seat's last holder closed, if any. */
bool stream_inherit_block(stream *self);

/* Seal the open block and go on in an empty one, whose first row must be an observation. */
int stream_next_block(stream *self, pxr_error *error);

int stream_wait(stream *self, waiter *wait, pxr_error *error);

/* Whether the block can hold this much data beside the next row. */
static inline bool stream_fits(const stream *self, uint64_t data_bytes)
{
    uint64_t tail = (uint64_t)(self->rows + 1) * self->row_bytes;
    return self->rows < self->most_rows &&
           data_bytes + tail <= (self->step_end ? self->early_end : self->block_bytes);
}

/* The next row, or NULL if the block has no room for it. */
static inline uint8_t *stream_row(const stream *self)
{
    bool fits = self->memory && stream_fits(self, self->data_bytes);
    return fits ? self->memory + self->block_bytes - (size_t)(self->rows + 1) * self->row_bytes
                : NULL;
}

/* Add data for the next row. False if it would not leave room for that row. */
bool stream_append(stream *self, const void *data, size_t bytes, uint32_t *offset);

/* Take back what was appended since the last row. */
static inline void stream_rewind(stream *self)
{
    self->data_bytes = self->committed_bytes;
}

/* Commit the next row as an observation alone: the start of an episode, or a block's context. */
void stream_commit_observation(stream *self, bool first);

/* Start fetching what the next step will write. */
void stream_prefetch(const stream *self);

/*
 * Streams of one thread publish a step each together, so that they wait for memory only once. Fill
 * their next rows, and take `count` consecutive tickets through the first stream: a queue may give
 * fewer. Then, without fail, store the columns of each step and commit it, and end them all.
 */
int stream_begin_steps(stream *first, uint32_t *count, uint64_t *ticket, pxr_error *error);
void stream_commit_step(stream *self, uint64_t ticket, float reward, uint32_t version,
                        uint32_t flags);
void stream_end_steps(stream *const *streams, uint32_t count, uint64_t ticket);

/* The last row, for cursor_find_place(). */
int64_t stream_last_place(const stream *self);

void stream_flush(stream *self);

/* Call once the row that shows an episode has ended is committed. */
void stream_announce_episode(stream *self);

/* Note why the stream cannot go on, for stream_wait() and for others to see. Returns -EAGAIN. */
int stream_note_wait(stream *self, uint32_t reason);
void stream_end_wait(stream *self);
