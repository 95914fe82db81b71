/* The learner's side of a vector env: it queues environments, and reads those that are finished. */
#include "board.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* On the host, this much output is decoded at a time, so that its staging stays in the cache. */
#define CHUNK_BYTES (256U << 10)

/* While a CPU is free for it, decoding starts once this much is ready. */
#define EARLY_BYTES (64U << 10)

enum state { NEVER_RESET, IDLE, QUEUED, READY };

typedef struct env_state {
    uint8_t state;
    bool had_ended; /* when it was queued */
    bool marked;    /* scratch for one call */
} env_state;

typedef struct worker_state {
    uint64_t queued; /* ahead of the desk's, until ring_bells() */
    uint64_t taken;  /* entries that were seen to be finished */
} worker_state;

/* Private to the learner. The arrays follow it in one allocation. */
typedef struct ledger {
    worker_state *workers;
    int64_t *places;
    uint32_t *ready; /* in the order in which they were seen to finish */
    env_state *envs;
    uint32_t ready_count;
    uint32_t queued_count;
} ledger;

typedef struct dispatcher {
    handle base;
    board shared;
    uint32_t autoreset;
    uint32_t batch_size;
    bool has_free_cpu;
} dispatcher;

static ledger *ledger_of(const dispatcher *self)
{
    return self->base.pointer;
}

static bool is_in_order(const dispatcher *self)
{
    return self->batch_size == self->shared.envs;
}

/* ---- Sending ---- */

static void enqueue(dispatcher *self, uint32_t env)
{
    ledger *book = ledger_of(self);
    uint32_t worker = worker_of(&self->shared, env);
    *queue_entry(&self->shared, worker, book->workers[worker].queued++) = env;
    book->envs[env].state = QUEUED;
    book->queued_count++;
}

static void ring_bells(dispatcher *self)
{
    bool rings_shared = false;
    for (uint32_t worker = 0; worker < self->shared.workers; worker++) {
        desk *theirs = &self->shared.desks[worker];
        uint64_t queued = ledger_of(self)->workers[worker].queued;
        if (queued == atomic_load_explicit(&theirs->queued, memory_order_relaxed))
            continue;
        /* Pairs with the load in await_work(). */
        atomic_store_explicit(&theirs->queued, queued, memory_order_release);
        rings_shared |= theirs->shares_bell;
        if (!theirs->shares_bell)
            pxr_counter_add(&theirs->bell, 1);
    }
    if (rings_shared)
        pxr_counter_add(bell_of(&self->shared, 0), 1);
}

static const char *why_not(const dispatcher *self, uint32_t env, enum command command)
{
    const env_state *each = &ledger_of(self)->envs[env];
    const slot *theirs = &self->shared.slots[env];
    if (each->marked)
        return "is named twice. Name each once";
    if (each->state == QUEUED || each->state == READY)
        return "has a result that was not received. Call recv() for it, or reset()";
    if (command == COMMAND_RESET)
        return NULL;
    if (each->state == NEVER_RESET)
        return "has not been reset. Call reset() first";
    if (self->autoreset == PXR_AUTORESET_DISABLED && (theirs->terminated || theirs->truncated))
        return "has ended its episode, and autoreset is disabled. Reset it, with "
               "options={'reset_mask': ...}";
    return NULL;
}

static int check_envs(dispatcher *self, const int64_t *ids, size_t count, enum command command)
{
    env_state *envs = ledger_of(self)->envs;
    for (size_t row = 0; row < count; row++) {
        if (ids[row] < 0 || ids[row] >= self->shared.envs) {
            PyErr_Format(PyExc_ValueError, "env_id %lld is out of range. Use 0 to %u.",
                         (long long)ids[row], self->shared.envs - 1);
            return -1;
        }
        envs[ids[row]].marked = false;
    }
    for (size_t row = 0; row < count; row++) {
        const char *problem = why_not(self, (uint32_t)ids[row], command);
        if (problem) {
            PyErr_Format(PyExc_ValueError, "environment %d %s.", (int)ids[row], problem);
            return -1;
        }
        envs[ids[row]].marked = true;
    }
    return 0;
}

static int fill_columns(dispatcher *self, const int64_t *ids, size_t count)
{
    const char *const *given = (const char *const *)values_fields(self->base.values, ACTION);
    for (uint32_t i = 0; i < self->shared.field_count; i++) {
        const pxr_field *field = &self->shared.fields[i];
        char *column = self->shared.columns[i];
        if (column && !given[i] && !field->is_mutable) {
            PyErr_Format(PyExc_ValueError, "field \"%s\" has no value. Give one with every step.",
                         field->name);
            return -1;
        }
        for (size_t row = 0; column && row < count; row++) {
            char *cell = column + (size_t)ids[row] * field->bytes;
            if (given[i])
                memcpy(cell, given[i] + row * field->bytes, field->bytes);
            else
                memset(cell, 0, field->bytes);
        }
    }
    return 0;
}

/* With only the environments' numbers, it resets them. Bad input queues nothing. */
static PyObject *dispatcher_send(dispatcher *self, PyObject *arguments)
{
    PyObject *array, *inputs[INPUT_COUNT] = {NULL};
    int64_t *ids;
    size_t bytes;
    if (!PyArg_ParseTuple(arguments, "O|OO!", &array, &inputs[ACTION], &PyDict_Type,
                          &inputs[EXTRAS]) ||
        array_memory(array, false, (void **)&ids, &bytes) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    size_t count = bytes / sizeof *ids;
    enum command command = inputs[ACTION] ? COMMAND_STEP : COMMAND_RESET;
    uint32_t version = (uint32_t)pxr_ring_version(self->base.ring->pointer);
    bool failed = values_load(self->base.values, inputs, (Py_ssize_t)count) ||
                  check_envs(self, ids, count, command) ||
                  (command == COMMAND_STEP && fill_columns(self, ids, count));
    for (size_t row = 0; !failed && row < count; row++) {
        slot *theirs = &self->shared.slots[ids[row]];
        theirs->command = (uint8_t)command;
        theirs->version = version;
        theirs->is_stored = false;
        ledger_of(self)->envs[ids[row]].had_ended = theirs->terminated || theirs->truncated;
        enqueue(self, (uint32_t)ids[row]);
    }
    ring_bells(self);
    handle_leave(&self->base);
    return none_unless(failed);
}

/* ---- Receiving ---- */

static void take_finished(dispatcher *self)
{
    ledger *book = ledger_of(self);
    for (uint32_t worker = 0; worker < self->shared.workers; worker++) {
        worker_state *each = &book->workers[worker];
        /* Pairs with the store in stepper_serve(). */
        uint64_t finished =
            atomic_load_explicit(&self->shared.desks[worker].finished, memory_order_acquire);
        while (each->taken < Py_MIN(finished, each->queued)) {
            uint32_t env = *queue_entry(&self->shared, worker, each->taken++);
            book->envs[env].state = READY;
            book->ready[book->ready_count++] = env;
            book->queued_count--;
        }
    }
}

/* Wait until `least` environments are ready. */
static int await_ready(dispatcher *self, uint32_t least, double timeout, pxr_error *error)
{
    for (;;) {
        /* Read first, so that each environment that is not ready below has yet to add to it. */
        uint64_t results = pxr_counter_read(self->shared.results);
        take_finished(self);
        uint32_t ready = ledger_of(self)->ready_count;
        if (ready >= least)
            return 0;
        int code = pxr_counter_await(self->shared.results, results + least - ready, timeout, error);
        if (code)
            return code;
    }
}

static uint32_t env_in_row(const dispatcher *self, uint32_t row)
{
    return is_in_order(self) ? row : ledger_of(self)->ready[row];
}

typedef struct reading {
    pxr_loader *loader;
    void *stream;
    uint32_t most_rows;  /* in one piece */
    uint32_t early_rows; /* that are worth decoding while others are still stepping */
    uint32_t output_count;
    char *outputs[PXR_MAX_FIELDS];
    uint64_t row_bytes[PXR_MAX_FIELDS];
} reading;

static int read_rows(dispatcher *self, const reading *into, uint32_t first, uint32_t count,
                     pxr_error *error)
{
    int64_t *places = ledger_of(self)->places;
    void *outputs[PXR_MAX_FIELDS];
    for (uint32_t i = 0; i < count; i++)
        places[i] = self->shared.slots[env_in_row(self, first + i)].place;
    for (uint32_t i = 0; i < into->output_count; i++)
        outputs[i] = into->outputs[i] + first * into->row_bytes[i];
    int code = pxr_loader_gather(into->loader, places, count, NULL, error);
    return code ? code : pxr_loader_expand(into->loader, outputs, into->stream, error);
}

/* Decode the rows that are ready and not yet marked, in runs. */
static int read_ready_rows(dispatcher *self, const reading *into, pxr_error *error)
{
    ledger *book = ledger_of(self);
    uint32_t rows =
        is_in_order(self) ? self->batch_size : Py_MIN(self->batch_size, book->ready_count);
    int code = 0;
    for (uint32_t first = 0, end = 0; !code && first < rows; first = end = Py_MAX(end, first + 1)) {
        for (; end < rows && end - first < into->most_rows; end++) {
            env_state *each = &book->envs[env_in_row(self, end)];
            if (each->marked || each->state == QUEUED)
                break;
            each->marked = true;
        }
        code = end > first ? read_rows(self, into, first, end - first, error) : 0;
    }
    return code;
}

static int read_batch(dispatcher *self, const reading *into, double timeout, pxr_error *error)
{
    ledger *book = ledger_of(self);
    uint32_t wanted = is_in_order(self) ? book->ready_count + book->queued_count : self->batch_size;
    for (uint32_t env = 0; env < self->shared.envs; env++)
        book->envs[env].marked = false;
    int code = 0;
    for (uint32_t read = 0; !code && read < wanted; read = book->ready_count) {
        code = await_ready(self, Py_MIN(read + into->early_rows, wanted), timeout, error);
        if (!code)
            code = read_ready_rows(self, into, error);
    }
    return code;
}

static int plan_reading(const dispatcher *self, PyObject *targets, reading *into)
{
    uint64_t row_bytes = 0;
    bool on_host = false;
    into->output_count = Py_MIN(pxr_loader_output_count(into->loader), PXR_MAX_FIELDS);
    for (uint32_t i = 0; i < into->output_count; i++) {
        PyObject *target = PyList_GetItem(targets, i);
        pxr_output output = {.size = sizeof output};
        pxr_loader_output(into->loader, i, &output, NULL);
        row_bytes += into->row_bytes[i] = output.item_bytes;
        size_t bytes = self->batch_size * output.item_bytes;
        on_host = target && !PyLong_Check(target);
        if (on_host)
            array_memory(target, true, (void **)&into->outputs[i], &bytes);
        else if (target)
            into->outputs[i] = PyLong_AsVoidPtr(target);
        if (!PyErr_Occurred() && bytes != self->batch_size * output.item_bytes)
            PyErr_SetString(PyExc_SystemError, "an output does not have the size of the batch");
        if (PyErr_Occurred())
            return -1;
    }
    /* A GPU gets one upload and one launch. */
    row_bytes = Py_MAX(row_bytes, 1);
    into->most_rows = on_host ? (uint32_t)(CHUNK_BYTES / row_bytes + 1) : self->batch_size;
    into->early_rows =
        on_host && self->has_free_cpu ? (uint32_t)(EARLY_BYTES / row_bytes + 1) : self->batch_size;
    return 0;
}

static int check_expected(const dispatcher *self)
{
    const ledger *book = ledger_of(self);
    uint32_t coming = book->ready_count + book->queued_count;
    uint32_t resets = 0; /* with a mask, the others' rows repeat their observations */
    for (uint32_t env = 0; is_in_order(self) && coming < self->batch_size && env < self->batch_size;
         env++)
        resets +=
            book->envs[env].state >= QUEUED && self->shared.slots[env].command == COMMAND_RESET;
    if (coming >= self->batch_size || (coming && resets == coming))
        return 0;
    PyErr_Format(PyExc_ValueError,
                 "recv() would wait for ever: a batch is %u environments, and %u have been sent. "
                 "Call send() or async_reset() first.",
                 self->batch_size, coming);
    return -1;
}

/* Decode the next batch into `targets`. False if no environment finished for `timeout` seconds. */
static PyObject *dispatcher_read(dispatcher *self, PyObject *arguments)
{
    handle *loader;
    PyObject *targets;
    unsigned long long stream;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "O!O!Kd", loader_type, &loader, &PyList_Type, &targets,
                          &stream, &timeout) ||
        handle_enter(&self->base) < 0)
        return NULL;
    PyObject *done = NULL;
    if (check_expected(self) == 0 && handle_enter(loader) == 0) {
        reading into;
        into.loader = loader->pointer;
        into.stream = (void *)(uintptr_t)stream;
        if (plan_reading(self, targets, &into) == 0) {
            pxr_error error;
            PyThreadState *state = PyEval_SaveThread();
            int code = read_batch(self, &into, timeout, &error);
            PyEval_RestoreThread(state);
            done = code && code != -ETIMEDOUT ? raise_error(code, &error) : PyBool_FromLong(!code);
        }
        handle_leave(loader);
    }
    handle_leave(&self->base);
    return done;
}

/* (row, env, info, the final info or None, the final observation's place). */
static PyObject *describe_infos(const slot *theirs, uint32_t row, uint32_t env)
{
    return Py_BuildValue("IIy#y#L", row, env, theirs->infos[INFO_LATEST],
                         (Py_ssize_t)theirs->info_bytes[INFO_LATEST],
                         theirs->has_final ? theirs->infos[INFO_FINAL] : NULL,
                         (Py_ssize_t)theirs->info_bytes[INFO_FINAL], (long long)theirs->place - 1);
}

/* Fill arrays with the rest of the batch that was read, and list the rows that have infos. */
static PyObject *dispatcher_outcomes(dispatcher *self, PyObject *arguments)
{
    static const size_t item_bytes[] = {sizeof(int64_t), sizeof(double), 1, 1};
    void *arrays[Py_ARRAY_LENGTH(item_bytes)];
    for (size_t i = 0; i < Py_ARRAY_LENGTH(arrays); i++) {
        PyObject *array = PyTuple_GetItem(arguments, (Py_ssize_t)i);
        size_t bytes;
        if (!array || array_memory(array, true, &arrays[i], &bytes) < 0)
            return NULL;
        if (bytes != self->batch_size * item_bytes[i])
            return PyErr_Format(PyExc_SystemError, "an array does not have the size of the batch");
    }
    if (handle_enter(&self->base) < 0)
        return NULL;
    PyObject *infos = PyList_New(0);
    for (uint32_t row = 0; infos && row < self->batch_size; row++) {
        uint32_t env = env_in_row(self, row);
        const slot *theirs = &self->shared.slots[env];
        bool is_new = ledger_of(self)->envs[env].state == READY;
        ((int64_t *)arrays[0])[row] = env;
        ((double *)arrays[1])[row] = is_new ? theirs->reward : 0;
        ((bool *)arrays[2])[row] = is_new && theirs->terminated;
        ((bool *)arrays[3])[row] = is_new && theirs->truncated;
        if (is_new && (theirs->info_bytes[INFO_LATEST] || theirs->has_final) &&
            list_take(infos, describe_infos(theirs, row, env)) < 0)
            Py_CLEAR(infos);
    }
    handle_leave(&self->base);
    return infos;
}

static void hand_back(ledger *book, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        book->envs[book->ready[i]].state = IDLE;
    book->ready_count -= count;
    memmove(book->ready, book->ready + count, book->ready_count * sizeof *book->ready);
}

/* Until this is called, the same batch can be read again. */
static PyObject *dispatcher_accept(dispatcher *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(&self->base) < 0)
        return NULL;
    hand_back(ledger_of(self), Py_MIN(ledger_of(self)->ready_count, self->batch_size));
    handle_leave(&self->base);
    return Py_NewRef(Py_None);
}

/* Wait for every environment and drop the results. False after `timeout` seconds. */
static PyObject *dispatcher_drain(dispatcher *self, PyObject *argument)
{
    double timeout;
    if (!PyArg_Parse(argument, "d", &timeout) || handle_enter(&self->base) < 0)
        return NULL;
    ledger *book = ledger_of(self);
    PyThreadState *state = PyEval_SaveThread();
    int code = await_ready(self, book->ready_count + book->queued_count, timeout, NULL);
    PyEval_RestoreThread(state);
    if (!code)
        hand_back(book, book->ready_count);
    handle_leave(&self->base);
    return PyBool_FromLong(!code);
}

/* ---- Supervising ---- */

static int enter_for_worker(dispatcher *self, PyObject *argument, uint32_t *worker)
{
    if (!PyArg_Parse(argument, "I", worker))
        return -1;
    if (*worker < self->shared.workers)
        return handle_enter(&self->base);
    PyErr_SetString(PyExc_SystemError, "there is no such worker");
    return -1;
}

static PyObject *dispatcher_pause(dispatcher *self, PyObject *argument)
{
    uint32_t worker;
    if (enter_for_worker(self, argument, &worker) < 0)
        return NULL;
    board_pause(&self->shared, worker);
    handle_leave(&self->base);
    return Py_NewRef(Py_None);
}

/* (the environment that is next in the worker's queue or -1, how many it has finished). */
static PyObject *dispatcher_task(dispatcher *self, PyObject *argument)
{
    uint32_t worker;
    if (enter_for_worker(self, argument, &worker) < 0)
        return NULL;
    take_finished(self);
    const worker_state *each = &ledger_of(self)->workers[worker];
    int env =
        each->taken < each->queued ? (int)*queue_entry(&self->shared, worker, each->taken) : -1;
    unsigned long long finished = each->taken;
    handle_leave(&self->base);
    return Py_BuildValue("iK", env, finished);
}

/* For each environment of a worker that has failed, the places that must stay readable. */
static PyObject *dispatcher_places(dispatcher *self, PyObject *argument)
{
    uint32_t worker;
    if (enter_for_worker(self, argument, &worker) < 0)
        return NULL;
    PyObject *places = PyList_New(0);
    for (uint32_t env = first_env(&self->shared, worker);
         places && env < first_env(&self->shared, worker + 1); env++) {
        const slot *theirs = &self->shared.slots[env];
        long long place = theirs->place;
        if (list_take(places, theirs->has_final ? Py_BuildValue("(LL)", place - 1, place)
                              : place >= 0      ? Py_BuildValue("(L)", place)
                                                : PyTuple_New(0)) < 0)
            Py_CLEAR(places);
    }
    handle_leave(&self->base);
    return places;
}

/*
 * Hand the environments of a worker that is gone to the next one, before that starts. A result that
 * was not received yet and ended no episode is queued again, to become a truncation.
 */
static PyObject *dispatcher_requeue(dispatcher *self, PyObject *argument)
{
    uint32_t worker;
    if (enter_for_worker(self, argument, &worker) < 0)
        return NULL;
    ledger *book = ledger_of(self);
    take_finished(self);
    book->workers[worker].queued = book->workers[worker].taken;
    for (uint32_t env = first_env(&self->shared, worker);
         env < first_env(&self->shared, worker + 1); env++) {
        slot *theirs = &self->shared.slots[env];
        uint8_t state = book->envs[env].state;
        bool ended = theirs->terminated || theirs->truncated;
        if (state == READY && ended)
            continue;
        if (state == READY)
            book->envs[env].had_ended = false;
        if (state == QUEUED && !theirs->is_stored) {
            theirs->terminated = false; /* the worker may have left these half written */
            theirs->truncated = book->envs[env].had_ended;
        }
        book->queued_count -= state == QUEUED;
        if (state == QUEUED || state == READY)
            enqueue(self, env);
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < book->ready_count; i++) {
        if (book->envs[book->ready[i]].state == READY)
            book->ready[kept++] = book->ready[i];
    }
    book->ready_count = kept;
    atomic_store(&self->shared.desks[worker].pauses, 0);
    ring_bells(self);
    handle_leave(&self->base);
    return Py_NewRef(Py_None);
}

/* ---- Opening ---- */

static int open_ledger(dispatcher *self, handle *ring)
{
    size_t envs = self->shared.envs, workers = self->shared.workers;
    ledger *book =
        calloc(1, sizeof *book + workers * sizeof *book->workers +
                      envs * (sizeof *book->places + sizeof *book->ready + sizeof *book->envs));
    if (!book) {
        PyErr_NoMemory();
        return -1;
    }
    book->workers = (worker_state *)(book + 1);
    book->places = (int64_t *)(book->workers + workers);
    book->ready = (uint32_t *)(book->places + envs);
    book->envs = (env_state *)(book->ready + envs);
    for (size_t env = 0; env < envs; env++)
        self->shared.slots[env].place = -1;
    /* Workers that all step together are woken by one system call. */
    for (size_t worker = 0; worker < workers; worker++)
        self->shared.desks[worker].shares_bell = is_in_order(self);
    return handle_adopt(&self->base, HANDLE_ENVS, book, free, ring);
}

static int dispatcher_init(dispatcher *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter, *memory, *columns;
    int has_free_cpu;
    if (!PyArg_ParseTuple(arguments, "O!OOOIIIIp", ring_type, &ring, &converter, &memory, &columns,
                          &self->shared.envs, &self->shared.workers, &self->autoreset,
                          &self->batch_size, &has_free_cpu) ||
        handle_enter(ring) < 0)
        return -1;
    self->has_free_cpu = has_free_cpu;
    bool failed = values_attach(&self->base, ring, converter) ||
                  board_attach(&self->shared, ring, memory, columns) || open_ledger(self, ring);
    handle_leave(ring);
    return failed ? -1 : 0;
}

int add_dispatcher(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"send", AS_METHOD(dispatcher_send), METH_VARARGS, NULL},
        {"read", AS_METHOD(dispatcher_read), METH_VARARGS, NULL},
        {"outcomes", AS_METHOD(dispatcher_outcomes), METH_VARARGS, NULL},
        {"accept", AS_METHOD(dispatcher_accept), METH_NOARGS, NULL},
        {"drain", AS_METHOD(dispatcher_drain), METH_O, NULL},
        {"pause", AS_METHOD(dispatcher_pause), METH_O, NULL},
        {"task", AS_METHOD(dispatcher_task), METH_O, NULL},
        {"places", AS_METHOD(dispatcher_places), METH_O, NULL},
        {"requeue", AS_METHOD(dispatcher_requeue), METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_init, dispatcher_init}, {Py_tp_methods, methods}, {0, NULL}};
    PyTypeObject *type =
        add_type(module, "pixring._core.Dispatcher", sizeof(dispatcher), handle_type, slots);
    return type ? 0 : -1;
}
