/* The bytes of a loader's state: numbers of any size, and lists of them. See
 * docs/internals/formats.md. */
#pragma once

#include "shm/log/held.h"

#include <string.h>

/* A failure sticks, so that it need be checked only at the end. */
typedef struct state_writer {
    ARRAY(uint8_t) bytes;
    bool out_of_memory;
} state_writer;

void state_begin_writing(state_writer *self);
void state_put(state_writer *self, uint64_t number);
void state_put_name(state_writer *self, const char *name);

/* A number costs one byte if it is near the one before it. */
void state_put_list(state_writer *self, const ticket_list *list);
int state_end_writing(state_writer *self, pxr_error *error);

/* After a failure it gives zeros and empty lists. */
typedef struct state_reader {
    const uint8_t *at;
    const uint8_t *end;
    uint64_t version;
    bool damaged;
    bool out_of_memory;
} state_reader;

/* Check the magic, the version and the checksum. */
int state_begin_reading(state_reader *self, const void *state, size_t bytes, pxr_error *error);
uint64_t state_get(state_reader *self);

/* Only lower-case letters, digits and underscores. */
#define STATE_NAME_BYTES 32
void state_get_name(state_reader *self, char name[STATE_NAME_BYTES]);

/* The list is the caller's to free. */
ticket_list state_get_list(state_reader *self);

static inline void state_require(state_reader *self, bool holds)
{
    self->damaged |= !holds;
}

/* The first failure so far, if any. */
int state_check(const state_reader *self, pxr_error *error);

/* The same, when nothing should be left to read. */
int state_end_reading(state_reader *self, pxr_error *error);

static inline uint64_t word_from_real(double real)
{
    uint64_t word;
    memcpy(&word, &real, sizeof word);
    return word;
}

static inline double real_from_word(uint64_t word)
{
    double real;
    memcpy(&real, &word, sizeof real);
    return real;
}
