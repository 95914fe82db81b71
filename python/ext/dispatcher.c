/* The other side of the board: it queues environments, and takes those that are finished. */
#include "board.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

enum state { NEVER_RESET, IDLE, QUEUED, READY };

typedef struct env_state {
    uint8_t state;
    bool marked; /* scratch for one call */
} env_state;

typedef struct worker_state {
    uint64_t queued; /* ahead of the desk's, until ring_bells() */
    uint64_t taken;  /* entries that were seen to be finished */
} worker_state;

/* Private to this process. The arrays follow it in one allocation. */
typedef struct ledger {
    board *shared;
    worker_state *workers;
    uint32_t *ready; /* in the order in which they were seen to finish */
    env_state *envs;
    uint32_t ready_count;
    uint32_t queued_count;
    uint32_t batch_size;
    uint8_t buffer; /* of the batch that is on its way, or 0 if it will be copied */
} ledger;

typedef struct dispatcher {
    handle base;
    unsigned long long wait_ns;
    /*
     * Python sets this as the last thing before it returns a batch, which no signal handler can
     * come after. Until then, the same batch is given again.
     */
    char delivered;
} dispatcher;

static bool is_in_order(const ledger *book)
{
    return book->batch_size == book->shared->envs;
}

static uint32_t on_their_way(const ledger *book)
{
    return book->ready_count + book->queued_count;
}

static void hand_back(ledger *book, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        book->envs[book->ready[i]].state = IDLE;
    book->ready_count -= count;
    memmove(book->ready, book->ready + count, book->ready_count * sizeof *book->ready);
}

static ledger *enter(dispatcher *self)
{
    if (handle_enter(&self->base) < 0)
        return NULL;
    ledger *book = self->base.pointer;
    if (self->delivered)
        hand_back(book, Py_MIN(book->ready_count, book->batch_size));
    self->delivered = false;
    return book;
}

static PyObject *leave(dispatcher *self, PyObject *result)
{
    handle_leave(&self->base);
    return result;
}

/* ---- Sending ---- */

static bool has_ended(const slot *theirs)
{
    /* take_finished() has ordered this load. */
    bool truncated = atomic_load_explicit(&theirs->truncated, memory_order_relaxed);
    return theirs->command == COMMAND_REPEAT ? theirs->had_ended : theirs->terminated || truncated;
}

/* `buffer` is one to lend, NO_BUFFER, or 0 for the two that take turns. */
static void enqueue(ledger *book, uint32_t env, uint8_t command, uint8_t buffer)
{
    slot *theirs = &book->shared->slots[env];
    uint32_t worker = worker_of(book->shared, env);
    book->buffer = on_their_way(book) ? book->buffer : buffer;
    theirs->had_ended = has_ended(theirs);
    theirs->command = command;
    theirs->from = theirs->to;
    theirs->to = book->buffer ? book->buffer : !theirs->from;
    /* ring_bells() orders these stores. */
    atomic_store_explicit(&theirs->has_final, false, memory_order_relaxed);
    atomic_store_explicit(&theirs->has_stepped, false, memory_order_relaxed);
    *queue_entry(book->shared, worker, book->workers[worker].queued++) = env;
    book->envs[env].state = QUEUED;
    book->queued_count++;
}

static void ring_bells(const ledger *book)
{
    bool rings_shared = false;
    for (uint32_t worker = 0; worker < book->shared->workers; worker++) {
        desk *theirs = &book->shared->desks[worker];
        uint64_t queued = book->workers[worker].queued;
        if (queued == atomic_load_explicit(&theirs->queued, memory_order_relaxed))
            continue;
        /* Pairs with the load in await_work(). */
        atomic_store_explicit(&theirs->queued, queued, memory_order_release);
        rings_shared |= theirs->shares_bell;
        if (!theirs->shares_bell)
            pxr_counter_add(&theirs->bell, 1);
    }
    if (rings_shared)
        pxr_counter_add(bell_of(book->shared, 0), 1);
}

static const char *why_not(const ledger *book, uint32_t env)
{
    const env_state *each = &book->envs[env];
    if (each->marked)
        return "is named twice. Name each once";
    if (each->state == QUEUED || each->state == READY)
        return "has a result that was not received. Call recv() for it, or reset()";
    if (each->state == NEVER_RESET)
        return "has not been reset. Call reset() first";
    if (book->shared->autoreset == PXR_AUTORESET_DISABLED && has_ended(&book->shared->slots[env]))
        return "has ended its episode, and autoreset is disabled. Reset it, with "
               "options={'reset_mask': ...}";
    return NULL;
}

static int check_envs(ledger *book, const int64_t *ids, size_t count)
{
    for (size_t row = 0; row < count; row++) {
        if (ids[row] < 0 || ids[row] >= book->shared->envs) {
            PyErr_Format(PyExc_ValueError, "env_id %lld is out of range. Use 0 to %u.",
                         (long long)ids[row], book->shared->envs - 1);
            return -1;
        }
        book->envs[ids[row]].marked = false;
    }
    for (size_t row = 0; row < count; row++) {
        const char *problem = why_not(book, (uint32_t)ids[row]);
        if (problem) {
            PyErr_Format(PyExc_ValueError, "environment %d %s.", (int)ids[row], problem);
            return -1;
        }
        book->envs[ids[row]].marked = true;
    }
    return 0;
}

static void fill_cells(const board *shared, const values *loaded, uint32_t env, size_t row)
{
    const char *const *fields = (const char *const *)values_fields(loaded, ACTION);
    const float *priorities = values_scalar(loaded, PRIORITY);
    for (uint32_t i = 0; i < shared->field_count; i++) {
        size_t bytes = shared->columns[i].bytes;
        if ((given_for(shared, env)[i] = fields[i]))
            memcpy(cell_of(shared, i, 0, env), fields[i] + row * bytes, bytes);
    }
    if ((shared->slots[env].has_priority = priorities))
        shared->slots[env].priority = priorities[row];
}

/* Bad input queues nothing. */
static PyObject *dispatcher_send(dispatcher *self, PyObject *arguments)
{
    PyObject *array, *inputs[INPUT_COUNT] = {NULL};
    int64_t *ids;
    size_t bytes;
    uint8_t buffer;
    uint32_t version;
    ledger *book;
    if (!PyArg_ParseTuple(arguments, "OBIOOO!", &array, &buffer, &version, &inputs[ACTION],
                          &inputs[PRIORITY], &PyDict_Type, &inputs[EXTRAS]) ||
        array_memory(array, false, (void **)&ids, &bytes) < 0 || !(book = enter(self)))
        return NULL;
    size_t count = bytes / sizeof *ids;
    bool failed =
        values_load(self->base.values, inputs, (Py_ssize_t)count) || check_envs(book, ids, count);
    for (size_t row = 0; !failed && row < count; row++) {
        book->shared->slots[ids[row]].version = version;
        fill_cells(book->shared, self->base.values, (uint32_t)ids[row], row);
        enqueue(book, (uint32_t)ids[row], COMMAND_STEP, buffer);
    }
    ring_bells(book);
    return leave(self, none_unless(failed));
}

/* After drain(). `commands` has a byte for each environment. */
static PyObject *dispatcher_reset(dispatcher *self, PyObject *arguments)
{
    const char *commands;
    Py_ssize_t count;
    uint8_t buffer;
    ledger *book;
    if (!PyArg_ParseTuple(arguments, "y#B", &commands, &count, &buffer) || !(book = enter(self)))
        return NULL;
    if (on_their_way(book) || count != book->shared->envs)
        return leave(self, PyErr_Format(PyExc_SystemError, "a reset does not fit the board"));
    for (uint32_t env = 0; env < book->shared->envs; env++)
        enqueue(book, env, (uint8_t)commands[env], buffer);
    ring_bells(book);
    return leave(self, Py_NewRef(Py_None));
}

/* Each of these workers finds a call in the board's file. */
static PyObject *dispatcher_ask(dispatcher *self, PyObject *workers)
{
    ledger *book = enter(self);
    if (!book)
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(workers); i++) {
        uint32_t worker = (uint32_t)PyLong_AsUnsignedLong(PyList_GetItem(workers, i));
        if (board_check_worker(book->shared, worker) < 0)
            break;
        /* Pairs with the load in await_work(): the call, and the steps before it, are written. */
        atomic_fetch_add(&book->shared->desks[worker].calls_asked, 1);
        pxr_counter_add(bell_of(book->shared, worker), 1);
    }
    return leave(self, none_unless(PyErr_Occurred() != NULL));
}

/* ---- Waiting ---- */

static void take_finished(ledger *book)
{
    for (uint32_t worker = 0; worker < book->shared->workers; worker++) {
        worker_state *each = &book->workers[worker];
        /* Pairs with the store in stepper_serve(). */
        uint64_t finished =
            atomic_load_explicit(&book->shared->desks[worker].finished, memory_order_acquire);
        while (each->taken < Py_MIN(finished, each->queued)) {
            uint32_t env = *queue_entry(book->shared, worker, each->taken++);
            book->envs[env].state = READY;
            book->ready[book->ready_count++] = env;
            book->queued_count--;
        }
    }
}

static uint32_t lacking_for_batch(ledger *book)
{
    take_finished(book);
    return book->batch_size - Py_MIN(book->batch_size, book->ready_count);
}

static uint32_t lacking_for_all(ledger *book)
{
    take_finished(book);
    return book->queued_count;
}

static bool is_answered(const desk *theirs)
{
    /* Pairs with the addition in stepper_answer(). */
    return atomic_load(&theirs->calls_answered) ==
           atomic_load_explicit(&theirs->calls_asked, memory_order_relaxed);
}

static uint32_t lacking_answers(ledger *book)
{
    uint32_t lacking = 0;
    for (uint32_t worker = 0; worker < book->shared->workers; worker++)
        lacking += !is_answered(&book->shared->desks[worker]);
    return lacking;
}

/* False if results are still lacking after `timeout` seconds without them. */
static bool await(dispatcher *self, uint32_t (*count_lacking)(ledger *), double timeout)
{
    ledger *book = self->base.pointer;
    for (int code = 0;;) {
        /* Read first, so that each result that is lacking below has yet to add to it. */
        uint64_t results = pxr_counter_read(book->shared->results);
        uint32_t lacking = count_lacking(book);
        if (!lacking || code)
            return !lacking;
        uint64_t began = now_ns();
        PyThreadState *state = PyEval_SaveThread();
        code = pxr_counter_await(book->shared->results, results + lacking, timeout, NULL);
        PyEval_RestoreThread(state);
        self->wait_ns += now_ns() - began;
    }
}

static PyObject *dispatcher_await_batch(dispatcher *self, PyObject *argument)
{
    double timeout;
    ledger *book;
    if (!PyArg_Parse(argument, "d", &timeout) || !(book = enter(self)))
        return NULL;
    if (on_their_way(book) >= book->batch_size)
        return leave(self, PyBool_FromLong(await(self, lacking_for_batch, timeout)));
    return leave(self, PyErr_Format(PyExc_ValueError,
                                    "recv() would wait for ever: a batch is %u environments, and "
                                    "%u have been sent. Call send() or async_reset() first.",
                                    book->batch_size, on_their_way(book)));
}

/* Wait for every environment, and drop the results. */
static PyObject *dispatcher_drain(dispatcher *self, PyObject *argument)
{
    double timeout;
    ledger *book;
    if (!PyArg_Parse(argument, "d", &timeout) || !(book = enter(self)))
        return NULL;
    bool is_done = await(self, lacking_for_all, timeout);
    if (is_done)
        hand_back(book, book->ready_count);
    return leave(self, PyBool_FromLong(is_done));
}

static PyObject *dispatcher_await_answers(dispatcher *self, PyObject *argument)
{
    double timeout;
    if (!PyArg_Parse(argument, "d", &timeout) || !enter(self))
        return NULL;
    return leave(self, PyBool_FromLong(await(self, lacking_answers, timeout)));
}

/* ---- Receiving: after await_batch() ---- */

static uint32_t env_in_row(const ledger *book, uint32_t row)
{
    return is_in_order(book) ? row : book->ready[row];
}

static int batch_memory(const ledger *book, PyObject *array, size_t item_bytes, void **memory)
{
    size_t bytes;
    if (!array || array_memory(array, true, memory, &bytes) < 0)
        return -1;
    if (bytes == book->batch_size * item_bytes && book->ready_count >= book->batch_size)
        return 0;
    PyErr_SetString(PyExc_SystemError, "an array does not have the size of the batch");
    return -1;
}

/* (row, env, info, the final info or None). */
static PyObject *describe_infos(const slot *theirs, uint32_t row, uint32_t env)
{
    return Py_BuildValue("IIy#y#", row, env, theirs->infos[INFO_LATEST],
                         (Py_ssize_t)theirs->info_bytes[INFO_LATEST],
                         theirs->has_final ? theirs->infos[INFO_FINAL] : NULL,
                         (Py_ssize_t)theirs->info_bytes[INFO_FINAL]);
}

/* Fill arrays of env_id, rewards and flags. Returns the buffer, and the rows that have infos. */
static PyObject *dispatcher_outcomes(dispatcher *self, PyObject *arguments)
{
    static const size_t item_bytes[] = {sizeof(int64_t), sizeof(double), 1, 1};
    void *arrays[Py_ARRAY_LENGTH(item_bytes)];
    ledger *book = enter(self);
    if (!book)
        return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(arrays); i++) {
        if (batch_memory(book, PyTuple_GetItem(arguments, (Py_ssize_t)i), item_bytes[i],
                         &arrays[i]) < 0)
            return leave(self, NULL);
    }
    PyObject *infos = PyList_New(0);
    for (uint32_t row = 0; infos && row < book->batch_size; row++) {
        uint32_t env = env_in_row(book, row);
        const slot *theirs = &book->shared->slots[env];
        ((int64_t *)arrays[0])[row] = env;
        ((double *)arrays[1])[row] = theirs->reward;
        ((bool *)arrays[2])[row] = theirs->terminated;
        ((bool *)arrays[3])[row] = atomic_load_explicit(&theirs->truncated, memory_order_relaxed);
        if ((theirs->info_bytes[INFO_LATEST] || theirs->has_final) &&
            list_take(infos, describe_infos(theirs, row, env)) < 0)
            Py_CLEAR(infos);
    }
    return leave(self, infos ? Py_BuildValue("BN", book->buffer, infos) : NULL);
}

/* Copy one field of the batch's observations into an array. */
static PyObject *dispatcher_copy(dispatcher *self, PyObject *arguments)
{
    uint8_t field;
    PyObject *array;
    char *rows;
    ledger *book;
    if (!PyArg_ParseTuple(arguments, "BO", &field, &array) || !(book = enter(self)))
        return NULL;
    const board *shared = book->shared;
    size_t bytes = shared->columns[field].bytes;
    if (batch_memory(book, array, bytes, (void **)&rows) < 0)
        return leave(self, NULL);
    for (uint32_t row = 0; row < book->batch_size; row++) {
        uint32_t env = env_in_row(book, row);
        memcpy(rows + row * bytes, cell_of(shared, field, shared->slots[env].to, env), bytes);
    }
    return leave(self, Py_NewRef(Py_None));
}

static PyObject *dispatcher_pending(dispatcher *self, PyObject *Py_UNUSED(ignored))
{
    ledger *book = enter(self);
    return book ? leave(self, PyLong_FromUnsignedLong(on_their_way(book))) : NULL;
}

/* ---- Opening ---- */

static int dispatcher_init(dispatcher *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    board *shared;
    uint32_t batch_size;
    if (!PyArg_ParseTuple(arguments, "O!I", board_type, &shared, &batch_size) ||
        values_attach(&self->base, shared->converter) < 0)
        return -1;
    size_t envs = shared->envs, workers = shared->workers;
    ledger *book = calloc(1, sizeof *book + workers * sizeof *book->workers +
                                 envs * (sizeof *book->ready + sizeof *book->envs));
    if (!book) {
        PyErr_NoMemory();
        return -1;
    }
    *book = (ledger){.shared = shared, .batch_size = batch_size};
    book->workers = (worker_state *)(book + 1);
    book->ready = (uint32_t *)(book->workers + workers);
    book->envs = (env_state *)(book->ready + envs);
    /* Workers that all step together are woken by one system call. */
    for (size_t worker = 0; worker < workers; worker++)
        shared->desks[worker].shares_bell = is_in_order(book);
    self->base.kept = Py_NewRef((PyObject *)shared);
    return handle_adopt(&self->base, HANDLE_ENVS, book, free, NULL);
}

int add_dispatcher(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"send", AS_METHOD(dispatcher_send), METH_VARARGS, NULL},
        {"reset", AS_METHOD(dispatcher_reset), METH_VARARGS, NULL},
        {"ask", AS_METHOD(dispatcher_ask), METH_O, NULL},
        {"await_batch", AS_METHOD(dispatcher_await_batch), METH_O, NULL},
        {"await_answers", AS_METHOD(dispatcher_await_answers), METH_O, NULL},
        {"drain", AS_METHOD(dispatcher_drain), METH_O, NULL},
        {"outcomes", AS_METHOD(dispatcher_outcomes), METH_VARARGS, NULL},
        {"copy", AS_METHOD(dispatcher_copy), METH_VARARGS, NULL},
        {"pending", AS_METHOD(dispatcher_pending), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMemberDef members[] = {
        {"delivered", T_BOOL, offsetof(dispatcher, delivered), 0, NULL},
        {"wait_ns", T_ULONGLONG, offsetof(dispatcher, wait_ns), READONLY, NULL},
        {NULL, 0, 0, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, dispatcher_init},
                                  {Py_tp_methods, methods},
                                  {Py_tp_members, members},
                                  {0, NULL}};
    PyTypeObject *type =
        add_type(module, "pixring._core.Dispatcher", sizeof(dispatcher), handle_type, slots);
    return type ? 0 : -1;
}
