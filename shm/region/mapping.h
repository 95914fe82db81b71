/* A process's mapping of a region. Private to shm/. */
#pragma once

#include "shm/format/header.h"

#include <sys/types.h>

enum notice {
    NOTICE_MEMFD,
    NOTICE_MEMORY,
    NOTICE_NO_FALLOCATE,

    NOTICE_LAPPED_SAVE,
    NOTICE_KINDS
};
#define NOTICE_BYTES 512

/*
 * A circular table whose memory is committed as its counter advances. Entries for numbers below
 * `*backed` may be touched. Once all of it is committed, that is UINT64_MAX.
 */
typedef struct lazy_table {
    _Atomic uint64_t *backed;
    uint64_t offset;
    uint64_t entries;
    uint64_t entry_bytes;
} lazy_table;

static inline bool table_backs(const lazy_table *table, uint64_t number)
{
    /* Pairs with the exchange in backing_grow_table(): the entry is committed. */
    return number < atomic_load_explicit(table->backed, memory_order_acquire);
}

/* A block that a writer could claim. */
typedef struct victim {
    uint32_t number;
    uint64_t word;
    uint64_t end_ticket; /* 0 if taking it evicts nothing */
} victim;

#define VICTIMS_KEPT 256

/* One per region per process, however often it is opened. */
struct pxr_ring {
    region_config config;
    region_layout layout;
    pxr_schema *schema;
    char name[PXR_MAX_NAME + 1];
    char *path;

    uint8_t *base;
    region_state *state;
    seat_entry *seats;
    block_entry *blocks;
    index_entry *index;
    _Atomic uint64_t *update_log;
    lazy_table index_table;
    lazy_table log_table;
    lazy_table column_table; /* the slots' entries */

    int fd;      /* mapped, and never locked */
    int user_fd; /* holds LOCK_USER; a forked child shares it, being a user too */
    int seat_fd; /* holds the other locks; opened on demand, and closed in a forked child */
    dev_t device;
    ino_t inode;

    pxr_ring *next;
    uint32_t references;
    bool publishing;
    bool has_published;
    uint64_t updating; /* a bit for each updater's lock that a thread of ours holds */
    _Atomic uint64_t version;
    _Atomic int64_t next_reap;
    _Atomic uint32_t listed_seat; /* where pxr_ring_next_stream() last found one */
    atomic_flag choosing;         /* guards the victims, and is never waited for */
    uint32_t victims_found;
    uint32_t victims_used;
    victim victims[VICTIMS_KEPT]; /* what the last scan of the blocks found, the best first */
    atomic_flag told_of_lapped_save;
    _Atomic uint32_t notices;
    char notice_text[NOTICE_KINDS][NOTICE_BYTES];
};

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

__attribute__((format(printf, 3, 4))) void ring_post_notice(pxr_ring *ring, enum notice kind,
                                                            const char *format, ...);
