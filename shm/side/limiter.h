/*
 * The replay ratio. The readers' credit is what the steps written since `ratio_start` entitle them
 * to, less what they have had. Writers wait above +slack and readers below -slack, so never both.
 */
#pragma once

#include "shm/log/reader.h"
#include "shm/log/stream.h"

/* -EAGAIN if the replay ratio allows no step now. Otherwise `count` is lowered to what it allows.
 */
int limiter_admit_writer(stream *self, uint32_t *count);

void limiter_start(reader *self, uint64_t min_steps, uint64_t batch_steps);

/* Wait until the replay ratio allows another batch. */
int limiter_admit_reader(reader *self, waiter *wait, pxr_error *error);

/* A reader that finds nothing to read must not hold the writers back. */
void limiter_forgive(pxr_ring *ring);

void reader_count_delivered(reader *self, uint64_t steps);
