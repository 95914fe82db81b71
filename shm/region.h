/* A process's handle on a region, and the helpers that the files of shm/ share. Private to shm/. */
#ifndef PXR_SHM_REGION_H
#define PXR_SHM_REGION_H

#include "lib/error.h"
#include "shm/layout.h"
#include "shm/ring.h"

#include <sys/types.h>

/* Bytes of the file that carry OFD locks. They guard nothing in the data. */
enum lock_byte { LOCK_USER, LOCK_SUPERVISOR, LOCK_PUBLISHING, LOCK_PUBLISHER, LOCK_FIRST_SEAT };

enum notice { NOTICE_MEMFD, NOTICE_MEMORY, NOTICE_NO_FALLOCATE, NOTICE_KINDS };
#define NOTICE_BYTES 512

/* One per region per process, however often it is opened. */
struct pxr_ring {
    region_config config;
    region_layout layout;
    pxr_schema *schema;
    char name[PXR_MAX_NAME + 1];
    char *path;

    uint8_t *base;
    region_state *state;
    peer *peers;
    block *blocks;
    index_entry *index;
    _Atomic uint64_t *update_log;

    int fd;      /* mapped, and never locked */
    int user_fd; /* holds LOCK_USER; a forked child shares it, being a user too */
    int seat_fd; /* holds the other locks; opened on demand, and closed in a forked child */
    dev_t device;
    ino_t inode;

    pxr_ring *next;
    uint32_t references;
    bool publishing;
    bool has_published;
    _Atomic uint64_t version;
    _Atomic int64_t next_reap;
    _Atomic uint32_t notices;
    char notice_text[NOTICE_KINDS][NOTICE_BYTES];
};

/* ---- handles.c ---- */

/* Guards the list of handles and their descriptors, within this process. Never on the data path. */
void handles_lock(void);
void handles_unlock(void);

/* Join the users of the open region `fd`, which is consumed. -ENOENT if it has just been removed.
 */
int handle_attach(int fd, const char *name, const char *path, pxr_ring **out, pxr_error *error);

/* Lock or unlock a byte for as long as this process lives. Call with the handles locked. */
bool handle_lock_byte(pxr_ring *ring, uint64_t byte, short type);

__attribute__((format(printf, 3, 4))) void ring_post_notice(pxr_ring *ring, enum notice kind,
                                                            const char *format, ...);

/* ---- header.c ---- */

void header_seal(region_config *config, const uint8_t *stored_schema);

/* Check the magic and version that rings and snapshots both start with. */
int header_check_magic(const void *start, const char *magic, const char *what, const char *label,
                       pxr_error *error);

/* Read and check a configuration at `offset`, and its schema at `schema_offset`. */
int header_read(int fd, uint64_t offset, uint64_t schema_offset, const char *label,
                region_config *config, pxr_schema **schema, region_layout *layout,
                pxr_error *error);

int fail_damaged(pxr_error *error, const char *label, const char *problem);

/* ---- create.c ---- */

/* Make a region of a planned geometry. It cannot be opened until ring_announce(). */
typedef struct unborn_ring unborn_ring;
int ring_prepare(const region_config *planned, const pxr_schema *schema,
                 const pxr_ring_options *options, unborn_ring **unborn, pxr_ring **ring,
                 pxr_error *error);

/* Give the region its name. Both of these free `unborn`, and leave the handle to the caller. */
int ring_announce(unborn_ring *unborn, pxr_ring *ring, pxr_error *error);
void ring_abandon(unborn_ring *unborn);

int fail_taken(const char *what, const char *text, pxr_error *error);

/* ---- open.c ---- */

/* Open the ring at `path` under `name` or, with NULL, under the name that it was made with. */
int ring_open_file(const char *path, const char *name, pxr_ring **out, pxr_error *error);

/* ---- backing.c ---- */

uint8_t *backing_map(int fd, const region_config *config, uint64_t bytes);

/* Take real memory or disk for a range of the region. False with errno set. */
bool backing_commit(pxr_ring *ring, uint64_t offset, uint64_t bytes);

/* Make a block cheap to write, before its new owner starts on it. False with errno set. */
bool backing_recycle(pxr_ring *ring, uint32_t number);

/* ---- blocks ---- */

#define NO_BLOCK UINT32_MAX
#define SEAT_BITS 13
#define EPOCH_BITS 17

static inline uint32_t word_generation(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

/* Of a block's word or a peer's. */
static inline uint32_t word_state(uint64_t word)
{
    return word & 3;
}

static inline uint64_t word_with_state(uint64_t word, uint32_t state)
{
    return (word & ~3ULL) | state;
}

static inline uint32_t word_owner(uint64_t word)
{
    return (uint32_t)word >> 2;
}

static inline uint32_t seat_owner(uint32_t seat, uint64_t peer_word)
{
    return (uint32_t)(peer_word >> 2 & ((1U << EPOCH_BITS) - 1)) << SEAT_BITS | seat;
}

/* A block's `committed` word, unpacked. */
typedef struct block_rows {
    uint32_t count;
    uint32_t step_end; /* 1 + the row of its last step, or 0 */
    bool flushed;      /* the stream was flushed after its last step */
} block_rows;

static inline uint64_t rows_pack(block_rows rows)
{
    return (uint64_t)rows.step_end << 32 | (uint64_t)rows.flushed << 31 | rows.count;
}

static inline block_rows block_committed(const pxr_ring *ring, const block *entry)
{
    /* Pairs with the release in commit_rows(): the rows counted, and their frames, are written. */
    uint64_t word = atomic_load_explicit(&entry->committed, memory_order_acquire);
    uint32_t count = (uint32_t)min_u64(word & INT32_MAX, ring->layout.rows_per_block);
    return (block_rows){count, (uint32_t)min_u64(word >> 32, count), word >> 31 & 1};
}

static inline uint64_t block_word(const block *entry)
{
    /* Pairs with the stores that open and seal it: what they follow is visible. */
    return atomic_load_explicit(&entry->word, memory_order_acquire);
}

static inline bool word_has_rows(uint64_t word)
{
    return word_state(word) >= BLOCK_OPEN;
}

/* False if the block was reclaimed while we read from it: discard what was read. */
static inline bool block_unchanged(const block *entry, uint32_t generation)
{
    /* Pairs with the fence in try_claim(): if we read a new byte, we see the new generation. */
    atomic_thread_fence(memory_order_acquire);
    return word_generation(atomic_load_explicit(&entry->word, memory_order_relaxed)) == generation;
}

#define peek(atomic) atomic_load_explicit((atomic), memory_order_relaxed)
#define poke(atomic, value) atomic_store_explicit((atomic), (value), memory_order_relaxed)
#define tally(atomic, count) atomic_fetch_add_explicit((atomic), (count), memory_order_relaxed)

#define raise_to(atomic, type, value)                                                              \
    for (type seen_ = atomic_load(atomic);                                                         \
         seen_ < (value) && !atomic_compare_exchange_weak((atomic), &seen_, (value));) {           \
    }

static inline uint32_t blocks_touched(const pxr_ring *ring)
{
    return (uint32_t)min_u64(atomic_load(&ring->state->blocks_touched), ring->config.block_count);
}

static inline uint32_t seats_touched(const pxr_ring *ring)
{
    return (uint32_t)min_u64(atomic_load(&ring->state->seats_touched),
                             FIRST_WRITER_SEAT + ring->config.writer_seats);
}

static inline uint64_t block_offset(const pxr_ring *ring, uint32_t number)
{
    return ring->layout.blocks_offset + (uint64_t)number * ring->config.block_bytes;
}

static inline block_view block_contents(const pxr_ring *ring, uint32_t number)
{
    return (block_view){ring->base + block_offset(ring, number), ring->config.block_bytes,
                        &ring->layout.row};
}

/* ---- blocks.c ---- */

/* Take a block for `owner`, evicting in replay mode. -EAGAIN if none can be had now. */
int block_claim(pxr_ring *ring, uint32_t owner, uint32_t *number, pxr_error *error);

/* Whether a writer could claim a block now. */
bool block_available(const pxr_ring *ring);

/* Whether none of the block's steps is held any more. */
bool block_is_spent(const pxr_ring *ring, const block *entry, uint64_t low);

/* Commit and count blocks up to `count`. False with errno set. */
bool blocks_extend(pxr_ring *ring, uint32_t count);

/* Seal or free whatever a dead or departing owner holds. Idempotent. */
void blocks_abandon(pxr_ring *ring, uint32_t owner);

/* ---- index.c ---- */

static inline index_entry *index_slot(const pxr_ring *ring, uint64_t ticket)
{
    return &ring->index[ticket % ring->config.slots];
}

/* 1 + the ticket's lap, so that a zeroed entry is older than any. */
static inline uint64_t ticket_lap(const pxr_ring *ring, uint64_t ticket)
{
    return ticket / ring->config.slots + 1;
}

void index_install(pxr_ring *ring, uint64_t ticket, uint32_t number, uint32_t row);

/* Where the index says the ticket is. The row itself has the last word. */
bool index_lookup(const pxr_ring *ring, uint64_t ticket, uint32_t *number, uint32_t *row);

/* ---- priorities.c ---- */

/* A NULL priority means the largest seen. */
void priority_install(pxr_ring *ring, uint64_t ticket, const float *priority);

/* ---- peers.c ---- */

static inline peer_kind seat_kind(uint32_t seat)
{
    return seat >= FIRST_WRITER_SEAT ? PEER_WRITER : (peer_kind)min_u64(seat, PEER_READER);
}

static inline bool peer_is_live(const peer *who)
{
    return word_state(atomic_load(&who->word)) != PEER_FREE;
}

/* -EBUSY, with no message, if every seat of that kind is taken. */
int seat_take(pxr_ring *ring, peer_kind kind, uint32_t *seat, pxr_error *error);
void seat_leave(pxr_ring *ring, uint32_t seat);

/* Note that the calling thread is the one using the seat. */
void seat_touch(pxr_ring *ring, uint32_t seat);

typedef struct census {
    uint32_t live;
    uint32_t mine;     /* last used by the calling thread */
    uint32_t died_pid; /* if none is live and the last one died */
} census;

census peers_count(const pxr_ring *ring, peer_kind kind);
census peers_count_for(const pxr_ring *ring, peer_kind kind, uint64_t thread);
void peers_reap(pxr_ring *ring);

/* Wait until the steps that are being published are visible. False if `patience` ran out. */
bool peers_settle(pxr_ring *ring, int64_t patience);

/* ---- weights.c ---- */

/* Call before this process lets go of LOCK_PUBLISHER, or it will count as having died. */
void publisher_leave(pxr_ring *ring);

/* A new learner has come, whose weights are worth waiting for. */
void publisher_forget_if_dead(pxr_ring *ring);

/* ---- limiter.c ---- */

bool limiter_admits_writer(const pxr_ring *ring);

/* ---- control.c ---- */

/* For the first user of a kept ring: forget what held only while the last job ran. */
void job_begin(pxr_ring *ring);

void ring_wake_everyone(pxr_ring *ring);
int fail_shut_down(const pxr_ring *ring, pxr_error *error);

#endif
