/*
 * Columns: a value for each ticket that lies beside the blocks, and so can be changed later. Each
 * says which ticket it is for, so a late write never lands on the step that has the slot by then.
 */
#pragma once

#include "shm/log/ring.h"

/* The first column is the priorities. Its 32 bits share one word with their lap. */

/* Only over an earlier lap. */
void word_column_put(pxr_ring *ring, uint64_t ticket, uint32_t bits);

/* These two are false if the ticket's value is not there: not yet, or not any more. */
bool word_column_replace(pxr_ring *ring, uint64_t ticket, uint32_t bits);
bool word_column_get(const pxr_ring *ring, uint64_t ticket, uint32_t *bits);

/* Each mutable field has a column of any width. Whoever writes to one needs a spare of their own.
 */

uint32_t column_spare_of_seat(uint32_t seat);

/* Does nothing if a later lap has the slot. */
void column_put(pxr_ring *ring, uint32_t spare, uint32_t field_number, uint64_t ticket,
                const void *value);

/* Zeros if the step has no value. False if a later lap has its slot. */
bool column_get(const pxr_ring *ring, uint32_t field_number, uint64_t ticket, void *value);
