/* The one loop that steps environments. It writes to the board, and to a ring if it has one. */
#include "board.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#define IDLE_SECONDS 1.0  /* between runs of Python's signal handlers */
#define BEAT_SECONDS 0.01 /* between signs of life, while it waits for the ring */

/* What Python does for the loop. Each function takes an environment's number first. */
typedef struct helpers {
    PyObject *steps;     /* a list: each environment's step(), or None until it has been reset */
    PyObject *latest;    /* a list: the observation that each gave last, or None */
    PyObject *action_of; /* its action, as step() takes it */
    PyObject *reset;     /* (obs, info), with the user's seed and options if it was told some */
    PyObject *pack;      /* an info, as at most INFO_BYTES. None if nobody reads infos */
    PyObject *recast;    /* (obs, action, extras) for a ring with other fields than the board's */
} helpers;

/* The writer is entered only to write, so that it can be closed while an environment hangs. */
typedef struct stepper {
    PyObject ob_base;
    board *shared;
    values *given;  /* what an environment returned, in the dtypes of its own spaces */
    handle *writer; /* a vector writer with a lane for each environment, or NULL */
    PyObject *page;
    volatile int64_t *doing; /* in `page`: the environment that a crash is blamed on, or -1 */
    helpers python;          /* borrowed, during serve() */
    int64_t first_number;    /* of the board's first environment, among those of all workers */
    uint32_t worker;
    uint32_t first;
    uint32_t env;
    uint64_t marked_ns;
    bool quick;
    bool stopping;
} stepper;

static desk *own_desk(const stepper *self)
{
    return &self->shared->desks[self->worker];
}

static slot *own_slot(const stepper *self)
{
    return &self->shared->slots[self->env];
}

/* Add the time since the last call to a count. */
static void spend(stepper *self, _Atomic uint64_t *count)
{
    uint64_t before = self->marked_ns;
    self->marked_ns = now_ns();
    tally(count, self->marked_ns - before);
}

/* ---- Into the ring ---- */

static int try_reset(void *writer, void *context, double timeout, pxr_error *error)
{
    const stepper *self = context;
    tally(&own_desk(self)->beats, 1);
    return pxr_vector_writer_reset_some(writer, values_fields(self->writer->values, OBS),
                                        &(uint32_t){self->env - self->first}, 1,
                                        fmin(timeout, BEAT_SECONDS), error);
}

static int try_step(void *writer, void *context, double timeout, pxr_error *error)
{
    const stepper *self = context;
    const slot *own = own_slot(self);
    pxr_vector_step step = {.size = sizeof step,
                            .values = values_fields(self->writer->values, OBS),
                            .rewards = values_scalar(self->writer->values, REWARD),
                            .terminated = values_scalar(self->given, TERMINATED),
                            .truncated = values_scalar(self->given, TRUNCATED),
                            .priorities = own->has_priority ? &own->priority : NULL,
                            .env_ids = &(uint32_t){self->env - self->first},
                            .env_count = 1};
    tally(&own_desk(self)->beats, 1);
    return pxr_vector_writer_step(writer, &step, fmin(timeout, BEAT_SECONDS), NULL, error);
}

/* The ring's values are the board's, unless they need another cast. `reward` is NULL in a reset. */
static int load_for_ring(stepper *self, PyObject *observation, PyObject *reward)
{
    PyObject *inputs[INPUT_COUNT] = {[REWARD] = reward}, *recast = NULL;
    const board *shared = self->shared;
    if (self->python.recast != Py_None) {
        if (!(recast = PyObject_CallFunction(self->python.recast, "IO", self->env, observation)))
            return -1;
        inputs[OBS] = PyTuple_GetItem(recast, 0);
        inputs[ACTION] = reward ? PyTuple_GetItem(recast, 1) : NULL;
        inputs[EXTRAS] = reward ? PyTuple_GetItem(recast, 2) : NULL;
    }
    for (uint32_t i = 0; !recast && i < shared->field_count; i++) {
        if (shared->columns[i].is_observation)
            values_point(self->writer->values, i, values_fields(self->given, OBS)[i]);
        else if (given_for(shared, self->env)[i])
            values_point(self->writer->values, i, cell_of(shared, i, 0, self->env));
    }
    int code = values_load(self->writer->values, inputs, NO_ROWS);
    Py_XDECREF(recast);
    return code;
}

static int record(stepper *self, PyObject *observation, PyObject *reward, PyObject *info)
{
    handle *writer = self->writer;
    if (handle_warn(writer, 1) < 0 || handle_enter(writer) < 0)
        return -1;
    pxr_ring_set_version(writer->ring->pointer, own_slot(self)->version);
    bool failed = load_for_ring(self, observation, reward) ||
                  (reward && values_load_info(writer->values, info)) ||
                  wait_for(writer, reward ? try_step : try_reset, self, PXR_FOREVER, self->quick);
    handle_leave(writer);
    return failed ? -1 : 0;
}

/* ---- Onto the board ---- */

/* From the observation that is loaded, or else from another buffer. */
static void put_observation(const stepper *self, uint32_t to, uint32_t from)
{
    const board *shared = self->shared;
    const void *const *loaded = values_fields(self->given, OBS);
    for (uint32_t i = 0; to != NO_BUFFER && i < shared->field_count; i++) {
        if (shared->columns[i].is_observation)
            memcpy(cell_of(shared, i, to, self->env),
                   from == NO_BUFFER ? loaded[i] : cell_of(shared, i, from, self->env),
                   shared->columns[i].bytes);
    }
}

static int put_info(const stepper *self, enum info_kind kind, PyObject *info)
{
    slot *own = own_slot(self);
    own->info_bytes[kind] = 0;
    if (self->python.pack == Py_None || (PyDict_CheckExact(info) && PyDict_Size(info) == 0))
        return 0;
    PyObject *packed = PyObject_CallFunction(self->python.pack, "IiO", self->env, (int)kind, info);
    const char *text = packed ? PyBytes_AsString(packed) : NULL;
    if (text) {
        own->info_bytes[kind] = (uint16_t)Py_MIN(PyBytes_Size(packed), INFO_BYTES);
        memcpy(own->infos[kind], text, own->info_bytes[kind]);
    }
    Py_XDECREF(packed);
    return text ? 0 : -1;
}

static void put_outcome(slot *own, double reward, bool terminated, bool truncated)
{
    own->reward = reward;
    own->terminated = terminated;
    /* Pairs with the load in has_ended(), by the next worker: a final observation is in place. */
    atomic_store_explicit(&own->truncated, truncated, memory_order_release);
}

static bool has_ended(const slot *own)
{
    /* Pairs with the store in put_outcome(). */
    return atomic_load_explicit(&own->truncated, memory_order_acquire) || own->terminated;
}

static bool resets_at_once(const stepper *self)
{
    return self->shared->autoreset == PXR_AUTORESET_SAME_STEP && has_ended(own_slot(self));
}

static int keep_latest(const stepper *self, PyObject *observation)
{
    return PyList_SetItem(self->python.latest, self->env - self->first, Py_NewRef(observation));
}

/* ---- Commands ---- */

/* `result` as a tuple of `count` items. It gives up the reference, which may be NULL. */
static PyObject *as_tuple(stepper *self, PyObject *result, Py_ssize_t count, const char *wanted)
{
    spend(self, &own_slot(self)->env_ns);
    PyObject *items = NULL;
    if (result && (PyTuple_Check(result) || PyList_Check(result)) && PyObject_Size(result) == count)
        items = PySequence_Tuple(result);
    else if (result)
        PyErr_Format(PyExc_TypeError, "%s, as in Gymnasium, not %.200R.", wanted, result);
    Py_XDECREF(result);
    return items;
}

static int reset_env(stepper *self)
{
    bool as_told = own_slot(self)->command == COMMAND_RESET_AS_TOLD;
    PyObject *result =
        as_tuple(self, PyObject_CallFunction(self->python.reset, "Ii", self->env, as_told), 2,
                 "reset() must return (obs, info)");
    if (!result)
        return -1;
    PyObject *inputs[INPUT_COUNT] = {[OBS] = PyTuple_GetItem(result, 0)};
    bool failed = values_load(self->given, inputs, NO_ROWS) ||
                  (self->writer && record(self, inputs[OBS], NULL, NULL));
    if (!failed)
        put_observation(self, own_slot(self)->to, NO_BUFFER);
    values_release(self->given);
    failed = failed || keep_latest(self, inputs[OBS]) ||
             put_info(self, INFO_LATEST, PyTuple_GetItem(result, 1));
    Py_DECREF(result);
    return failed ? -1 : 0;
}

/* For an environment that a reset leaves out. */
static int repeat_observation(stepper *self)
{
    slot *own = own_slot(self);
    PyObject *inputs[INPUT_COUNT] = {
        [OBS] = PyList_GetItem(self->python.latest, self->env - self->first)};
    bool is_lost = inputs[OBS] == Py_None; /* with the worker before this one */
    int code = is_lost ? 0 : values_load(self->given, inputs, NO_ROWS);
    if (code == 0)
        put_observation(self, own->to, is_lost ? own->from : NO_BUFFER);
    values_release(self->given);
    own->info_bytes[INFO_LATEST] = 0;
    return code;
}

/* Truncate an episode that died with the worker before this one. This one may die here too. */
static PyObject *cut_short(const stepper *self)
{
    slot *own = own_slot(self);
    bool in_same_step = self->shared->autoreset == PXR_AUTORESET_SAME_STEP;
    /* Pairs with the store in take_step(). */
    if (!atomic_load_explicit(&own->has_stepped, memory_order_acquire)) {
        put_observation(self, in_same_step ? FINAL_BUFFER : own->to, own->from);
        put_outcome(own, 0, false, true);
    } else if (!has_ended(own)) {
        if (in_same_step)
            put_observation(self, FINAL_BUFFER, own->to);
        put_outcome(own, own->reward, false, true);
    }
    return Py_BuildValue("{sO}", "restarted", Py_True);
}

static int take_step(stepper *self, PyObject *result)
{
    slot *own = own_slot(self);
    PyObject *inputs[INPUT_COUNT] = {[OBS] = PyTuple_GetItem(result, 0),
                                     [REWARD] = PyTuple_GetItem(result, 1),
                                     [TERMINATED] = PyTuple_GetItem(result, 2),
                                     [TRUNCATED] = PyTuple_GetItem(result, 3)};
    bool failed =
        values_load(self->given, inputs, NO_ROWS) ||
        (self->writer && record(self, inputs[OBS], inputs[REWARD], PyTuple_GetItem(result, 4)));
    if (!failed) {
        put_outcome(own, *(const double *)values_scalar(self->given, REWARD),
                    *(const bool *)values_scalar(self->given, TERMINATED),
                    *(const bool *)values_scalar(self->given, TRUNCATED));
        bool is_final = resets_at_once(self) && own->to != NO_BUFFER;
        put_observation(self, is_final ? FINAL_BUFFER : own->to, NO_BUFFER);
        /* Pairs with the load in cut_short(), by the next worker. */
        atomic_store_explicit(&own->has_stepped, true, memory_order_release);
        tally(&own->steps, 1);
    }
    values_release(self->given);
    return failed ? -1 : keep_latest(self, inputs[OBS]);
}

/* Returns the info. */
static PyObject *step_env(stepper *self)
{
    PyObject *step = PyList_GetItem(self->python.steps, self->env - self->first);
    if (step == Py_None)
        return cut_short(self);
    PyObject *number = step ? PyLong_FromUnsignedLong(self->env) : NULL;
    PyObject *action =
        number ? PyObject_CallFunctionObjArgs(self->python.action_of, number, NULL) : NULL;
    PyObject *result =
        as_tuple(self, action ? PyObject_CallFunctionObjArgs(step, action, NULL) : NULL, 5,
                 "step() must return (obs, reward, terminated, truncated, info)");
    PyObject *info =
        result && take_step(self, result) == 0 ? Py_NewRef(PyTuple_GetItem(result, 4)) : NULL;
    Py_XDECREF(number);
    Py_XDECREF(action);
    Py_XDECREF(result);
    return info;
}

static int advance(stepper *self)
{
    slot *own = own_slot(self);
    /* Pairs with the store below, by the worker before this one: the ended step's info is whole. */
    if (atomic_load_explicit(&own->has_final, memory_order_acquire))
        return reset_env(self);
    if (own->command != COMMAND_STEP ||
        (own->had_ended && self->shared->autoreset == PXR_AUTORESET_NEXT_STEP)) {
        put_outcome(own, 0, false, false);
        return own->command == COMMAND_REPEAT ? repeat_observation(self) : reset_env(self);
    }
    PyObject *info = step_env(self);
    if (!info)
        return -1;
    bool resets = resets_at_once(self);
    int code = put_info(self, resets ? INFO_FINAL : INFO_LATEST, info);
    Py_DECREF(info);
    if (code < 0 || !resets)
        return code;
    atomic_store_explicit(&own->has_final, true, memory_order_release);
    spend(self, &own_desk(self)->write_ns);
    return reset_env(self);
}

/* ---- The loop ---- */

enum work { WORK_FAILED = -1, WORK_NONE, WORK_CALL, WORK_CALL_AGAIN, WORK_QUEUED };

static enum work await_work(stepper *self, uint64_t number, bool waits)
{
    desk *own = own_desk(self);
    pxr_counter *bell = bell_of(self->shared, self->worker);
    for (;;) {
        uint64_t rings = pxr_counter_read(bell);
        /* Pairs with the addition in dispatcher_ask(). Read first, so that it overtakes no step. */
        uint64_t asked = atomic_load(&own->calls_asked);
        if (self->stopping)
            return WORK_NONE;
        /* Pairs with the store in ring_bells(): the entry, its slot and its cells are written. */
        if (atomic_load_explicit(&own->queued, memory_order_acquire) > number)
            return WORK_QUEUED;
        /* Only this desk's workers, one after the other, touch these two. */
        if (asked > atomic_load_explicit(&own->calls_answered, memory_order_relaxed))
            return atomic_exchange_explicit(&own->calls_begun, asked, memory_order_relaxed) == asked
                       ? WORK_CALL_AGAIN
                       : WORK_CALL;
        if (!waits)
            return WORK_NONE;
        PyThreadState *state = PyEval_SaveThread();
        int code = pxr_counter_await(bell, rings + 1, IDLE_SECONDS, NULL);
        PyEval_RestoreThread(state);
        spend(self, &own->wait_ns);
        if (code == -ETIMEDOUT && PyErr_CheckSignals() < 0)
            return WORK_FAILED;
    }
}

/*
 * Step what is queued. Returns 1 for a call to answer, 2 for one in which the last worker died, and
 * 0 after stop() or, unless it `waits`, once the queue is empty.
 */
static PyObject *stepper_serve(stepper *self, PyObject *arguments)
{
    helpers *python = &self->python;
    int waits;
    if (!PyArg_ParseTuple(arguments, "(O!O!OOOO)p", &PyList_Type, &python->steps, &PyList_Type,
                          &python->latest, &python->action_of, &python->reset, &python->pack,
                          &python->recast, &waits))
        return NULL;
    desk *own = own_desk(self);
    uint64_t number = atomic_load_explicit(&own->finished, memory_order_relaxed);
    enum work found;
    self->marked_ns = now_ns();
    while ((found = await_work(self, number, waits)) == WORK_QUEUED) {
        self->env = *queue_entry(self->shared, self->worker, number);
        *self->doing = self->first_number + self->env;
        if (advance(self) < 0)
            return NULL;
        *self->doing = -1;
        spend(self, &own->write_ns);
        /* Pairs with the load in take_finished(): the slot, its cells and the ring are written. */
        atomic_store_explicit(&own->finished, ++number, memory_order_release);
        pxr_counter_add(self->shared->results, 1);
    }
    return found == WORK_FAILED ? NULL : PyLong_FromLong(found);
}

static PyObject *stepper_answer(stepper *self, PyObject *Py_UNUSED(ignored))
{
    /* Pairs with the load in is_answered(): the answer is written. */
    atomic_fetch_add(&own_desk(self)->calls_answered, 1);
    pxr_counter_add(self->shared->results, 1);
    return Py_NewRef(Py_None);
}

/* From another thread. */
static PyObject *stepper_stop(stepper *self, PyObject *Py_UNUSED(ignored))
{
    self->stopping = true;
    pxr_counter_add(bell_of(self->shared, self->worker), 1);
    return Py_NewRef(Py_None);
}

static int stepper_init(stepper *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *shared, *writer, *page;
    long long first_number;
    size_t bytes;
    if (!PyArg_ParseTuple(arguments, "O!IOOL", board_type, &shared, &self->worker, &writer, &page,
                          &first_number) ||
        board_check_worker((board *)shared, self->worker) < 0 ||
        array_memory(page, true, (void **)&self->doing, &bytes) < 0)
        return -1;
    self->shared = (board *)Py_NewRef(shared);
    self->page = Py_NewRef(page);
    self->first_number = first_number;
    self->first = first_env(self->shared, self->worker);
    if (writer != Py_None) {
        self->writer = (handle *)Py_NewRef(writer);
        if (handle_enter(self->writer) < 0)
            return -1;
        self->quick = values_are_quick(self->writer->values, self->writer->ring->pointer, 1);
        handle_leave(self->writer);
    }
    return (self->given = values_new(self->shared->converter)) ? 0 : -1;
}

static void stepper_dealloc(stepper *self)
{
    values_free(self->given);
    Py_XDECREF((PyObject *)self->writer);
    Py_XDECREF((PyObject *)self->shared);
    Py_XDECREF(self->page);
    free_instance((PyObject *)self);
}

int add_stepper(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"serve", AS_METHOD(stepper_serve), METH_VARARGS, NULL},
        {"answer", AS_METHOD(stepper_answer), METH_NOARGS, NULL},
        {"stop", AS_METHOD(stepper_stop), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, stepper_init},
                                  {Py_tp_dealloc, stepper_dealloc},
                                  {Py_tp_methods, methods},
                                  {0, NULL}};
    return add_type(module, "pixring._core.Stepper", sizeof(stepper), NULL, slots) ? 0 : -1;
}
