/* Staging and expanding batches. Python allocates the outputs in between. */
#include "loader.h"

#include "members.h"
#include "values.h"

#include <errno.h>
#include <string.h>

static const member output_members[] = {
    SHAPE_MEMBER(pxr_output),
    ENUM_MEMBER(pxr_output, part, pxr_part_name),
    MEMBER(pxr_output, field),
    ENUM_MEMBER(pxr_output, dtype, pxr_dtype_name),
    MEMBER_AS(pxr_output, per_row, FLAG),
    MEMBER(pxr_output, item_bytes),
    {0},
};

static const member stats_members[] = {
    MEMBER(pxr_loader_stats, host_bytes),
    MEMBER(pxr_loader_stats, device_bytes),
    ENUM_MEMBER(pxr_loader_stats, feed, pxr_feed_name),
    MEMBER(pxr_loader_stats, staged_bytes),
    MEMBER(pxr_loader_stats, batches),
    MEMBER(pxr_loader_stats, redrawn),
    MEMBER(pxr_loader_stats, prefetch),
    MEMBER(pxr_loader_stats, threads),
    MEMBER(pxr_loader_stats, expand),
    MEMBER(pxr_loader_stats, fallback),
    {0},
};

/* obs, next_obs, last_obs and future for every field, each other part, and each rule's padded. */
#define MAX_OUTPUTS (4 * PXR_MAX_FIELDS + 32 + MAX_OFFSET_RULES)

PyTypeObject *loader_type;

/* ---- Reading ---- */

static int warn_of_fallback(loader *self, int stack_level)
{
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(self->base.pointer, &stats);
    size_t told = self->fallback_told;
    size_t length = strlen(stats.warning);
    if (length <= told)
        return 0;
    self->fallback_told = length;
    const char *news = stats.warning + told;
    return PyErr_WarnFormat(PyExc_RuntimeWarning, stack_level, "%s", news + strspn(news, " "));
}

static PyObject *loader_warn(loader *self, PyObject *argument)
{
    int stack_level;
    if (!PyArg_Parse(argument, "i", &stack_level) || handle_enter(&self->base) < 0)
        return NULL;
    int code = warn_of_fallback(self, stack_level);
    handle_leave(&self->base);
    return none_unless(code || handle_warn(&self->base, stack_level));
}

static PyObject *loader_outputs(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    PyObject *outputs = PyList_New(0);
    for (uint32_t i = 0; outputs && i < pxr_loader_output_count(self->pointer); i++) {
        pxr_output output = {.size = sizeof output};
        pxr_loader_output(self->pointer, i, &output, NULL);
        if (list_take(outputs, members_to_dict(output_members, &output)) < 0)
            Py_CLEAR(outputs);
    }
    handle_leave(self);
    return outputs;
}

static int try_next(void *pointer, void *batch, double timeout, pxr_error *error)
{
    return pxr_loader_next(pointer, timeout, batch, error);
}

static int try_peek(void *pointer, void *batch, double timeout, pxr_error *error)
{
    return pxr_loader_peek(pointer, timeout, batch, error);
}

/* Returns (rows, length, the requests' tokens or None). */
static PyObject *stage(loader *self, attempt try_once, PyObject *argument)
{
    double timeout;
    if (!PyArg_Parse(argument, "d", &timeout) || handle_enter(&self->base) < 0)
        return NULL;
    loader_settle(&self->base);
    pxr_batch *batch = &self->staged;
    *batch = (pxr_batch)PXR_BATCH_INIT;
    PyObject *staged = NULL;
    if (wait_for(&self->base, try_once, batch, timeout, false) == 0)
        staged = Py_BuildValue("IIy#", batch->rows, batch->length, (const char *)batch->tokens,
                               (Py_ssize_t)(batch->rows * sizeof *batch->tokens));
    handle_leave(&self->base);
    return staged;
}

static PyObject *loader_next(loader *self, PyObject *timeout)
{
    return stage(self, try_next, timeout);
}

static PyObject *loader_peek(loader *self, PyObject *timeout)
{
    return stage(self, try_peek, timeout);
}

static PyObject *leave_failed(loader *self)
{
    handle_leave(&self->base);
    return NULL;
}

/* Where a batch goes, in arrays that it may share with other loaders' batches. */
typedef struct destination {
    uint32_t rows;
    uint32_t length;
    unsigned long long first; /* of the arrays' rows */
    unsigned long long total;
    void *memory[MAX_OUTPUTS];
} destination;

static void aim(destination *self, uint32_t rows, uint32_t length)
{
    self->total = self->rows = rows;
    self->length = length;
    self->first = 0;
}

/* A target is None to skip the output, an address, or an array on the host. */
static int find_target(const loader *self, uint32_t index, PyObject *target, destination *place)
{
    void **memory = &place->memory[index];
    *memory = NULL;
    if (target == Py_None)
        return 0;
    pxr_output output = {.size = sizeof output};
    pxr_loader_output(self->base.pointer, index, &output, NULL);
    uint64_t row_bytes = (output.per_row ? 1 : place->length) * (uint64_t)output.item_bytes;
    size_t bytes = place->total * row_bytes;
    if (PyLong_Check(target) || !self->on_host)
        *memory = PyLong_AsVoidPtr(target);
    else
        array_memory(target, true, memory, &bytes);
    if (PyErr_Occurred())
        return -1;
    if (bytes != place->total * row_bytes || place->first + place->rows > place->total) {
        PyErr_SetString(PyExc_SystemError, "an output does not have the size of the staged batch");
        return -1;
    }
    if (*memory)
        *memory = (char *)*memory + place->first * row_bytes;
    return 0;
}

static int find_targets(const loader *self, PyObject *targets, destination *place)
{
    uint32_t count = pxr_loader_output_count(self->base.pointer);
    if (count > MAX_OUTPUTS || count != PyList_Size(targets)) {
        PyErr_Format(PyExc_SystemError, "the loader has %u outputs", count);
        return -1;
    }
    for (uint32_t i = 0; i < count; i++) {
        if (find_target(self, i, PyList_GetItem(targets, i), place) < 0)
            return -1;
    }
    return 0;
}

static PyObject *loader_expand(loader *self, PyObject *arguments)
{
    PyObject *targets;
    unsigned long long stream;
    destination place;
    aim(&place, self->staged.rows, self->staged.length);
    if (!PyArg_ParseTuple(arguments, "O!K|KK", &PyList_Type, &targets, &stream, &place.first,
                          &place.total) ||
        handle_enter(&self->base) < 0)
        return NULL;
    if (find_targets(self, targets, &place) < 0)
        return leave_failed(self);
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code =
        pxr_loader_expand(self->base.pointer, place.memory, (void *)(uintptr_t)stream, &error);
    PyEval_RestoreThread(state);
    return handle_return(&self->base, code, &error);
}

typedef struct peek_call {
    pxr_batch *staged;
    bool lends;
    bool fits;
    destination place;
} peek_call;

static int try_peek_into(void *pointer, void *argument, double timeout, pxr_error *error)
{
    peek_call *call = argument;
    const destination *place = &call->place;
    int code = call->lends
                   ? pxr_loader_lend(pointer, place->memory, place->rows, place->length, error)
                   : 0;
    if (!code)
        code = pxr_loader_peek(pointer, timeout, call->staged, error);
    call->fits =
        !code && call->staged->rows == place->rows && call->staged->length == place->length;
    return call->fits ? pxr_loader_expand(pointer, place->memory, NULL, error) : code;
}

/* peek() and expand() on the host. A batch of another shape raises BufferError, and stays. */
static PyObject *loader_peek_into(loader *self, PyObject *arguments)
{
    double timeout;
    unsigned rows, length;
    PyObject *targets, *stream;
    if (!PyArg_ParseTuple(arguments, "dIIO!O", &timeout, &rows, &length, &PyList_Type, &targets,
                          &stream) ||
        handle_enter(&self->base) < 0)
        return NULL;
    loader_settle(&self->base);
    peek_call call;
    aim(&call.place, rows, length);
    if (find_targets(self, targets, &call.place) < 0)
        return leave_failed(self);
    self->staged = (pxr_batch)PXR_BATCH_INIT;
    call.staged = &self->staged;
    /* Until it is accepted, a batch may be wanted again from the arrays that it was built in. */
    call.lends = !self->base.kept;
    if (call.lends)
        self->base.kept = Py_NewRef(targets);
    if (wait_for(&self->base, try_peek_into, &call, timeout, false) < 0)
        return leave_failed(self);
    handle_leave(&self->base);
    return call.fits ? Py_NewRef(Py_None)
                     : PyErr_Format(PyExc_BufferError, "the batch has another shape");
}

static PyObject *loader_gather_into(loader *self, PyObject *arguments)
{
    PyObject *array, *targets;
    unsigned length;
    unsigned long long stream;
    void *index;
    size_t bytes;
    if (!PyArg_ParseTuple(arguments, "OIO!K", &array, &length, &PyList_Type, &targets, &stream) ||
        array_memory(array, false, &index, &bytes) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    destination place;
    aim(&place, (uint32_t)(bytes / sizeof(int64_t)), length);
    if (find_targets(self, targets, &place) < 0)
        return leave_failed(self);
    pxr_loader *opened = self->base.pointer;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_lend(opened, place.memory, place.rows, length, &error);
    if (!code)
        code = pxr_loader_gather(opened, index, place.rows, NULL, &error);
    if (!code)
        code = pxr_loader_expand(opened, place.memory, (void *)(uintptr_t)stream, &error);
    PyEval_RestoreThread(state);
    return handle_return(&self->base, code, &error);
}

static PyObject *loader_release(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    loader_settle(self);
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_release(self->pointer, &error);
    PyEval_RestoreThread(state);
    return handle_return(self, code, &error);
}

static PyObject *loader_set_beta(handle *self, PyObject *argument)
{
    double beta;
    if (!PyArg_Parse(argument, "d", &beta) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    return handle_return(self, pxr_loader_set_beta(self->pointer, beta, &error), &error);
}

static PyObject *loader_set_gamma(handle *self, PyObject *argument)
{
    double gamma;
    if (!PyArg_Parse(argument, "d", &gamma) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    return handle_return(self, pxr_loader_set_gamma(self->pointer, gamma, &error), &error);
}

static PyObject *loader_set_n_step(handle *self, PyObject *argument)
{
    const uint32_t *n_steps;
    Py_ssize_t bytes;
    if (!PyArg_Parse(argument, "y#", &n_steps, &bytes) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    size_t count = (size_t)bytes / sizeof *n_steps;
    return handle_return(self, pxr_loader_set_n_step(self->pointer, n_steps, count, &error),
                         &error);
}

static PyObject *loader_set_seed(handle *self, PyObject *argument)
{
    unsigned long long seed;
    if (!PyArg_Parse(argument, "K", &seed) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    return handle_return(self, pxr_loader_set_seed(self->pointer, seed, &error), &error);
}

/* A TypeError if it has none yet, which is what list() and progress bars expect. */
static PyObject *loader_length(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    uint64_t batches;
    pxr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int code = pxr_loader_length(self->pointer, &batches, &error);
    PyEval_RestoreThread(thread);
    handle_leave(self);
    if (code == -EAGAIN)
        return PyErr_Format(PyExc_TypeError, "%s", error.message);
    return code ? raise_error(code, &error) : PyLong_FromUnsignedLongLong(batches);
}

static PyObject *loader_restart(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    loader_settle(self);
    pxr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int code = pxr_loader_restart(self->pointer, &error);
    PyEval_RestoreThread(thread);
    return handle_return(self, code, &error);
}

static PyObject *loader_save_state(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    loader_settle(self);
    const void *state;
    size_t bytes;
    pxr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int code = pxr_loader_save_state(self->pointer, &state, &bytes, &error);
    PyEval_RestoreThread(thread);
    PyObject *saved =
        code ? raise_error(code, &error) : PyBytes_FromStringAndSize(state, (Py_ssize_t)bytes);
    handle_leave(self);
    return saved;
}

/* Returns (beta, gamma, the uint32 values of n_step). */
static PyObject *loader_load_state(handle *self, PyObject *argument)
{
    const char *state;
    Py_ssize_t bytes;
    if (!PyArg_Parse(argument, "y#", &state, &bytes) || handle_enter(self) < 0)
        return NULL;
    loader_settle(self);
    pxr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    int code = pxr_loader_load_state(self->pointer, state, (size_t)bytes, &error);
    PyEval_RestoreThread(thread);
    pxr_loader_stats now = {.size = sizeof now};
    pxr_loader_get_stats(self->pointer, &now);
    PyObject *settings = code ? raise_error(code, &error)
                              : Py_BuildValue("ddy#", now.beta, now.gamma, now.n_steps,
                                              (Py_ssize_t)(now.n_step_count * sizeof(uint32_t)));
    handle_leave(self);
    return settings;
}

static PyObject *loader_reply(handle *self, PyObject *arguments)
{
    const uint64_t *tokens;
    Py_ssize_t bytes;
    PyObject *inputs[INPUT_COUNT] = {NULL};
    if (!PyArg_ParseTuple(arguments, "y#OO!", &tokens, &bytes, &inputs[ACTION], &PyDict_Type,
                          &inputs[EXTRAS]) ||
        handle_enter(self) < 0)
        return NULL;
    size_t rows = (size_t)bytes / sizeof *tokens;
    const void *const *reply = values_fields(self->values, ACTION);
    pxr_error error;
    bool failed = values_load(self->values, inputs, (Py_ssize_t)rows) ||
                  check(pxr_loader_reply(self->pointer, tokens, rows, reply, &error), &error);
    handle_leave(self);
    return none_unless(failed);
}

static PyObject *loader_stats(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    loader_settle(self);
    pxr_loader_stats s = {.size = sizeof s};
    pxr_loader_get_stats(self->pointer, &s);
    PyObject *stats = members_to_dict(stats_members, &s);
    handle_leave(self);
    return stats;
}

/* ---- Opening ---- */

static void destroy_loader(void *pointer)
{
    pxr_loader_close(pointer);
}

static void abandon_loader(void *pointer)
{
    pxr_loader_abandon(pointer);
}

static int open_loader(loader *self, handle *ring, const pxr_read_options *options)
{
    pxr_loader *opened;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_open(ring->pointer, options, &opened, &error);
    PyEval_RestoreThread(state);
    if (check(code, &error) < 0)
        return -1;
    self->on_host = options->device == PXR_HOST;
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring->pointer, &stats);
    bool follows = options->read == PXR_READ_ROLLOUTS || options->read == PXR_READ_EPISODES;
    bool samples = options->read == PXR_READ_TRANSITIONS || options->read == PXR_READ_SEQUENCES;
    self->never_repeats = follows || options->epochs;
    self->counts_steps = stats.mode == PXR_QUEUE ? follows : samples;
    self->base.settle = loader_settle;
    self->base.finish = destroy_loader;
    return handle_adopt(&self->base, HANDLE_LOADER, opened,
                        options->manual_release ? abandon_loader : destroy_loader, ring);
}

static int loader_init(loader *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    handle *ring;
    PyObject *converter, *given, *normalize, *by_image;
    PyObject *offsets = NULL;
    parsed_read read;
    if (!PyArg_ParseTuple(arguments, "O!OO!(O!O!)|O!", ring_type, &ring, &converter, &PyDict_Type,
                          &given, &PyTuple_Type, &normalize, &PyTuple_Type, &by_image,
                          &PyTuple_Type, &offsets) ||
        read_from_python(given, normalize, by_image, offsets, &read) < 0 || handle_enter(ring) < 0)
        return -1;
    PyObject *mask = PyDict_GetItemString(given, "field_mask");
    int code = -1;
    if (mask && PyBytes_Size(mask) != pxr_schema_count(pxr_ring_schema(ring->pointer)))
        PyErr_SetString(PyExc_SystemError, "the field mask does not match the ring's schema");
    else if (values_attach(&self->base, converter) == 0)
        code = open_loader(self, ring, &read.options);
    handle_leave(ring);
    return code;
}

int add_loader(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"warn", AS_METHOD(loader_warn), METH_O, NULL},
        {"outputs", AS_METHOD(loader_outputs), METH_NOARGS, NULL},
        {"next", AS_METHOD(loader_next), METH_O, NULL},
        {"peek", AS_METHOD(loader_peek), METH_O, NULL},
        {"peek_into", AS_METHOD(loader_peek_into), METH_VARARGS, NULL},
        {"gather_into", AS_METHOD(loader_gather_into), METH_VARARGS, NULL},
        {"expand", AS_METHOD(loader_expand), METH_VARARGS, NULL},
        {"release", AS_METHOD(loader_release), METH_NOARGS, NULL},
        {"set_beta", AS_METHOD(loader_set_beta), METH_O, NULL},
        {"set_gamma", AS_METHOD(loader_set_gamma), METH_O, NULL},
        {"set_n_step", AS_METHOD(loader_set_n_step), METH_O, NULL},
        {"set_seed", AS_METHOD(loader_set_seed), METH_O, NULL},
        {"length", AS_METHOD(loader_length), METH_NOARGS, NULL},
        {"restart", AS_METHOD(loader_restart), METH_NOARGS, NULL},
        {"save_state", AS_METHOD(loader_save_state), METH_NOARGS, NULL},
        {"load_state", AS_METHOD(loader_load_state), METH_O, NULL},
        {"reply", AS_METHOD(loader_reply), METH_VARARGS, NULL},
        {"stats", AS_METHOD(loader_stats), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, loader_init}, {Py_tp_methods, methods}, {0, NULL}};
    loader_type = add_type(module, "pixring._core.Loader", sizeof(loader), handle_type, slots);
    return PyErr_Occurred() || add_batches(module) ? -1 : add_read_options(module);
}
