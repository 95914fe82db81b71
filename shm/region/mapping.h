/* A process's mapping of a region. Private to shm/. */
#ifndef PXR_SHM_REGION_MAPPING_H
#define PXR_SHM_REGION_MAPPING_H

#include "shm/format/header.h"

#include <sys/types.h>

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
    seat_entry *seats;
    block_entry *blocks;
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

#endif
