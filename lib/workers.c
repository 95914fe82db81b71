#include "lib/workers.h"

#include "lib/error.h"
#include "lib/util.h"
#include "lib/wait.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

/* More shares than threads, so that a thread that starts late does not hold up the rest. */
#define SHARES_PER_THREAD 8

typedef struct helper {
    workers *pool;
    pthread_t thread;
    uint32_t number;
    /* Its own part of the items, which is the same in each run and so may still be in its cache. */
    atomic_size_t next;
    size_t end;
} helper;

struct workers {
    pthread_mutex_t mutex;
    pthread_cond_t started;
    pthread_cond_t finished;
    uint32_t count;
    /* Relaxed: a spin on these only puts off taking the mutex, which orders the task's data. */
    atomic_uint busy;
    atomic_uint runs;
    bool stopping;
    workers_task *task; /* NULL while there is nothing to join */
    void *context;
    size_t share;
    helper helpers[];
};

static void take_shares(workers *pool, workers_task *task, uint32_t number)
{
    for (uint32_t i = 0; i < pool->count; i++) {
        helper *part = &pool->helpers[(number + i) % pool->count];
        size_t begin;
        /* Relaxed: the mutex orders the task's data. */
        while ((begin = atomic_fetch_add_explicit(&part->next, pool->share, memory_order_relaxed)) <
               part->end)
            task(pool->context, begin, min_u64(begin + pool->share, part->end), number);
    }
}

/* A thread that sleeps is often woken on its waker's CPU, where the two then take turns. */
static void spin_until_run_after(workers *pool, unsigned run)
{
    waiter wait = {.timeout = PXR_FOREVER};
    while (atomic_load_explicit(&pool->runs, memory_order_relaxed) == run &&
           waiter_spin(&wait, WAIT_SLICE)) {
    }
}

static void *help(void *argument)
{
    helper *self = argument;
    workers *pool = self->pool;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->stopping) {
        workers_task *task = pool->task;
        if (!task) {
            pthread_cond_wait(&pool->started, &pool->mutex);
            continue;
        }
        unsigned run = pool->runs;
        pool->busy++;
        pthread_mutex_unlock(&pool->mutex);
        take_shares(pool, task, self->number);
        pthread_mutex_lock(&pool->mutex);
        pool->task = NULL;
        if (--pool->busy == 0)
            pthread_cond_signal(&pool->finished);
        pthread_mutex_unlock(&pool->mutex);
        spin_until_run_after(pool, run);
        pthread_mutex_lock(&pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

typedef struct launch {
    void *(*body)(void *);
    void *argument;
    sem_t running;
} launch;

static void *announce_and_run(void *argument)
{
    launch *given = argument;
    void *(*body)(void *) = given->body;
    argument = given->argument;
    sem_post(&given->running);
    return body(argument);
}

int thread_start(pthread_t *thread, void *(*body)(void *), void *argument, pxr_error *error)
{
    launch order = {.body = body, .argument = argument};
    sigset_t all;
    sigset_t previous;
    sem_init(&order.running, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int number = pthread_create(thread, NULL, announce_and_run, &order);
    /* Waited for, so that what starting it costs never falls on a later batch. */
    while (!number && sem_wait(&order.running) != 0) {
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    sem_destroy(&order.running);
    if (number)
        return fail(error, -ENOMEM,
                    "cannot start a thread. Lower threads= and prefetch=, or raise ulimit -u.");
    return 0;
}

int workers_create(uint32_t count, workers **out, pxr_error *error)
{
    workers *pool = calloc(1, sizeof *pool + count * sizeof(helper));
    if (!pool)
        return fail_no_memory(error, "worker threads");
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->started, NULL);
    pthread_cond_init(&pool->finished, NULL);
    for (pool->count = 1; pool->count < count; pool->count++) {
        helper *next = &pool->helpers[pool->count];
        *next = (helper){.pool = pool, .number = pool->count};
        int status = thread_start(&next->thread, help, next, error);
        if (status) {
            workers_free(pool);
            return status;
        }
    }
    *out = pool;
    return 0;
}

void workers_free(workers *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->mutex);
    for (uint32_t i = 1; i < pool->count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    pthread_cond_destroy(&pool->started);
    pthread_cond_destroy(&pool->finished);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

uint32_t workers_count(const workers *pool)
{
    return pool->count;
}

void workers_run(workers *pool, size_t items, size_t grain, workers_task *task, void *context)
{
    if (pool->count == 1 || items <= grain) {
        task(context, 0, items, 0);
        return;
    }
    size_t even = (items - 1) / ((size_t)pool->count * SHARES_PER_THREAD) + 1;
    pthread_mutex_lock(&pool->mutex);
    pool->task = task;
    pool->context = context;
    pool->share = max_u64(even, grain);
    size_t shares = (items - 1) / pool->share + 1;
    for (uint32_t i = 0; i < pool->count; i++) {
        helper *part = &pool->helpers[i];
        atomic_store_explicit(&part->next, shares * i / pool->count * pool->share,
                              memory_order_relaxed);
        part->end = min_u64(shares * (i + 1) / pool->count * pool->share, items);
    }
    pool->runs++;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->mutex);

    take_shares(pool, task, 0);

    waiter wait = {.timeout = PXR_FOREVER};
    while (atomic_load_explicit(&pool->busy, memory_order_relaxed) &&
           waiter_spin(&wait, WAIT_SLICE)) {
    }
    pthread_mutex_lock(&pool->mutex);
    pool->task = NULL;
    while (pool->busy)
        pthread_cond_wait(&pool->finished, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}
