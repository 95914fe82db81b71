/*
 * The bytes of the shared region, as docs/internals/formats.md specifies them. Private to shm/.
 *
 * Atomics without an explicit ordering are sequentially consistent. Relaxed ones are statistics,
 * or are read between two looks at a block's word and thrown away if it changed.
 */
#pragma once

#include "lib/simd/element.h"
#include "lib/util.h"
#include "lib/wait.h"

#define REGION_MAGIC "PIXRING\x01"
#define SNAPSHOT_MAGIC "PIXSNAP\x01"
#define MAGIC_BYTES 8

#define STATE_OFFSET 512
#define SCHEMA_OFFSET 2048
#define MAX_BLOCKS (1U << 24)
#define MAX_BLOCK_BYTES (1ULL << 31)
#define MAX_REPLAY_RATIO 1e9

/* The blocks and the weights start at a multiple of this, whatever the machine's pages are. */
#define REGION_ALIGNMENT (4 * KIB)

/* Bytes of the file that carry OFD locks. They guard nothing in the data. */
enum lock_byte { LOCK_USER, LOCK_SUPERVISOR, LOCK_PUBLISHING, LOCK_PUBLISHER, LOCK_FIRST_SEAT };

/* A ring with a path has KEEP_FILE by default. An older pixring takes it for KEEP_ALL. */
enum keep { KEEP_NOTHING, KEEP_ALL, KEEP_FILE };

/* Written once, before the region has a name. Each process checks and uses its own copy. */
typedef struct region_config {
    char magic[MAGIC_BYTES];
    uint32_t format_version;
    uint32_t mode;
    uint64_t checksum; /* of this struct with 0 here, then the schema */
    uint32_t codec;
    int32_t level;
    uint32_t backing;
    uint32_t keep;
    uint32_t reserved_at_once;
    uint32_t field_count;
    uint32_t schema_bytes;
    uint32_t block_bytes;
    uint32_t block_count;
    uint32_t writer_seats;
    uint64_t slots;    /* of the index: the most steps held */
    uint64_t capacity; /* as asked for, or 0 */
    uint64_t memory;
    double replay_ratio;
    char name[256];
    uint64_t features;
    uint32_t max_error;
    uint32_t ratio_was_set; /* `replay_ratio` is not the one that the first ring was made with */
    uint64_t id;            /* random; 0 in the rings of 0.2 and earlier */
    uint64_t origin;        /* the trailer's checksum of the snapshot it was loaded from, or 0 */
    uint32_t quality;
    uint8_t unused[124];
} region_config;

/* Who holds a seat. The first two kinds have one seat each. */
typedef enum seat_kind { SEAT_CONSUMER, SEAT_SERVER, SEAT_READER, SEAT_WRITER } seat_kind;
#define SEAT_KINDS 4
#define FIRST_WRITER_SEAT 32
#define FEW_WRITER_SEATS 4096 /* the most without FEATURE_MANY_SEATS */
#define OWNER_BITS 30

#define RECENT_EPISODES 100
#define WEIGHT_COPIES 3

typedef struct weight_copy {
    _Atomic uint64_t version; /* 0 while it is being filled */
    _Atomic uint64_t bytes;
} weight_copy;

typedef struct region_state {
    _Alignas(64) _Atomic uint64_t head;

    /* Read at every step, and rarely written. */
    _Alignas(64) _Atomic uint64_t low;
    _Atomic uint32_t shut_down;
    _Atomic uint32_t max_priority; /* float bits */
    _Atomic uint32_t blocks_touched;
    _Atomic uint32_t seats_touched;
    _Atomic uint32_t memory_limited;
    _Atomic uint32_t clears; /* counts them */
    _Atomic uint64_t ratio_start;
    _Atomic uint64_t ratio_slack; /* 0 until a loader starts the limiter */
    _Atomic uint64_t streams_opened;
    _Atomic uint64_t chains_started;

    /* Written at every batch. */
    _Alignas(64) _Atomic uint64_t released;
    _Atomic uint64_t delivered;
    _Atomic uint64_t ratio_forgiven; /* may be negative */
    _Atomic uint64_t updates;        /* entries ever appended to the update log */
    _Atomic uint64_t stale_updates;
    _Atomic uint64_t reader_wait_ns;
    _Atomic uint64_t recounts_due; /* bumped by whatever may have left `released` wrong */
    _Atomic uint64_t weights_base; /* the last version before the snapshot this came from */

    _Alignas(64) _Atomic uint64_t episodes;
    _Atomic uint64_t writers_died;
    _Atomic uint64_t boot_id;               /* of a file's users; 0 once closed cleanly */
    _Atomic uint64_t last_died[SEAT_KINDS]; /* its pid, if the last to leave did so by dying */
    _Atomic uint64_t last_died_stream;

    _Alignas(64) event on_step;
    _Alignas(64) event on_room;
    _Alignas(64) event on_request;
    _Atomic uint64_t requests;   /* ever made: the progress of on_request */
    _Alignas(64) event on_reply; /* unused since format 2 */
    _Alignas(64) event on_weights;

    _Alignas(64) _Atomic uint64_t weights_version; /* in copy version % WEIGHT_COPIES */
    _Atomic uint64_t weights_capacity;
    weight_copy weights[WEIGHT_COPIES];

    _Alignas(64) _Atomic uint32_t publisher_pid; /* 0 once it has left, or been replaced */
    _Atomic uint64_t streams_before_job;         /* opened by earlier jobs on a kept ring */
    _Atomic uint64_t tickets_backed;             /* FEATURE_LAZY_TABLES: see lazy_table */
    _Atomic uint64_t updates_backed;
    _Atomic uint64_t columns_backed;
    _Atomic uint64_t results_noted;
    _Atomic uint64_t ratio_set; /* FEATURE_LIVE_RATIO: the bits of minus the ratio, or 0 */
    _Atomic uint64_t lifetime;  /* see shm/region/lifetime.h */

    /* Of episodes that ended with a flag, in a circle: steps << 32 | float bits of the return. */
    _Alignas(64) _Atomic uint64_t results[RECENT_EPISODES];
    _Atomic uint64_t division; /* FEATURE_DIVISION: blocks << 32 | cells */
} region_state;

enum seat_state { SEAT_FREE, SEAT_LIVE, SEAT_DEAD };
enum seat_waiting { WAITING_NOT, WAITING_ROOM, WAITING_BLOCK, WAITING_RATIO, WAITING_REPLY };

#define NO_STREAM UINT64_MAX

typedef struct seat_entry {
    _Alignas(64) _Atomic uint64_t word; /* epoch << 2 | state */
    _Atomic uint64_t stream;
    _Atomic uint64_t thread; /* the one that last used it; see thread_token() */
    _Atomic uint32_t pid;
    _Atomic uint32_t waiting;
    _Atomic uint64_t request;       /* a token; see mailbox.c */
    _Atomic uint64_t request_place; /* block << 32 | row */
    _Atomic uint64_t reply;         /* the token last answered */
    _Atomic uint64_t wait_ns;

    /* Written at every step. */
    _Alignas(64) _Atomic uint64_t publishing; /* odd from before a ticket until its index entry */
    _Atomic uint64_t steps;
    _Atomic uint64_t end_ticket;
    _Atomic uint64_t version;
    _Atomic uint64_t left_block;    /* a link to where its last holder closed, or 0 */
    event on_answer;                /* what a client waits on */
    _Atomic float request_reward;   /* that led to the request's observation */
    _Atomic uint32_t reply_version; /* of the server's weights */
} seat_entry;

enum block_state { BLOCK_FREE, BLOCK_CLAIMED, BLOCK_OPEN, BLOCK_SEALED };

typedef struct block_entry {
    _Alignas(64) _Atomic uint64_t word; /* generation << 32 | owner << 2 | state */
    _Atomic uint64_t committed;         /* see block_rows */
    _Atomic uint64_t next;              /* see link_to(), or 0 */
    _Atomic uint64_t released;          /* queue mode: generation << 32 | rows released */
    _Atomic uint64_t first_ticket;
    _Atomic uint64_t end_ticket; /* 1 + its last, or 0 */
    _Atomic uint64_t stream;
    _Atomic uint32_t sequence; /* its place in the stream */
    _Atomic uint32_t data_bytes;
} block_entry;

typedef struct index_entry {
    _Atomic uint64_t place;    /* 1 + lap, block, row */
    _Atomic uint64_t priority; /* (1 + lap) << 32 | float bits */
} index_entry;

/* Beside the writers, this many threads can be changing columns at once. */
#define UPDATERS 64
#define LOCK_FIRST_UPDATER (1 << 20)
#define MAX_COLUMN_SLOTS (1ULL << 31)

/*
 * A column has one of these, followed by a value, for each writer, updater and index slot. Its two
 * halves have nothing to do with each other. See columns.c.
 */
typedef struct column_entry {
    /* Of a slot, its cell. Of a writer or an updater, its spare. */
    _Atomic uint64_t word;
    _Atomic uint64_t swap; /* of a spare: the sequence that it was filled with << 32 | the slot */
    /* The buffer. */
    _Atomic uint64_t end_ticket; /* 1 + the ticket whose value it holds, or 0 */
    _Atomic uint32_t sequence; /* even once it is taken for filling; odd once it has left a cell */
    uint32_t unused;
} column_entry;

static inline uint32_t word_generation(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

/* Of a block's word or a seat's. */
static inline uint32_t word_state(uint64_t word)
{
    return word & 3;
}

static inline uint64_t word_with_state(uint64_t word, uint32_t state)
{
    return (word & ~3ULL) | state;
}

/* One life of a block, as `next` and the like name it. */
static inline uint64_t link_to(uint32_t number, uint32_t generation)
{
    return (uint64_t)generation << 32 | (number + 1);
}

static inline uint32_t link_block(uint64_t link)
{
    return (uint32_t)link - 1;
}

static inline uint32_t word_owner(uint64_t word)
{
    return (uint32_t)word >> 2;
}

#define peek(atomic) atomic_load_explicit((atomic), memory_order_relaxed)
#define poke(atomic, value) atomic_store_explicit((atomic), (value), memory_order_relaxed)
#define tally(atomic, count) atomic_fetch_add_explicit((atomic), (count), memory_order_relaxed)

#define raise_to(atomic, type, value)                                                              \
    for (type seen_ = atomic_load(atomic);                                                         \
         seen_ < (value) && !atomic_compare_exchange_weak((atomic), &seen_, (value));) {           \
    }
