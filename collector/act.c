/* The client's side of the server. */
#include "collector/writer.h"

#include <errno.h>

int writer_ask(pxr_writer *self, pxr_error *error)
{
    int status = writer_check_owner(self, error);
    /* An ended episode may ask: a vector needs an action for the step that only resets it. */
    if (!status && self->episode == EPISODE_NONE)
        status = writer_check_in_episode(self, error);
    return status ? status : mailbox_ask(&self->asking, self->last_reward, error);
}

int writer_await(pxr_writer *self, waiter *wait, pxr_error *error)
{
    int status;
    while ((status = mailbox_await(&self->asking, error)) == -EAGAIN &&
           !(status = stream_wait(&self->out, wait, error))) {
    }
    return status;
}

void writer_take_reply(pxr_writer *self, void *const *values, size_t position)
{
    for (uint32_t i = 0; i < self->field_count; i++) {
        const field *each = &self->fields[i];
        const void *value =
            each->spec.role == PXR_OBSERVATION ? NULL : mailbox_value(&self->asking, i);
        self->replied[i] = value && each->spec.role == PXR_EXTRA;
        if (self->replied[i])
            memcpy(self->spare_row + self->layout->reply_offsets[i], value, each->bytes);
        if (value && values && values[i])
            memcpy((uint8_t *)values[i] + position * each->bytes, value, each->bytes);
    }
    self->reply_version = mailbox_version(&self->asking);
    self->has_reply = true;
    mailbox_withdraw(&self->asking);
}

int pxr_writer_act(pxr_writer *self, void *const *values, double timeout, pxr_error *error)
{
    waiter wait = {.timeout = timeout};
    int status = writer_check_in_episode(self, error);
    if (!status)
        status = writer_ask(self, error);
    if (status)
        return status;
    requests_announce(self->out.ring, 1);
    status = writer_await(self, &wait, error);
    if (!status)
        writer_take_reply(self, values, 0);
    return status;
}
