/*
 * The memory that a vector env shares with its workers. Observations are not in it: they go through
 * the ring, and a slot only says where they lie.
 *
 * An environment's slot and its row of each column belong to the learner until it is queued, and
 * then to its worker until that has finished it. Workers take their queues in order.
 */
#pragma once

#include "values.h"

#include <stdatomic.h>

#define INFO_BYTES 480

enum command { COMMAND_STEP, COMMAND_RESET };
enum info_kind { INFO_LATEST, INFO_FINAL, INFO_KINDS };

typedef struct slot {
    _Alignas(64) int64_t place; /* of the latest observation */
    double reward;
    uint32_t version; /* of the weights that chose the action */
    uint16_t info_bytes[INFO_KINDS];
    uint8_t command;
    bool terminated;
    bool truncated;
    bool is_stored; /* the step that was sent is in the ring, whatever fails after it */
    bool has_final; /* it was reset in the same step */
    char infos[INFO_KINDS][INFO_BYTES];
} slot;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each side writes a line of its own
typedef struct desk {
    _Alignas(64) pxr_counter bell; /* rung after `queued` or `pauses` has grown */
    bool shares_bell;              /* with the first desk; set before its worker starts */
    _Atomic uint64_t queued;
    _Atomic uint64_t pauses; /* each makes the worker answer its pipe once its queue is empty */
    _Alignas(64) _Atomic uint64_t finished;
} desk;

/* One process's view of it. */
typedef struct board {
    uint32_t envs;
    uint32_t workers;
    pxr_counter *results; /* grows after each `finished` */
    desk *desks;
    slot *slots;
    uint32_t *queues; /* each worker has the entries with its environments' numbers */
    uint32_t field_count;
    pxr_field fields[PXR_MAX_FIELDS];
    char *columns[PXR_MAX_FIELDS]; /* of actions and extras, with a row for each environment */
} board;

/* The caller keeps `memory` and `columns`, a list of one array or None for each field, alive. */
int board_attach(board *self, const handle *ring, PyObject *memory, PyObject *columns);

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

void board_pause(board *self, uint32_t worker);
