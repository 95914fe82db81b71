/* The numbered steps of the lock-free protocols. Tests kill or stop a process after each. */
#pragma once

typedef enum protocol_step {
    CLAIM_1_GREW,
    CLAIM_2_CHOSE,
    CLAIM_3_RAISED_LOW,
    CLAIM_4_TOOK,
    CLAIM_5_OPENED,
    CLAIM_6_LINKED,
    CLAIM_7_SEALED,
    CLAIM_8_WROTE_CONTEXT,
    REOPEN_1_TOOK,
    PUBLISH_1_WROTE_DATA,
    PUBLISH_2_TOOK_TICKET,
    PUBLISH_3_STORED_TICKET,
    PUBLISH_4_COMMITTED,
    PUBLISH_5_INDEXED,
    CLOSE_1_MARKED,
    CLOSE_2_SEALED,
    REAP_1_PROBED,
    REAP_2_MARKED,
    REAP_3_INDEXED,
    REAP_4_SEALED,
    REAP_5_FREED_SEAT,
    RELEASE_1_MARKED,
    GATHER_1_FOUND,
    COLUMN_1_TOOK_SPARE,
    COLUMN_2_FILLED,
    COLUMN_3_RECORDED,
    COLUMN_4_SWAPPED,
    WEIGHTS_1_VOIDED,
    WEIGHTS_2_FILLED,
    PROTOCOL_STEPS,
} protocol_step;

/* NULL outside tests, which see it because they link the objects. The library hides it. */
extern void (*protocol_observer)(protocol_step passed);

static inline void protocol_passed(protocol_step passed)
{
    if (__builtin_expect(protocol_observer != 0, 0))
        protocol_observer(passed);
}
