/* The clock, and waits between processes. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define MILLISECOND 1000000LL
#define SECOND (1000 * MILLISECOND)

/* No sleep is longer than this, because whoever should end it may have died. */
#define WAIT_SLICE (100 * MILLISECOND)

/* Monotonic nanoseconds. */
int64_t clock_now(void);
void clock_sleep(int64_t nanoseconds);

/* The time at which `timeout` seconds will have passed; INT64_MAX for a negative one. */
int64_t clock_deadline(double timeout);

/* Something to wait for. It lives in shared memory, and costs no system call while unwatched. */
typedef struct event {
    _Atomic uint32_t sequence;
    uint32_t reserved;
    _Atomic uint64_t wake_at; /* 1 + the least progress that anyone waits for, or 0 */
} event;

#define ANY_PROGRESS 0
#define WAKE_ALL (UINT64_MAX - 1)

/* Call after making a condition true. Wakes those who wait for `progress` or less. */
void event_signal(event *watched, uint64_t progress);

/* One wait. Start it as {.timeout = seconds}, and pause it each time the condition is false. */
typedef struct waiter {
    double timeout;
    _Atomic uint64_t *slept_ns; /* a total to add to, or NULL */
    int64_t spin_end;
    int64_t deadline;
    event *armed;
    uint32_t sequence;
} waiter;

/*
 * For an answer that often comes sooner than a sleeper would wake. True: check the condition again.
 * False: go on with waiter_pause(), because the spin is over or a recent one did not pay.
 */
bool waiter_spin(waiter *wait, int64_t longest);

/*
 * False once the time is up. Otherwise check the condition again: calls alternate between
 * registering with the event and sleeping on it, so that no signal falls in between.
 */
bool waiter_pause(waiter *wait, event *watched, uint64_t progress, int64_t longest_sleep);
