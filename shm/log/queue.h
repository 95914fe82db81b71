/* Queue mode, for its one consumer: finding the streams, and giving their steps back. */
#pragma once

#include "shm/log/listing.h"

/* Changes whenever a stream gets its first block. */
uint64_t queue_chains_started(const pxr_ring *ring);

/*
 * List, in stream order, where the unreleased rows of each stream start. Gives every stream that
 * had a block before the call, and is open or has steps left. False if memory ran out.
 */
typedef ARRAY(cursor) cursor_list;
bool queue_list_chains(const pxr_ring *ring, block_list *chains);

/* Whether a job of `expected` streams is starting, and some are still to come. */
bool streams_are_arriving(const pxr_ring *ring, uint64_t expected);

/* With more writers than this, a consumer no longer looks at every stream for each batch. */
#define QUEUE_FEW_STREAMS 64

/* The stream that took a ticket, if the index still knows. Only a hint. */
bool queue_stream_of(const pxr_ring *ring, uint64_t ticket, uint64_t *stream);

/* The stream of the next live writer, counting from `*writer`, which starts as 0. */
bool queue_next_live_stream(const pxr_ring *ring, uint32_t *writer, uint64_t *stream);

/* Remember where a delivered step is, so that cursor_find() need not search. */
void queue_note_place(pxr_ring *ring, const cursor *step);

/* Free a block's rows up to and including this one. Call queue_announce_room() afterwards. */
void queue_release(pxr_ring *ring, const cursor *last);
void queue_announce_room(pxr_ring *ring);

/*
 * Count the unreleased steps again. A process that dies between two stores leaves the count too
 * high, which would shrink the queue for good. False if writers were too busy to count.
 */
bool queue_recount(pxr_ring *ring);

/* Recount if a death or a clear calls for it. `recounts_done` starts as UINT64_MAX. */
void queue_recount_if_due(pxr_ring *ring, uint64_t *recounts_done);

/* Release what the last clear dropped. Consumers do too, as the clearer may be slow or dead. */
void queue_finish_clear(pxr_ring *ring);

/* Whether it is shut down, after waiting once for the last steps. `settled` starts as false. */
bool queue_is_final(pxr_ring *ring, bool *settled);

/* Whether some writer cannot go on until steps are released. */
bool queue_writers_blocked(pxr_ring *ring);

/* Whether there are this many writers, each last used by the thread that reads the queue. */
bool queue_reader_is_every_writer(const pxr_ring *ring, uint32_t writers);

/* Advice on making the queue hold `steps`. */
#define QUEUE_ADVICE_BYTES 128
const char *queue_size_advice(const pxr_ring *ring, uint64_t steps, char text[QUEUE_ADVICE_BYTES]);
