/* One stream per environment. pixring.VectorWriter sorts the arguments. */
#include "values.h"

typedef struct vector_writer {
    handle base;
    double timeout;
    bool quick;
    unsigned count;
} vector_writer;

typedef struct step_call {
    pxr_vector_step step;
    void *index;
} step_call;

static int try_vector_step(void *pointer, void *context, double timeout, pxr_error *error)
{
    step_call *call = context;
    return pxr_vector_writer_step(pointer, &call->step, timeout, call->index, error);
}

static int try_vector_reset(void *pointer, void *given, double timeout, pxr_error *error)
{
    return pxr_vector_writer_reset(pointer, values_pointers(given, BANK_MAIN),
                                   values_scalar(given, SCALAR_MASK), timeout, error);
}

static int try_vector_act(void *pointer, void *given, double timeout, pxr_error *error)
{
    return pxr_vector_writer_act(pointer, (void *const *)values_pointers(given, BANK_MAIN), timeout,
                                 error);
}

static PyObject *vector_step(vector_writer *self, PyObject *arguments)
{
    PyObject *index, *actions, *obs, *rewards, *terminated, *truncated, *priority, *extras;
    PyObject *second; /* None, the observations to add from, or the final ones */
    int adding;
    step_call call = {.step = PXR_VECTOR_STEP_INIT};
    size_t index_bytes;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOO!Op", &index, &actions, &obs, &rewards, &terminated,
                          &truncated, &priority, &PyDict_Type, &extras, &second, &adding) ||
        array_memory(index, true, &call.index, &index_bytes) < 0)
        return NULL;
    if (index_bytes != self->count * sizeof(int64_t))
        return PyErr_Format(PyExc_SystemError, "the index array has the wrong size");
    if (handle_warn(&self->base, 2) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    values *given = self->base.values;
    Py_ssize_t rows = self->count;
    bool has_second = adding || second != Py_None;
    bool failed =
        values_load_action(given, actions, rows) < 0 ||
        values_load_observation(given, BANK_MAIN, obs, rows) < 0 ||
        values_load_scalar(given, SCALAR_REWARD, rewards, rows) < 0 ||
        values_load_scalar(given, SCALAR_TERMINATED, terminated, rows) < 0 ||
        values_load_scalar(given, SCALAR_TRUNCATED, truncated, rows) < 0 ||
        (priority != Py_None && values_load_scalar(given, SCALAR_PRIORITY, priority, rows) < 0) ||
        values_load_extras(given, extras, rows) < 0 ||
        (has_second && values_load_observation(given, BANK_SECOND, second, rows) < 0);
    if (!failed) {
        call.step.values = values_pointers(given, BANK_MAIN);
        call.step.rewards = values_scalar(given, SCALAR_REWARD);
        call.step.terminated = values_scalar(given, SCALAR_TERMINATED);
        call.step.truncated = values_scalar(given, SCALAR_TRUNCATED);
        call.step.priorities = values_scalar(given, SCALAR_PRIORITY);
        if (adding)
            call.step.start_values = values_pointers(given, BANK_SECOND);
        else if (has_second)
            call.step.final_values = values_pointers(given, BANK_SECOND);
        failed = wait_for(&self->base, try_vector_step, &call, self->timeout, self->quick) < 0;
    }
    self->base.completed += !failed;
    handle_leave(&self->base);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *vector_reset(vector_writer *self, PyObject *arguments)
{
    PyObject *obs, *mask;
    if (!PyArg_ParseTuple(arguments, "OO", &obs, &mask) || handle_warn(&self->base, 2) < 0 ||
        handle_enter(&self->base) < 0)
        return NULL;
    values *given = self->base.values;
    bool failed =
        values_load_observation(given, BANK_MAIN, obs, self->count) < 0 ||
        (mask != Py_None && values_load_scalar(given, SCALAR_MASK, mask, self->count) < 0) ||
        wait_for(&self->base, try_vector_reset, given, self->timeout, self->quick) < 0;
    handle_leave(&self->base);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *vector_flush(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    int code = pxr_vector_writer_flush(self->pointer, &error);
    handle_leave(self);
    return none_or_raise(code, &error);
}

static PyObject *vector_act(vector_writer *self, PyObject *arguments)
{
    PyObject *outputs;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "O!d", &PyList_Type, &outputs, &timeout) ||
        handle_enter(&self->base) < 0)
        return NULL;
    bool failed = values_load_outputs(self->base.values, outputs, self->count) < 0 ||
                  wait_for(&self->base, try_vector_act, self->base.values, timeout, false) < 0;
    handle_leave(&self->base);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *vector_streams(vector_writer *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(&self->base) < 0)
        return NULL;
    PyObject *streams = PyList_New(0);
    for (unsigned env = 0; streams && env < self->count; env++) {
        int64_t stream = pxr_vector_writer_stream(self->base.pointer, env);
        if (list_take(streams, PyLong_FromLongLong(stream)) < 0)
            Py_CLEAR(streams);
    }
    handle_leave(&self->base);
    return streams;
}

static void destroy_vector_writer(void *pointer)
{
    pxr_vector_writer_close(pointer);
}

static int open_vector_writer(vector_writer *self, handle *ring, unsigned count, unsigned autoreset)
{
    pxr_vector_writer *opened;
    pxr_error error;
    int code = pxr_vector_writer_open(ring->pointer, count, autoreset, &opened, &error);
    if (code < 0) {
        raise_error(code, &error);
        return -1;
    }
    self->count = count;
    self->quick = values_are_quick(self->base.values, ring->pointer, count);
    return handle_adopt(&self->base, HANDLE_WRITER, opened, destroy_vector_writer, ring);
}

static int vector_init(vector_writer *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter;
    unsigned count, autoreset;
    if (!PyArg_ParseTuple(arguments, "O!OdII", ring_type, &ring, &converter, &self->timeout, &count,
                          &autoreset) ||
        handle_enter(ring) < 0)
        return -1;
    int code = values_attach(&self->base, ring, converter);
    if (code == 0)
        code = open_vector_writer(self, ring, count, autoreset);
    handle_leave(ring);
    return code;
}

int add_vector_writer(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"flush", AS_METHOD(vector_flush), METH_NOARGS,
         "flush($self, /)\n--\n\nIn queue mode, make every stream's current run deliverable."},
        {"_step", AS_METHOD(vector_step), METH_VARARGS, NULL},
        {"_reset", AS_METHOD(vector_reset), METH_VARARGS, NULL},
        {"_act", AS_METHOD(vector_act), METH_VARARGS, NULL},
        {"_streams", AS_METHOD(vector_streams), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyGetSetDef properties[] = {COMPLETED_PROPERTY, {NULL, NULL, NULL, NULL, NULL}};
    static PyType_Slot slots[] = {
        {Py_tp_init, vector_init},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0, NULL},
    };
    static PyType_Spec spec = {"pixring._core.VectorWriter", sizeof(vector_writer), 0,
                               Py_TPFLAGS_BASETYPE, slots};
    return add_type(module, &spec, handle_type) ? 0 : -1;
}
