/*
 * The shared region, as docs/formats.md specifies it. Private to shm/.
 *
 * Atomics without an explicit ordering are sequentially consistent. Relaxed ones are statistics,
 * or are read between two looks at a block's word and thrown away if it changed.
 */
#ifndef PXR_SHM_LAYOUT_H
#define PXR_SHM_LAYOUT_H

#include "lib/wait.h"
#include "shm/rows.h"

#define FORMAT_VERSION 1
#define REGION_MAGIC "PIXRING\x01"
#define MAGIC_BYTES 8

#define STATE_OFFSET 512
#define SCHEMA_OFFSET 2048
#define MAX_BLOCKS (1U << 24)
#define MAX_BLOCK_BYTES (1ULL << 31)
#define MAX_SCHEMA_BYTES (PXR_MAX_FIELDS * sizeof(field_spec) + PXR_MAX_METADATA)
#define UPDATE_LOG_ENTRIES 16384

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
    uint8_t unused[160];
} region_config;

/* Who holds a seat. The first two kinds have one seat each. */
typedef enum peer_kind { PEER_CONSUMER, PEER_SERVER, PEER_READER, PEER_WRITER } peer_kind;
#define PEER_KINDS 4
#define FIRST_WRITER_SEAT 32

#define WEIGHT_SLOTS 3

typedef struct weight_slot {
    _Atomic uint64_t version; /* 0 while it is being filled */
    _Atomic uint64_t bytes;
} weight_slot;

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
    _Atomic uint64_t ratio_forgiven;
    _Atomic uint64_t updates; /* entries ever appended to the update log */
    _Atomic uint64_t stale_updates;
    _Atomic uint64_t reader_wait_ns;
    _Atomic uint64_t recounts_due; /* bumped by whatever may have left `released` wrong */
    _Atomic uint64_t weights_base; /* the last version before the snapshot this came from */

    _Alignas(64) _Atomic uint64_t episodes;
    _Atomic uint64_t writers_died;
    _Atomic uint64_t boot_id;               /* of a file's users; 0 once closed cleanly */
    _Atomic uint64_t last_died[PEER_KINDS]; /* its pid, if the last to leave did so by dying */
    _Atomic uint64_t last_died_stream;

    _Alignas(64) event on_step;
    _Alignas(64) event on_room;
    _Alignas(64) event on_request;
    _Alignas(64) event on_reply;
    _Alignas(64) event on_weights;

    _Alignas(64) _Atomic uint64_t weights_version; /* in slot version % WEIGHT_SLOTS */
    _Atomic uint64_t weights_capacity;
    weight_slot weights[WEIGHT_SLOTS];

    _Alignas(64) _Atomic uint32_t publisher_pid; /* 0 once it has left, or been replaced */
    _Atomic uint64_t streams_before_job;         /* opened by earlier jobs on a kept ring */
} region_state;

enum peer_state { PEER_FREE, PEER_LIVE, PEER_DEAD };
enum peer_waiting { WAITING_NOT, WAITING_ROOM, WAITING_BLOCK, WAITING_RATIO, WAITING_REPLY };

#define NO_STREAM UINT64_MAX

typedef struct peer {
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
} peer;

enum block_state { BLOCK_FREE, BLOCK_CLAIMED, BLOCK_OPEN, BLOCK_SEALED };

typedef struct block {
    _Alignas(64) _Atomic uint64_t word; /* generation << 32 | owner << 2 | state */
    _Atomic uint64_t committed;         /* see block_rows */
    _Atomic uint64_t next;              /* generation << 32 | 1 + block, or 0 */
    _Atomic uint64_t released;          /* queue mode: generation << 32 | rows released */
    _Atomic uint64_t first_ticket;
    _Atomic uint64_t end_ticket; /* 1 + its last, or 0 */
    _Atomic uint64_t stream;
    _Atomic uint32_t sequence; /* its place in the stream */
    _Atomic uint32_t data_bytes;
} block;

typedef struct index_entry {
    _Atomic uint64_t place;    /* 1 + lap, block, row */
    _Atomic uint64_t priority; /* (1 + lap) << 32 | float bits */
} index_entry;

_Static_assert(sizeof(region_config) == STATE_OFFSET, "part of the format");
_Static_assert(offsetof(region_config, slots) == 64 && offsetof(region_config, name) == 96,
               "part of the format");
_Static_assert(offsetof(region_state, low) == 64 && offsetof(region_state, released) == 128 &&
                   offsetof(region_state, episodes) == 192 &&
                   offsetof(region_state, on_step) == 256 &&
                   offsetof(region_state, weights_version) == 576 &&
                   offsetof(region_state, publisher_pid) == 640,
               "part of the format");
_Static_assert(sizeof(peer) == 128 && offsetof(peer, publishing) == 64, "part of the format");
_Static_assert(sizeof(block) == 64 && sizeof(index_entry) == 16, "part of the format");

/* Everything that follows from the configuration and the schema. */
typedef struct region_layout {
    row_layout row;
    uint32_t rows_per_block;
    uint32_t row_bits;
    uint32_t place_bits;
    uint32_t mailbox_bytes;
    uint64_t log_entries;
    uint64_t peers_offset;
    uint64_t table_offset;
    uint64_t log_offset;
    uint64_t index_offset;
    uint64_t mailboxes_offset;
    uint64_t blocks_offset;
    uint64_t total_bytes;
} region_layout;

/* False if the configuration is not one that layout_plan() could have made. */
bool layout_derive(region_layout *layout, const region_config *config, const pxr_schema *schema);

/* The size that holds `capacity` steps whatever they contain. */
uint64_t layout_worst_case(const region_config *config, const pxr_schema *schema, uint32_t streams);

/* Choose slots, blocks and seats so that the region fits in config->memory. */
int layout_plan(region_config *config, const pxr_schema *schema, uint32_t streams,
                pxr_error *error);

/* About the least memory that serves this many writers, with streams= set to match. */
uint64_t layout_memory_for(const region_config *config, const pxr_schema *schema, uint64_t writers);

/* The fewest bytes that a step can take. */
uint64_t layout_least_step_bytes(const region_config *config, const pxr_schema *schema);

#endif
