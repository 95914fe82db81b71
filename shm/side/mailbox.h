/*
 * Requests for actions. A request names the writer's last row, so the server reads it like any
 * other. Its token is the seat, the seat's epoch and a number, so a late reply matches nothing.
 * A mailbox is laid out like a row up to its last extra, followed by a flag per field given.
 */
#pragma once

#include "shm/log/cursor.h"
#include "shm/log/stream.h"

/* A client's side. Start it zeroed, but for its stream. */
typedef struct mailbox {
    stream *client;
    uint32_t requests;
    bool open;
} mailbox;

/* Ask the server about the last row, unless that has been asked already. */
int mailbox_ask(mailbox *self, float reward, pxr_error *error);

/* Call after a group of clients has asked, so that the server wakes once for them all. */
void requests_announce(pxr_ring *ring, uint32_t count);

/* -EAGAIN until the server has answered. */
int mailbox_await(mailbox *self, pxr_error *error);

/* End the request. What the server gave for a field is NULL if it gave nothing. */
void mailbox_withdraw(mailbox *self);
const void *mailbox_value(const mailbox *self, uint32_t index);

/* Of the weights that the reply was made with, or 0. */
uint32_t mailbox_version(const mailbox *self);

/* The unanswered request of writer `number`, which is below max_writers; 0 for none. */
uint64_t request_find(const pxr_ring *ring, uint32_t number, cursor *observation);

/* Writers from this number on have never been opened. */
uint32_t request_scan_end(const pxr_ring *ring);

/* `values` has one entry per field, with a row for each token. */
void requests_answer(pxr_ring *ring, const uint64_t *tokens, size_t count,
                     const void *const *values);
