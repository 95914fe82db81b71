#include "lib/workers.h"

#include "lib/error.h"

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
} helper;

struct workers {
    pthread_mutex_t mutex;
    pthread_cond_t started;
    pthread_cond_t finished;
    uint32_t count;
    uint32_t busy;
    bool stopping;
    workers_task *task; /* NULL while there is nothing to join */
    void *context;
    size_t items;
    size_t share;
    atomic_size_t next;
    helper helpers[];
};

static void take_shares(workers *pool, workers_task *task, uint32_t number)
{
    for (;;) {
        /* Relaxed: the mutex orders the task's data. */
        size_t begin = atomic_fetch_add_explicit(&pool->next, pool->share, memory_order_relaxed);
        if (begin >= pool->items)
            return;
        size_t end = pool->items - begin < pool->share ? pool->items : begin + pool->share;
        task(pool->context, begin, end, number);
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
        pool->busy++;
        pthread_mutex_unlock(&pool->mutex);
        take_shares(pool, task, self->number);
        pthread_mutex_lock(&pool->mutex);
        pool->task = NULL;
        if (--pool->busy == 0)
            pthread_cond_signal(&pool->finished);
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
    pool->items = items;
    pool->share = even > grain ? even : grain;
    atomic_store_explicit(&pool->next, 0, memory_order_relaxed);
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->mutex);

    take_shares(pool, task, 0);

    pthread_mutex_lock(&pool->mutex);
    pool->task = NULL;
    while (pool->busy)
        pthread_cond_wait(&pool->finished, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}
