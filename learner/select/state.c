#include "learner/select/state.h"

#include "lib/checksum.h"
#include "lib/error.h"

#include <inttypes.h>

#define STATE_MAGIC "PXRSTATE"
#define STATE_MAGIC_BYTES (sizeof STATE_MAGIC - 1)
#define STATE_VERSION 2

static void put_bytes(state_writer *self, const void *bytes, size_t count)
{
    self->out_of_memory |= !array_reserve(&self->bytes, self->bytes.count + count);
    if (self->out_of_memory)
        return;
    memcpy(self->bytes.items + self->bytes.count, bytes, count);
    self->bytes.count += count;
}

void state_begin_writing(state_writer *self)
{
    self->bytes.count = 0;
    self->out_of_memory = false;
    put_bytes(self, STATE_MAGIC, STATE_MAGIC_BYTES);
    state_put(self, STATE_VERSION);
}

void state_put(state_writer *self, uint64_t number)
{
    uint8_t bytes[10];
    size_t count = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[count++] = (uint8_t)(number | 0x80);
    bytes[count++] = (uint8_t)number;
    put_bytes(self, bytes, count);
}

void state_put_name(state_writer *self, const char *name)
{
    put_bytes(self, name, strlen(name) + 1);
}

void state_put_list(state_writer *self, const ticket_list *list)
{
    state_put(self, list->count);
    for (size_t i = 0; i < list->count; i++) {
        uint64_t change = list->items[i] - (i ? list->items[i - 1] : 0);
        state_put(self, change << 1 ^ -(change >> 63));
    }
}

int state_end_writing(state_writer *self, pxr_error *error)
{
    uint64_t sum = self->out_of_memory ? 0 : checksum(0, self->bytes.items, self->bytes.count);
    put_bytes(self, &sum, sizeof sum);
    return self->out_of_memory ? fail_no_memory(error, "a loader's state") : 0;
}

int state_begin_reading(state_reader *self, const void *state, size_t bytes, pxr_error *error)
{
    uint64_t sum;
    if (!state || bytes <= STATE_MAGIC_BYTES + sizeof sum ||
        memcmp(state, STATE_MAGIC, STATE_MAGIC_BYTES) != 0)
        return fail(error, -EINVAL, "this is no loader's state. Give one that a loader saved.");
    const uint8_t *start = state;
    *self = (state_reader){start + STATE_MAGIC_BYTES, .end = start + bytes - sizeof sum};
    memcpy(&sum, self->end, sizeof sum);
    state_require(self, sum == checksum(0, start, bytes - sizeof sum));
    self->version = state_get(self);
    if (self->version > STATE_VERSION)
        return fail(error, -EINVAL,
                    "this loader's state is of version %" PRIu64 ", and this pixring reads %d. "
                    "Upgrade pixring.",
                    self->version, STATE_VERSION);
    state_require(self, self->version > 0);
    return state_check(self, error);
}

uint64_t state_get(state_reader *self)
{
    uint64_t number = 0;
    for (uint32_t shift = 0; !self->damaged && shift < 64 && self->at < self->end; shift += 7) {
        number |= (uint64_t)(*self->at & 0x7f) << shift;
        if (*self->at++ < 0x80)
            return number;
    }
    self->damaged = true;
    return 0;
}

void state_get_name(state_reader *self, char name[STATE_NAME_BYTES])
{
    memset(name, 0, STATE_NAME_BYTES);
    memcpy(name, self->at, min_u64((uint64_t)(self->end - self->at), STATE_NAME_BYTES - 1));
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    state_require(self, length && self->at + length < self->end && !self->at[length]);
    self->at += self->damaged ? 0 : length + 1;
}

ticket_list state_get_list(state_reader *self)
{
    ticket_list list = {0};
    uint64_t count = state_get(self);
    state_require(self, count <= (uint64_t)(self->end - self->at));
    for (uint64_t number = 0; !self->damaged && list.count < count;) {
        uint64_t change = state_get(self);
        number += change >> 1 ^ -(change & 1);
        self->out_of_memory |= !tickets_add(&list, number);
        self->damaged |= self->out_of_memory;
    }
    return list;
}

int state_check(const state_reader *self, pxr_error *error)
{
    if (self->out_of_memory)
        return fail_no_memory(error, "a loader's state");
    return self->damaged ? fail(error, -EINVAL,
                                "this loader's state is damaged or cut short. Use another copy, or "
                                "go on without it.")
                         : 0;
}

int state_end_reading(state_reader *self, pxr_error *error)
{
    state_require(self, self->at == self->end);
    return state_check(self, error);
}
