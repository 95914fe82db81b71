/* A worker's side of a vector env: the loop that steps its environments and writes to the ring. */
#include "board.h"

#include <errno.h>
#include <string.h>

#define IDLE_SECONDS 1.0 /* between runs of Python's signal handlers */

/* The handle is entered only to write, so that it can be closed while an environment hangs. */
typedef struct stepper {
    handle base;
    board shared;
    uint32_t worker;
    uint32_t first;
    uint32_t autoreset;
    uint64_t pauses_taken;
    bool quick;
} stepper;

/* What Python does for the loop. Each function takes an environment's number first. */
typedef struct helpers {
    PyObject *steps;     /* a list: each environment's step(), or None until it has been reset */
    PyObject *action_of; /* its action, as step() takes it */
    PyObject *reset;     /* (obs, info), with the user's seed and options if they asked for it */
    PyObject *pack;      /* an info, as at most INFO_BYTES */
} helpers;

typedef struct row {
    stepper *of;
    uint32_t env;
} row;

static int try_reset(void *writer, void *context, double timeout, pxr_error *error)
{
    const row *at = context;
    uint32_t lane = at->env - at->of->first;
    return pxr_vector_writer_reset_some(writer, values_fields(at->of->base.values, OBS), &lane, 1,
                                        timeout, error);
}

static int try_step(void *writer, void *context, double timeout, pxr_error *error)
{
    const row *at = context;
    const board *shared = &at->of->shared;
    const slot *own = &shared->slots[at->env];
    const void *const *observation = values_fields(at->of->base.values, OBS);
    const void *fields[PXR_MAX_FIELDS];
    for (uint32_t i = 0; i < shared->field_count; i++)
        fields[i] = shared->columns[i] ? shared->columns[i] + at->env * shared->fields[i].bytes
                                       : observation[i];
    pxr_vector_step step = {.size = sizeof step,
                            .values = fields,
                            .rewards = &(float){(float)own->reward},
                            .terminated = &(uint8_t){own->terminated},
                            .truncated = &(uint8_t){own->truncated},
                            .env_ids = &(uint32_t){at->env - at->of->first},
                            .env_count = 1};
    return pxr_vector_writer_step(writer, &step, timeout, NULL, error);
}

static int write_row(stepper *self, uint32_t env, PyObject *observation, attempt try_once)
{
    PyObject *inputs[INPUT_COUNT] = {[OBS] = observation};
    slot *own = &self->shared.slots[env];
    if (handle_warn(&self->base, 1) < 0 || handle_enter(&self->base) < 0)
        return -1;
    pxr_ring_set_version(self->base.ring->pointer, own->version);
    bool failed = values_load(self->base.values, inputs, NO_ROWS) < 0 ||
                  wait_for(&self->base, try_once, &(row){self, env}, PXR_FOREVER, self->quick) < 0;
    if (!failed)
        own->place = pxr_vector_writer_place(self->base.pointer, env - self->first);
    handle_leave(&self->base);
    return failed ? -1 : 0;
}

static int put_info(slot *own, const helpers *python, uint32_t env, enum info_kind kind,
                    PyObject *info)
{
    own->info_bytes[kind] = 0;
    if (PyDict_CheckExact(info) && PyDict_Size(info) == 0)
        return 0;
    PyObject *packed = PyObject_CallFunction(python->pack, "IiO", env, (int)kind, info);
    const char *text = packed ? PyBytes_AsString(packed) : NULL;
    if (text) {
        own->info_bytes[kind] = (uint16_t)Py_MIN(PyBytes_Size(packed), INFO_BYTES);
        memcpy(own->infos[kind], text, own->info_bytes[kind]);
    }
    Py_XDECREF(packed);
    return text ? 0 : -1;
}

/* `result` as a tuple of `count` items. It gives up the reference, which may be NULL. */
static PyObject *as_tuple(PyObject *result, Py_ssize_t count, const char *wanted)
{
    PyObject *items = NULL;
    if (result && (PyTuple_Check(result) || PyList_Check(result)) && PyObject_Size(result) == count)
        items = PySequence_Tuple(result);
    else if (result)
        PyErr_Format(PyExc_TypeError, "%s, as in Gymnasium, not %.200R.", wanted, result);
    Py_XDECREF(result);
    return items;
}

static int reset_env(stepper *self, const helpers *python, uint32_t env)
{
    slot *own = &self->shared.slots[env];
    PyObject *result =
        as_tuple(PyObject_CallFunction(python->reset, "Ii", env, own->command == COMMAND_RESET), 2,
                 "reset() must return (obs, info)");
    bool failed = !result || write_row(self, env, PyTuple_GetItem(result, 0), try_reset) ||
                  put_info(own, python, env, INFO_LATEST, PyTuple_GetItem(result, 1));
    Py_XDECREF(result);
    return failed ? -1 : 0;
}

static int read_outcome(slot *own, PyObject *result)
{
    double reward = PyFloat_AsDouble(PyTuple_GetItem(result, 1));
    if (reward == -1 && PyErr_Occurred())
        return -1;
    int terminated = PyObject_IsTrue(PyTuple_GetItem(result, 2));
    int truncated = terminated < 0 ? -1 : PyObject_IsTrue(PyTuple_GetItem(result, 3));
    if (truncated < 0)
        return -1;
    own->reward = reward;
    own->terminated = terminated;
    own->truncated = truncated;
    return 0;
}

/* Returns the info. */
static PyObject *step_env(stepper *self, const helpers *python, uint32_t env)
{
    slot *own = &self->shared.slots[env];
    PyObject *step = PyList_GetItem(python->steps, env - self->first);
    if (step == Py_None) { /* its episode died with the worker before this one */
        own->reward = own->is_stored ? own->reward : 0;
        own->terminated &= own->is_stored;
        own->truncated |= !own->terminated;
        return Py_BuildValue("{sO}", "restarted", Py_True);
    }
    PyObject *number = step ? PyLong_FromUnsignedLong(env) : NULL;
    PyObject *action =
        number ? PyObject_CallFunctionObjArgs(python->action_of, number, NULL) : NULL;
    PyObject *result = as_tuple(action ? PyObject_CallFunctionObjArgs(step, action, NULL) : NULL, 5,
                                "step() must return (obs, reward, terminated, truncated, info)");
    bool failed = !result || read_outcome(own, result) ||
                  write_row(self, env, PyTuple_GetItem(result, 0), try_step);
    own->is_stored = !failed;
    PyObject *info = failed ? NULL : Py_NewRef(PyTuple_GetItem(result, 4));
    Py_XDECREF(number);
    Py_XDECREF(action);
    Py_XDECREF(result);
    return info;
}

static int advance(stepper *self, const helpers *python, uint32_t env)
{
    slot *own = &self->shared.slots[env];
    bool ended = !own->is_stored && (own->terminated || own->truncated);
    own->has_final = false;
    if (own->command == COMMAND_RESET || (ended && self->autoreset == PXR_AUTORESET_NEXT_STEP)) {
        if (reset_env(self, python, env) < 0)
            return -1;
        own->reward = 0;
        own->terminated = own->truncated = false;
        return 0;
    }
    PyObject *info = step_env(self, python, env);
    if (!info)
        return -1;
    bool resets = (own->terminated || own->truncated) && self->autoreset == PXR_AUTORESET_SAME_STEP;
    bool failed = put_info(own, python, env, resets ? INFO_FINAL : INFO_LATEST, info) ||
                  (resets && reset_env(self, python, env));
    own->has_final = resets && !failed;
    Py_DECREF(info);
    return failed ? -1 : 0;
}

/* 1 once entry `number` is queued, 0 for a pause, and -1 after an exception. */
static int await_work(stepper *self, uint64_t number)
{
    desk *own = &self->shared.desks[self->worker];
    pxr_counter *bell = bell_of(&self->shared, self->worker);
    for (;;) {
        uint64_t rings = pxr_counter_read(bell);
        /* Pairs with board_pause(). Read before `queued`, so that a pause overtakes no work. */
        uint64_t pauses = atomic_load(&own->pauses);
        /* Pairs with the store in ring_bells(): the entry, its slot and its columns are written. */
        if (atomic_load_explicit(&own->queued, memory_order_acquire) > number)
            return 1;
        if (pauses > self->pauses_taken) {
            self->pauses_taken++;
            return 0;
        }
        PyThreadState *state = PyEval_SaveThread();
        int code = pxr_counter_await(bell, rings + 1, IDLE_SECONDS, NULL);
        PyEval_RestoreThread(state);
        if (code == -ETIMEDOUT && PyErr_CheckSignals() < 0)
            return -1;
    }
}

static PyObject *stepper_serve(stepper *self, PyObject *arguments)
{
    helpers python;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &PyList_Type, &python.steps, &python.action_of,
                          &python.reset, &python.pack))
        return NULL;
    if (!self->base.open)
        return none_unless(handle_raise_closed(&self->base));
    desk *own = &self->shared.desks[self->worker];
    uint64_t number = atomic_load(&own->finished);
    int found;
    while ((found = await_work(self, number)) > 0) {
        if (advance(self, &python, *queue_entry(&self->shared, self->worker, number)) < 0)
            return NULL;
        /* Pairs with the load in take_finished(): the slot and the ring's row are written. */
        atomic_store_explicit(&own->finished, ++number, memory_order_release);
        pxr_counter_add(self->shared.results, 1);
    }
    return none_unless(found);
}

static PyObject *stepper_stand_at(stepper *self, PyObject *arguments)
{
    uint32_t env;
    PyObject *observation;
    if (!PyArg_ParseTuple(arguments, "IO", &env, &observation))
        return NULL;
    return none_unless(write_row(self, env, observation, try_reset));
}

static PyObject *stepper_pause(stepper *self, PyObject *Py_UNUSED(ignored))
{
    board_pause(&self->shared, self->worker);
    return Py_NewRef(Py_None);
}

static void destroy_writer(void *writer)
{
    pxr_vector_writer_close(writer);
}

static int open_writer(stepper *self, handle *ring)
{
    pxr_vector_writer *writer;
    pxr_error error;
    self->first = first_env(&self->shared, self->worker);
    self->quick = values_are_quick(self->base.values, ring->pointer, 1);
    uint32_t count = first_env(&self->shared, self->worker + 1) - self->first;
    int code =
        pxr_vector_writer_open(ring->pointer, count, PXR_AUTORESET_DISABLED, &writer, &error);
    return check(code, &error) ||
           handle_adopt(&self->base, HANDLE_WRITER, writer, destroy_writer, ring);
}

static int stepper_init(stepper *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter, *memory, *columns;
    if (!PyArg_ParseTuple(arguments, "O!OOOIIII", ring_type, &ring, &converter, &memory, &columns,
                          &self->shared.envs, &self->shared.workers, &self->autoreset,
                          &self->worker) ||
        handle_enter(ring) < 0)
        return -1;
    bool failed = values_attach(&self->base, ring, converter) ||
                  board_attach(&self->shared, ring, memory, columns) || open_writer(self, ring);
    handle_leave(ring);
    return failed ? -1 : 0;
}

int add_stepper(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"serve", AS_METHOD(stepper_serve), METH_VARARGS, NULL},
        {"stand_at", AS_METHOD(stepper_stand_at), METH_VARARGS, NULL},
        {"pause", AS_METHOD(stepper_pause), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, stepper_init}, {Py_tp_methods, methods}, {0, NULL}};
    return add_type(module, "pixring._core.Stepper", sizeof(stepper), handle_type, slots) ? 0 : -1;
}
