#include "shm/log/self_wait.h"

#include "shm/region/mapping.h"

#define SELF_WAIT_GRACE (500 * MILLISECOND)

bool self_wait_confirmed(const pxr_ring *ring, self_wait *wait, bool suspected)
{
    int64_t now = suspected ? clock_now() : 0;
    uint64_t head = peek(&ring->state->head);
    if (head != wait->head || now - wait->last_look > SELF_WAIT_GRACE)
        wait->since = now;
    wait->last_look = now;
    wait->head = head;
    return suspected && now - wait->since >= SELF_WAIT_GRACE;
}
