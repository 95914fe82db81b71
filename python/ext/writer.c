/*
 * Writers. A vector writer has a row for each environment, and pixring.VectorWriter sorts the
 * arguments of its steps. A single writer's methods are the public ones, with no Python above them.
 */
#include "values.h"

#include <structmember.h>

typedef struct writer {
    handle base;
    Py_ssize_t rows; /* NO_ROWS in a single writer */
    double timeout;
    bool quick;
    int repeats_final;
    unsigned threads;
    unsigned long long completed;
} writer;

typedef struct call {
    writer *of;
    PyObject *inputs[INPUT_COUNT + 1]; /* the last is a single step's info */
    void *index;                       /* where the steps' indices go */
    const uint32_t *env_ids;           /* of the rows, or NULL for every environment */
    Py_ssize_t env_count;
    Py_ssize_t run_begin, run_next, run_end; /* the rows that a single writer takes from a batch */
} call;

/* ---- The library's calls ---- */

static int try_step(void *pointer, void *context, double timeout, pxr_error *error)
{
    const call *made = context;
    const values *given = made->of->base.values;
    pxr_step step = PXR_STEP_INIT;
    step.values = values_fields(given, OBS);
    step.reward = *(const float *)values_scalar(given, REWARD);
    step.terminated =
        made->inputs[TERMINATED] && *(const uint8_t *)values_scalar(given, TERMINATED);
    step.truncated = made->inputs[TRUNCATED] && *(const uint8_t *)values_scalar(given, TRUNCATED);
    step.has_priority = made->inputs[PRIORITY] && made->inputs[PRIORITY] != Py_None;
    if (step.has_priority)
        step.priority = *(const float *)values_scalar(given, PRIORITY);
    if (made->inputs[START])
        return pxr_writer_add(pointer, values_fields(given, START), &step, timeout, made->index,
                              error);
    return pxr_writer_step(pointer, &step, timeout, made->index, error);
}

static const uint8_t *flags_of(const call *made, enum input which)
{
    static uint8_t none_set[PXR_MAX_STREAMS]; /* not const, or it would lie in the file */
    return made->inputs[which] ? values_scalar(made->of->base.values, which) : none_set;
}

static int try_vector_step(void *pointer, void *context, double timeout, pxr_error *error)
{
    const call *made = context;
    const values *given = made->of->base.values;
    pxr_vector_step step = {
        .size = sizeof step,
        .values = values_fields(given, OBS),
        .rewards = values_scalar(given, REWARD),
        .terminated = flags_of(made, TERMINATED),
        .truncated = flags_of(made, TRUNCATED),
        .priorities = values_scalar(given, PRIORITY),
        .final_values = made->inputs[FINAL] ? values_fields(given, FINAL) : NULL,
        .start_values = made->inputs[START] ? values_fields(given, START) : NULL,
        .env_ids = made->env_ids,
        .env_count = (uint32_t)made->env_count,
        .repeat_final = (uint32_t)made->of->repeats_final,
    };
    return pxr_vector_writer_step(pointer, &step, timeout, made->index, error);
}

/* A repeated attempt goes on where the last one stopped. */
static int try_run(void *pointer, void *context, double timeout, pxr_error *error)
{
    call *made = context;
    const values *given = made->of->base.values;
    const void *starts[PXR_MAX_FIELDS], *fields[PXR_MAX_FIELDS];
    for (bool ended = false; !ended && made->run_next < made->run_end; made->run_next++) {
        size_t row = (size_t)made->run_next;
        bool is_first = made->run_next == made->run_begin;
        if (!is_first && !values_row_follows(given, row))
            break;
        pxr_step step = {.size = sizeof step,
                         .values = values_row(given, OBS, row, fields),
                         .reward = ((const float *)values_scalar(given, REWARD))[row],
                         .terminated = ((const uint8_t *)values_scalar(given, TERMINATED))[row],
                         .truncated = ((const uint8_t *)values_scalar(given, TRUNCATED))[row]};
        int code = is_first ? pxr_writer_add(pointer, values_row(given, START, row, starts), &step,
                                             timeout, NULL, error)
                            : pxr_writer_step(pointer, &step, timeout, NULL, error);
        if (code)
            return code;
        ended = step.terminated || step.truncated;
    }
    return 0;
}

static int try_reset(void *pointer, void *context, double timeout, pxr_error *error)
{
    const call *made = context;
    const writer *self = made->of;
    const void *const *obs = values_fields(self->base.values, OBS);
    if (self->rows == NO_ROWS)
        return pxr_writer_reset(pointer, obs, timeout, error);
    if (made->env_ids)
        return pxr_vector_writer_reset_some(pointer, obs, made->env_ids, (uint32_t)made->env_count,
                                            timeout, error);
    return pxr_vector_writer_reset(pointer, obs, values_scalar(self->base.values, MASK), timeout,
                                   error);
}

static int try_act(void *pointer, void *context, double timeout, pxr_error *error)
{
    const call *made = context;
    const writer *self = made->of;
    void *const *reply = (void *const *)values_fields(self->base.values, ACTION);
    return self->rows == NO_ROWS
               ? pxr_writer_act(pointer, reply, timeout, error)
               : pxr_vector_writer_act_some(pointer, reply, made->env_ids,
                                            (uint32_t)made->env_count, timeout, error);
}

static Py_ssize_t rows_of(const call *made)
{
    return made->env_ids ? made->env_count : made->of->rows;
}

/* Load a call's inputs, make it, and leave the handle. */
static int complete(call *made, attempt try_once)
{
    writer *self = made->of;
    bool failed = values_load(self->base.values, made->inputs, rows_of(made)) < 0 ||
                  (made->inputs[INPUT_COUNT] &&
                   values_load_info(self->base.values, made->inputs[INPUT_COUNT]) < 0) ||
                  wait_for(&self->base, try_once, made, self->timeout, self->quick) < 0;
    self->completed += !failed && made->inputs[REWARD];
    handle_leave(&self->base);
    return failed ? -1 : 0;
}

/* ---- A single writer's steps ---- */

typedef struct signature {
    const char *method;
    int required, positional, count;
    struct {
        const char *name;
        enum input input;
    } parameters[INPUT_COUNT];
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
                   {"info", INPUT_COUNT},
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

static int bind_keyword(values *given, const signature *form, PyObject *name, PyObject *value,
                        PyObject **bound)
{
    for (int i = 0; i < form->count; i++) {
        if (PyUnicode_CompareWithASCIIString(name, form->parameters[i].name) != 0)
            continue;
        PyObject **place = &bound[form->parameters[i].input];
        if (*place) {
            PyErr_Format(PyExc_TypeError, "%s() got two values for %R", form->method, name);
            return -1;
        }
        *place = value;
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
        bound[form->parameters[i].input] = arguments[i];
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        if (bind_keyword(given, form, PyTuple_GetItem(names, i), arguments[count + i], bound) < 0)
            return -1;
    }
    for (int i = 0; i < form->required; i++) {
        if (!bound[form->parameters[i].input]) {
            PyErr_Format(PyExc_TypeError, "%s() needs the argument '%s'", form->method,
                         form->parameters[i].name);
            return -1;
        }
    }
    return 0;
}

static PyObject *write_step(writer *self, const signature *form, PyObject *const *arguments,
                            Py_ssize_t count, PyObject *names)
{
    if (handle_warn(&self->base, 1) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    int64_t index;
    call made = {.of = self, .index = &index};
    if (bind_arguments(self->base.values, form, arguments, count, names, made.inputs) < 0) {
        handle_leave(&self->base);
        return NULL;
    }
    /* The usual flags need no loading. */
    if (made.inputs[TERMINATED] == Py_False)
        made.inputs[TERMINATED] = NULL;
    if (made.inputs[TRUNCATED] == Py_False)
        made.inputs[TRUNCATED] = NULL;
    return complete(&made, try_step) < 0 ? NULL : PyLong_FromLongLong(index);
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

/* ---- The other methods ---- */

/* For "O&": None, or a contiguous array of uint32. */
static int take_env_ids(PyObject *array, call *made)
{
    size_t bytes = 0;
    if (array != Py_None && array_memory(array, false, (void **)&made->env_ids, &bytes) < 0)
        return 0;
    made->env_count = (Py_ssize_t)(bytes / sizeof *made->env_ids);
    return 1;
}

/* From the flags on, None leaves an input out. */
static int take_inputs(call *made, const enum input *order, PyObject *const *given, size_t count)
{
    for (size_t i = 0; i < count; i++)
        made->inputs[order[i]] = order[i] > REWARD && given[i] == Py_None ? NULL : given[i];
    if (!made->inputs[EXTRAS] || PyDict_Check(made->inputs[EXTRAS]))
        return 0;
    PyErr_SetString(PyExc_TypeError, "the extras are not a dict");
    return -1;
}

/* A tuple of the first six arguments of add(), and its extras. */
static int take_transitions(call *made, PyObject *steps)
{
    static const enum input order[] = {START, ACTION, REWARD, OBS, TERMINATED, TRUNCATED, EXTRAS};
    PyObject *given[Py_ARRAY_LENGTH(order)];
    for (size_t i = 0; i < Py_ARRAY_LENGTH(order); i++) {
        if (!(given[i] = PyTuple_GetItem(steps, (Py_ssize_t)i)))
            return -1;
    }
    return take_inputs(made, order, given, Py_ARRAY_LENGTH(order));
}

static int write_vector(call *made)
{
    return handle_warn(&made->of->base, 2) < 0 || handle_enter(&made->of->base) < 0
               ? -1
               : complete(made, try_vector_step);
}

/* The env_id, the index array, and then the inputs. The last is given only for an add. */
static PyObject *vector_step(writer *self, PyObject *const *arguments, Py_ssize_t count)
{
    static const enum input order[] = {ACTION,   OBS,    REWARD, TERMINATED, TRUNCATED,
                                       PRIORITY, EXTRAS, FINAL,  START};
    call made = {.of = self};
    size_t inputs = (size_t)count - 2;
    size_t index_bytes;
    if (inputs != Py_ARRAY_LENGTH(order) && inputs != Py_ARRAY_LENGTH(order) - 1)
        return PyErr_Format(PyExc_TypeError, "_step() got %zd arguments", count);
    if (take_inputs(&made, order, arguments + 2, inputs) < 0 ||
        !take_env_ids(arguments[0], &made) ||
        array_memory(arguments[1], true, &made.index, &index_bytes) < 0)
        return NULL;
    if (index_bytes != (size_t)rows_of(&made) * sizeof(int64_t))
        return PyErr_Format(PyExc_SystemError, "the index array has the wrong size");
    return none_unless(write_vector(&made));
}

static PyObject *vector_add(writer *self, PyObject *steps)
{
    call made = {.of = self};
    return take_transitions(&made, steps) < 0 || write_vector(&made) < 0
               ? NULL
               : PyLong_FromSsize_t(self->rows);
}

/* Transitions, how many they are, and the bounds of a run of them. Returns where it stopped. */
static PyObject *writer_add_run(writer *self, PyObject *arguments)
{
    call made = {.of = self};
    PyObject *steps;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(arguments, "Onnn", &steps, &rows, &made.run_begin, &made.run_end) ||
        take_transitions(&made, steps) < 0)
        return NULL;
    if (made.run_begin < 0 || made.run_begin >= made.run_end || made.run_end > rows ||
        !made.inputs[TERMINATED] || !made.inputs[TRUNCATED])
        return PyErr_Format(PyExc_SystemError, "the run has no flags, or is not within its batch");
    made.run_next = made.run_begin;
    if (handle_warn(&self->base, 2) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    bool failed = values_load(self->base.values, made.inputs, rows) < 0 ||
                  wait_for(&self->base, try_run, &made, self->timeout, false) < 0;
    handle_leave(&self->base);
    return failed ? NULL : PyLong_FromSsize_t(made.run_next);
}

static PyObject *reset(call *made, int stack_level)
{
    return none_unless(handle_warn(&made->of->base, stack_level) || handle_enter(&made->of->base) ||
                       complete(made, try_reset));
}

static PyObject *writer_reset(writer *self, PyObject *arguments, PyObject *keywords)
{
    call made = {.of = self};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:reset", (char *[]){"obs", NULL},
                                     &made.inputs[OBS]))
        return NULL;
    return reset(&made, 1);
}

static PyObject *vector_reset(writer *self, PyObject *arguments)
{
    call made = {.of = self};
    if (!PyArg_ParseTuple(arguments, "O&OO", take_env_ids, &made, &made.inputs[OBS],
                          &made.inputs[MASK]))
        return NULL;
    return reset(&made, 2);
}

static PyObject *writer_flush(writer *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(&self->base) < 0)
        return NULL;
    pxr_error error;
    int code = self->rows == NO_ROWS ? pxr_writer_flush(self->base.pointer, &error)
                                     : pxr_vector_writer_flush(self->base.pointer, &error);
    return handle_return(&self->base, code, &error);
}

static PyObject *writer_start_afresh(writer *self, PyObject *argument)
{
    int new_block;
    if (!PyArg_Parse(argument, "p", &new_block) || handle_enter(&self->base) < 0)
        return NULL;
    pxr_writer_start_afresh(self->base.pointer, new_block);
    handle_leave(&self->base);
    return Py_NewRef(Py_None);
}

static PyObject *writer_act(writer *self, PyObject *arguments)
{
    call made = {.of = self};
    PyObject *outputs;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "O!d|O&", &PyList_Type, &outputs, &timeout, take_env_ids,
                          &made) ||
        handle_enter(&self->base) < 0)
        return NULL;
    bool failed = values_load_outputs(self->base.values, outputs, rows_of(&made)) < 0 ||
                  wait_for(&self->base, try_act, &made, timeout, false) < 0;
    handle_leave(&self->base);
    return none_unless(failed);
}

static PyObject *vector_ask(writer *self, PyObject *env_ids)
{
    call made = {.of = self};
    if (!take_env_ids(env_ids, &made) || handle_enter(&self->base) < 0)
        return NULL;
    pxr_error error;
    int code =
        pxr_vector_writer_ask(self->base.pointer, made.env_ids, (uint32_t)made.env_count, &error);
    return handle_return(&self->base, code, &error);
}

static PyObject *writer_stream(writer *self, PyObject *argument)
{
    unsigned row;
    if (!PyArg_Parse(argument, "I", &row) || handle_enter(&self->base) < 0)
        return NULL;
    int64_t stream = self->rows == NO_ROWS ? pxr_writer_stream(self->base.pointer)
                                           : pxr_vector_writer_stream(self->base.pointer, row);
    handle_leave(&self->base);
    return PyLong_FromLongLong(stream);
}

/* ---- Opening ---- */

static void destroy_writer(void *pointer)
{
    pxr_writer_close(pointer);
}

static void destroy_vector_writer(void *pointer)
{
    pxr_vector_writer_close(pointer);
}

static int open_writer(writer *self, handle *ring, unsigned autoreset)
{
    pxr_writer *single;
    pxr_vector_writer *vector;
    pxr_error error;
    size_t steps = self->rows == NO_ROWS ? 1 : (size_t)self->rows;
    self->quick = values_are_quick(self->base.values, ring->pointer, steps);
    if (self->rows == NO_ROWS)
        return check(pxr_writer_open(ring->pointer, &single, &error), &error) ||
               handle_adopt(&self->base, HANDLE_WRITER, single, destroy_writer, ring);
    int code = pxr_vector_writer_open(ring->pointer, (uint32_t)steps, autoreset, &vector, &error);
    return check(code, &error) ||
           handle_adopt(&self->base, HANDLE_WRITER, vector, destroy_vector_writer, ring) ||
           check(pxr_vector_writer_set_threads(vector, self->threads, &error), &error);
}

/* The last four arguments are given only for a vector writer. */
static int writer_init(writer *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter;
    Py_ssize_t rows = NO_ROWS;
    unsigned autoreset = 0;
    if (!PyArg_ParseTuple(arguments, "O!Od|nIpI", ring_type, &ring, &converter, &self->timeout,
                          &rows, &autoreset, &self->repeats_final, &self->threads) ||
        handle_enter(ring) < 0)
        return -1;
    bool failed = values_attach(&self->base, converter) < 0;
    if (!failed) {
        self->rows = rows;
        failed = open_writer(self, ring, autoreset);
    }
    handle_leave(ring);
    return failed ? -1 : 0;
}

int add_writers(PyObject *module)
{
    static PyMethodDef single_methods[] = {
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
        {"_start_afresh", AS_METHOD(writer_start_afresh), METH_O, NULL},
        {"_add_run", AS_METHOD(writer_add_run), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef vector_methods[] = {
        {"_step", AS_METHOD(vector_step), METH_FASTCALL, NULL},
        {"_add", AS_METHOD(vector_add), METH_O, NULL},
        {"_ask", AS_METHOD(vector_ask), METH_O, NULL},
        {"_reset", AS_METHOD(vector_reset), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef methods[] = {
        {"flush", AS_METHOD(writer_flush), METH_NOARGS,
         "flush($self, /)\n--\n\n"
         "In queue mode, make each stream's current run deliverable although it is short."},
        {"_act", AS_METHOD(writer_act), METH_VARARGS, NULL},
        {"_stream", AS_METHOD(writer_stream), METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMemberDef members[] = {
        {"completed", T_ULONGLONG, offsetof(writer, completed), READONLY,
         "How many calls of step and add have stored their steps."},
        {NULL, 0, 0, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_init, writer_init}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0, NULL}};
    PyTypeObject *base =
        add_type(module, "pixring._core.Streams", sizeof(writer), handle_type, slots);
    add_type(module, "pixring._core.Writer", sizeof(writer), base, ONLY_METHODS(single_methods));
    add_type(module, "pixring._core.VectorWriter", sizeof(writer), base,
             ONLY_METHODS(vector_methods));
    return PyErr_Occurred() ? -1 : 0;
}
