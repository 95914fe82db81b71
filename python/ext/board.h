/*
 * The memory between whoever chooses actions and the steppers: a vector env and its workers, or
 * Play and its own process.
 *
 * An environment's slot and its cells belong to the dispatcher until it is queued, and then to its
 * stepper until that has finished it. Steppers take their queues in order. All that one needs to go
 * on after another's death is here, so the dispatcher takes no part in a restart.
 */
#pragma once

#include "values.h"

#include <stdatomic.h>

#define INFO_BYTES 480

/*
 * Each buffer has an observation for every environment. The first two take turns, so that a worker
 * that dies tears no observation that was whole, and are copied from. The later ones are lent to
 * the caller as they are.
 */
enum { FINAL_BUFFER = 2, FIRST_LENT_BUFFER, NO_BUFFER = UINT8_MAX };

enum command { COMMAND_REPEAT, COMMAND_RESET, COMMAND_RESET_AS_TOLD, COMMAND_STEP };
enum info_kind { INFO_LATEST, INFO_FINAL, INFO_KINDS };

typedef struct slot {
    /* The dispatcher's. */
    _Alignas(64) uint32_t version; /* of the weights that chose the action */
    float priority;
    uint8_t command;
    uint8_t from, to; /* the buffers of the last observation and of the next */
    bool has_priority;
    bool had_ended;

    /* The stepper's. */
    _Atomic bool has_stepped; /* the outcome and its observation are here, and in the ring */
    _Atomic bool truncated;
    bool terminated;
    _Atomic bool has_final; /* it was reset in the same step */
    uint16_t info_bytes[INFO_KINDS];
    double reward;
    _Atomic uint64_t steps;
    _Atomic uint64_t env_ns;
    char infos[INFO_KINDS][INFO_BYTES];
} slot;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each side writes a line of its own
typedef struct desk {
    _Alignas(64) pxr_counter bell; /* rung after `queued` or `calls_asked` has grown */
    bool shares_bell;              /* with the first desk; set before its worker starts */
    _Atomic uint64_t queued;
    _Atomic uint64_t calls_asked; /* each is answered once the queue is empty */
    _Alignas(64) _Atomic uint64_t finished;
    _Atomic uint64_t calls_begun;
    _Atomic uint64_t calls_answered;
    _Atomic uint64_t beats; /* grows while it waits for the ring, which is no hang */
    _Atomic uint64_t write_ns;
    _Atomic uint64_t wait_ns;
} desk;

typedef struct column {
    char *cells;
    size_t bytes; /* of one cell */
    bool is_observation;
} column;

/* One process's view of it. */
typedef struct board {
    PyObject ob_base;
    PyObject *memory;
    PyObject *converter;
    uint32_t envs;
    uint32_t workers;
    uint32_t autoreset;
    uint32_t field_count;
    size_t buffer_bytes;
    pxr_counter *results; /* grows after each `finished` and `calls_answered` */
    desk *desks;
    slot *slots;
    uint32_t *queues; /* each worker has the entries with its environments' numbers */
    bool *given;      /* by environment and field: whether its cell has this step's value */
    column columns[PXR_MAX_FIELDS];
} board;

extern PyTypeObject *board_type;

static inline uint32_t first_env(const board *self, uint32_t worker)
{
    return (uint32_t)((uint64_t)worker * self->envs / self->workers);
}

static inline uint32_t worker_of(const board *self, uint32_t env)
{
    return (uint32_t)((((uint64_t)env + 1) * self->workers - 1) / self->envs);
}

static inline uint32_t *queue_entry(const board *self, uint32_t worker, uint64_t number)
{
    uint32_t first = first_env(self, worker);
    return &self->queues[first + number % (first_env(self, worker + 1) - first)];
}

static inline pxr_counter *bell_of(const board *self, uint32_t worker)
{
    return &self->desks[self->desks[worker].shares_bell ? 0 : worker].bell;
}

/* Actions and extras have only buffer 0. */
static inline char *cell_of(const board *self, uint32_t field, uint32_t buffer, uint32_t env)
{
    const column *of = &self->columns[field];
    return of->cells + buffer * self->buffer_bytes + env * of->bytes;
}

static inline bool *given_for(const board *self, uint32_t env)
{
    return self->given + (size_t)env * self->field_count;
}

/* For a count that has one writer, and orders nothing. */
static inline void tally(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/* 0 if the board has this worker. Otherwise it raises. */
int board_check_worker(const board *self, uint32_t worker);

/* watchdog.c */
PyObject *board_watch(board *self, PyObject *arguments);
