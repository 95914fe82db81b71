#include "lib/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A few times what it costs to sleep and be woken. */
#define LONGEST_SPIN (MILLISECOND / 5)

/* After a spin that did not pay, a thread does not spin for this many times what it lost. */
#define REST_FACTOR 20

static _Thread_local int64_t rests_until;

int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static struct timespec as_timespec(int64_t nanoseconds)
{
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

void clock_sleep(int64_t nanoseconds)
{
    struct timespec duration = as_timespec(nanoseconds);
    nanosleep(&duration, NULL);
}

int64_t clock_deadline(double timeout)
{
    return timeout >= 0 && timeout < 1e9 ? clock_now() + (int64_t)(timeout * SECOND) : INT64_MAX;
}

void event_signal(event *watched, uint64_t progress)
{
    /* Pairs with the fence in arm(): we see the waiter, or it sees its condition. */
    atomic_thread_fence(memory_order_seq_cst);
    uint64_t wake_at = atomic_load_explicit(&watched->wake_at, memory_order_relaxed);
    if (wake_at == 0 || progress + 1 < wake_at)
        return;
    /* In this order: a waiter whose registration we erase holds the old sequence. */
    atomic_store(&watched->wake_at, 0);
    atomic_fetch_add(&watched->sequence, 1);
    syscall(SYS_futex, &watched->sequence, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static uint32_t arm(event *watched, uint64_t progress)
{
    uint32_t sequence = atomic_load(&watched->sequence);
    uint64_t seen = atomic_load(&watched->wake_at);
    while ((seen == 0 || progress + 1 < seen) &&
           !atomic_compare_exchange_weak(&watched->wake_at, &seen, progress + 1)) {
    }
    /* Pairs with the fence in event_signal(). */
    atomic_thread_fence(memory_order_seq_cst);
    return sequence;
}

/*
 * Spinning by yields never keeps the CPU from a thread that wants it. A short turn of another is no
 * reason to sleep: sleepers are often woken on their waker's CPU, and leave the others idle.
 */
bool waiter_spin(waiter *wait, int64_t longest)
{
    int64_t now = clock_now();
    if (!wait->deadline)
        wait->deadline = clock_deadline(wait->timeout);
    if (!wait->spin_end)
        wait->spin_end = now + LONGEST_SPIN;
    if (longest < wait->spin_end - now)
        wait->spin_end = now + longest;
    if (now < rests_until || now >= wait->spin_end || now >= wait->deadline)
        return false;
    sched_yield();
    int64_t after = clock_now();
    int64_t lost = after - now > LONGEST_SPIN ? after - now
                   : after >= wait->spin_end  ? LONGEST_SPIN
                                              : 0;
    rests_until = after + (lost < SECOND / REST_FACTOR ? lost * REST_FACTOR : SECOND);
    if (wait->slept_ns)
        atomic_fetch_add_explicit(wait->slept_ns, (uint64_t)(after - now), memory_order_relaxed);
    return true;
}

bool waiter_pause(waiter *wait, event *watched, uint64_t progress, int64_t longest_sleep)
{
    if (!wait->deadline)
        wait->deadline = clock_deadline(wait->timeout);
    int64_t now = clock_now();
    if (now >= wait->deadline)
        return false;
    if (wait->armed != watched) {
        wait->sequence = arm(watched, progress);
        wait->armed = watched;
        return true;
    }
    int64_t left = wait->deadline - now;
    struct timespec duration = as_timespec(left < longest_sleep ? left : longest_sleep);
    syscall(SYS_futex, &watched->sequence, FUTEX_WAIT, wait->sequence, &duration, NULL, 0);
    if (wait->slept_ns)
        atomic_fetch_add_explicit(wait->slept_ns, (uint64_t)(clock_now() - now),
                                  memory_order_relaxed);
    wait->armed = NULL;
    return true;
}
