/* A fixed set of threads that share loops with their caller. */
#pragma once

#include <pixring.h>
#include <pthread.h>

typedef struct workers workers;

/* Handle items [begin, end). `worker` is below workers_count(), for indexing scratch space. */
typedef void workers_task(void *context, size_t begin, size_t end, uint32_t worker);

/* `count` includes the caller, so 1 starts no thread. */
int workers_create(uint32_t count, workers **out, pxr_error *error);
void workers_free(workers *pool);
uint32_t workers_count(const workers *pool);

/* Run `task` over [0, items) in shares of `grain` or more, and return when all are done. */
void workers_run(workers *pool, size_t items, size_t grain, workers_task *task, void *context);

/* Start a thread with all signals blocked, so that they reach the program's own threads. */
int thread_start(pthread_t *thread, void *(*body)(void *), void *argument, pxr_error *error);
