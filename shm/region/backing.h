/* The memory or disk behind a region. */
#ifndef PXR_SHM_REGION_BACKING_H
#define PXR_SHM_REGION_BACKING_H

#include "shm/region/mapping.h"

uint8_t *backing_map(int fd, const region_config *config, uint64_t bytes);

/* Take real memory or disk for a range of the region. False with errno set. */
bool backing_commit(pxr_ring *ring, uint64_t offset, uint64_t bytes);

/* Make a block cheap to write, before its new owner starts on it. False with errno set. */
bool backing_recycle(pxr_ring *ring, uint32_t number);

/* Commit and count blocks up to `count`. False with errno set. */
bool backing_extend(pxr_ring *ring, uint32_t count);

#endif
