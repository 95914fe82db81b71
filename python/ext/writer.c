/* One stream. reset, step and add are the public methods themselves, with no Python above them. */
#include "values.h"

typedef struct writer {
    handle base;
    double timeout;
    bool quick;
    long long stream;
} writer;

enum argument { START, ACTION, OBS, REWARD, TERMINATED, TRUNCATED, INFO, PRIORITY, ARGUMENT_COUNT };

typedef struct signature {
    const char *method;
    int required, positional, count;
    struct {
        const char *name;
        enum argument argument;
    } parameters[ARGUMENT_COUNT];
} signature;

static const signature step_signature = {
    .method = "step",
    .required = 3,
    .positional = 6,
    .count = 7,
    .parameters = {{"action", ACTION},
                   {"obs", OBS},
                   {"reward", REWARD},
                   {"terminated", TERMINATED},
                   {"truncated", TRUNCATED},
                   {"info", INFO},
                   {"priority", PRIORITY}},
};

static const signature add_signature = {
    .method = "add",
    .required = 4,
    .positional = 6,
    .count = 7,
    .parameters = {{"obs", START},
                   {"action", ACTION},
                   {"reward", REWARD},
                   {"next_obs", OBS},
                   {"terminated", TERMINATED},
                   {"truncated", TRUNCATED},
                   {"priority", PRIORITY}},
};

typedef struct step_call {
    pxr_step step;
    const void *const *start; /* or NULL */
    int64_t index;
} step_call;

static int try_step(void *pointer, void *context, double timeout, pxr_error *error)
{
    step_call *call = context;
    if (call->start)
        return pxr_writer_add(pointer, call->start, &call->step, timeout, &call->index, error);
    return pxr_writer_step(pointer, &call->step, timeout, &call->index, error);
}

static int try_reset(void *pointer, void *given, double timeout, pxr_error *error)
{
    return pxr_writer_reset(pointer, values_pointers(given, BANK_MAIN), timeout, error);
}

static int try_act(void *pointer, void *given, double timeout, pxr_error *error)
{
    return pxr_writer_act(pointer, (void *const *)values_pointers(given, BANK_MAIN), timeout,
                          error);
}

static int bind_keyword(values *given, const signature *form, PyObject *name, PyObject *value,
                        PyObject **bound)
{
    for (int i = 0; i < form->count; i++) {
        if (PyUnicode_CompareWithASCIIString(name, form->parameters[i].name) != 0)
            continue;
        PyObject **slot = &bound[form->parameters[i].argument];
        if (*slot) {
            PyErr_Format(PyExc_TypeError, "%s() got two values for %R", form->method, name);
            return -1;
        }
        *slot = value;
        return 0;
    }
    return values_load_extra(given, name, value, NO_ROWS);
}

/* Sort a call's arguments into `bound`, loading the extras on the way. */
static int bind_arguments(values *given, const signature *form, PyObject *const *arguments,
                          Py_ssize_t count, PyObject *names, PyObject **bound)
{
    if (count > form->positional) {
        PyErr_Format(PyExc_TypeError,
                     "%s() takes at most %d positional arguments, not %zd. Pass priority and "
                     "extras by name.",
                     form->method, form->positional, count);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        bound[form->parameters[i].argument] = arguments[i];
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        if (bind_keyword(given, form, PyTuple_GetItem(names, i), arguments[count + i], bound) < 0)
            return -1;
    }
    for (int i = 0; i < form->required; i++) {
        if (!bound[form->parameters[i].argument]) {
            PyErr_Format(PyExc_TypeError, "%s() needs the argument '%s'", form->method,
                         form->parameters[i].name);
            return -1;
        }
    }
    return 0;
}

static int load_flag(values *given, enum scalar which, PyObject *value, uint8_t *flag)
{
    if (!value || value == Py_False)
        return 0;
    if (values_load_scalar(given, which, value, NO_ROWS) < 0)
        return -1;
    *flag = *(const uint8_t *)values_scalar(given, which);
    return 0;
}

static int load_float(values *given, enum scalar which, PyObject *value, float *number)
{
    if (values_load_scalar(given, which, value, NO_ROWS) < 0)
        return -1;
    *number = *(const float *)values_scalar(given, which);
    return 0;
}

static int load_step(values *given, PyObject *const *bound, step_call *call)
{
    pxr_step *step = &call->step;
    step->values = values_pointers(given, BANK_MAIN);
    step->has_priority = bound[PRIORITY] && bound[PRIORITY] != Py_None;
    call->start = bound[START] ? values_pointers(given, BANK_SECOND) : NULL;
    bool failed =
        (call->start && values_load_observation(given, BANK_SECOND, bound[START], NO_ROWS) < 0) ||
        values_load_action(given, bound[ACTION], NO_ROWS) < 0 ||
        values_load_observation(given, BANK_MAIN, bound[OBS], NO_ROWS) < 0 ||
        load_float(given, SCALAR_REWARD, bound[REWARD], &step->reward) < 0 ||
        load_flag(given, SCALAR_TERMINATED, bound[TERMINATED], &step->terminated) < 0 ||
        load_flag(given, SCALAR_TRUNCATED, bound[TRUNCATED], &step->truncated) < 0 ||
        (step->has_priority &&
         load_float(given, SCALAR_PRIORITY, bound[PRIORITY], &step->priority) < 0);
    return failed ? -1 : 0;
}

static PyObject *write_step(writer *self, const signature *form, PyObject *const *arguments,
                            Py_ssize_t count, PyObject *names)
{
    if (handle_warn(&self->base, 1) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    values *given = self->base.values;
    PyObject *bound[ARGUMENT_COUNT] = {NULL};
    step_call call = {.step = PXR_STEP_INIT};
    bool failed = bind_arguments(given, form, arguments, count, names, bound) < 0 ||
                  load_step(given, bound, &call) < 0 ||
                  wait_for(&self->base, try_step, &call, self->timeout, self->quick) < 0;
    self->base.completed += !failed;
    handle_leave(&self->base);
    return failed ? NULL : PyLong_FromLongLong(call.index);
}

static PyObject *writer_step(writer *self, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *names)
{
    return write_step(self, &step_signature, arguments, count, names);
}

static PyObject *writer_add(writer *self, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *names)
{
    return write_step(self, &add_signature, arguments, count, names);
}

static PyObject *writer_reset(writer *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"obs", NULL};
    PyObject *obs;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:reset", names, &obs) ||
        handle_warn(&self->base, 1) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    values *given = self->base.values;
    bool failed = values_load_observation(given, BANK_MAIN, obs, NO_ROWS) < 0 ||
                  wait_for(&self->base, try_reset, given, self->timeout, self->quick) < 0;
    handle_leave(&self->base);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *writer_flush(writer *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(&self->base) < 0)
        return NULL;
    pxr_error error;
    int code = pxr_writer_flush(self->base.pointer, &error);
    handle_leave(&self->base);
    return none_or_raise(code, &error);
}

static PyObject *writer_act(writer *self, PyObject *arguments)
{
    PyObject *outputs;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "O!d", &PyList_Type, &outputs, &timeout) ||
        handle_enter(&self->base) < 0)
        return NULL;
    bool failed = values_load_outputs(self->base.values, outputs, NO_ROWS) < 0 ||
                  wait_for(&self->base, try_act, self->base.values, timeout, false) < 0;
    handle_leave(&self->base);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *writer_stream(writer *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLongLong(self->stream);
}

static void destroy_writer(void *pointer)
{
    pxr_writer_close(pointer);
}

static int open_writer(writer *self, handle *ring)
{
    pxr_writer *opened;
    pxr_error error;
    int code = pxr_writer_open(ring->pointer, &opened, &error);
    if (code < 0) {
        raise_error(code, &error);
        return -1;
    }
    self->stream = pxr_writer_stream(opened);
    self->quick = values_are_quick(self->base.values, ring->pointer, 1);
    return handle_adopt(&self->base, HANDLE_WRITER, opened, destroy_writer, ring);
}

static int writer_init(writer *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter;
    if (!PyArg_ParseTuple(arguments, "O!Od", ring_type, &ring, &converter, &self->timeout) ||
        handle_enter(ring) < 0)
        return -1;
    int code = values_attach(&self->base, ring, converter) < 0 ? -1 : open_writer(self, ring);
    handle_leave(ring);
    return code;
}

int add_writer(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"step", AS_METHOD(writer_step), METH_FASTCALL | METH_KEYWORDS,
         "step($self, /, action, obs, reward, terminated=False, truncated=False, info=None, *, "
         "priority=None, **extras)\n--\n\n"
         "Store one step and return its index. `obs` is the observation that `action` led to."},
        {"add", AS_METHOD(writer_add), METH_FASTCALL | METH_KEYWORDS,
         "add($self, /, obs, action, reward, next_obs, terminated=False, truncated=False, *, "
         "priority=None, **extras)\n--\n\n"
         "Store one transition and return its index. A new episode starts if the last one\n"
         "ended, or if `obs` differs from the last `next_obs`."},
        {"reset", AS_METHOD(writer_reset), METH_VARARGS | METH_KEYWORDS,
         "reset($self, /, obs)\n--\n\nStart an episode at `obs`. An open one ends as it stands."},
        {"flush", AS_METHOD(writer_flush), METH_NOARGS,
         "flush($self, /)\n--\n\nIn queue mode, make the current run deliverable although it is "
         "short."},
        {"_act", AS_METHOD(writer_act), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyGetSetDef properties[] = {
        {"stream", (getter)writer_stream, NULL, "The stream's id, which is never reused.", NULL},
        COMPLETED_PROPERTY,
        {NULL, NULL, NULL, NULL, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_init, writer_init},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0, NULL},
    };
    static PyType_Spec spec = {"pixring._core.Writer", sizeof(writer), 0, Py_TPFLAGS_BASETYPE,
                               slots};
    return add_type(module, &spec, handle_type) ? 0 : -1;
}
