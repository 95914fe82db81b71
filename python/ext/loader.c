/* Staging and expanding batches. Python allocates the outputs in between. */
#include "values.h"

#include <string.h>

/* obs, next_obs and last_obs for every field, and one output for each other part. */
#define MAX_OUTPUTS (3 * PXR_MAX_FIELDS + 32)

typedef struct loader {
    handle base;
    pxr_batch staged;
    bool on_host;
    bool handing_over;    /* a call of __next__ is in progress */
    size_t fallback_told; /* bytes of the fallback text that were warned about */
} loader;

static PyTypeObject *loader_type;
static PyObject *peek_name, *own_handle_name; /* interned, so that a batch makes no new text */

static int warn_of_fallback(loader *self, int stack_level)
{
    pxr_loader_stats stats = {.size = sizeof stats};
    pxr_loader_get_stats(self->base.pointer, &stats);
    size_t told = self->fallback_told;
    size_t length = strlen(stats.warning);
    if (length <= told)
        return 0;
    self->fallback_told = length;
    return PyErr_WarnFormat(PyExc_RuntimeWarning, stack_level, "%s", stats.warning + told);
}

static PyObject *loader_warn(loader *self, PyObject *argument)
{
    int stack_level;
    if (!PyArg_Parse(argument, "i", &stack_level) || handle_enter(&self->base) < 0)
        return NULL;
    int code = warn_of_fallback(self, stack_level);
    handle_leave(&self->base);
    return code < 0 || handle_warn(&self->base, stack_level) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *loader_outputs(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    PyObject *outputs = PyList_New(0);
    for (uint32_t i = 0; outputs && i < pxr_loader_output_count(self->pointer); i++) {
        pxr_output output = {.size = sizeof output};
        pxr_loader_output(self->pointer, i, &output, NULL);
        PyObject *description =
            Py_BuildValue("IiININ", output.part, output.field, output.dtype,
                          shape_to_python(output.shape, output.rank), output.per_row,
                          PyLong_FromUnsignedLongLong(output.item_bytes));
        if (list_take(outputs, description) < 0)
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

static PyObject *hand_over(loader *self, PyObject *iterator)
{
    if (self->handing_over)
        return PyErr_Format(PyExc_RuntimeError, "this loader is in use by another call. Give each "
                                                "thread a loader of its own.");
    self->handing_over = true;
    PyObject *batch = PyObject_CallMethodObjArgs(iterator, peek_name, NULL);
    /* A pending signal would otherwise be raised in the caller, before it has stored the batch. */
    bool failed = !batch || PyErr_CheckSignals() < 0 || handle_enter(&self->base) < 0;
    self->handing_over = false;
    if (failed) {
        Py_XDECREF(batch);
        return NULL;
    }
    pxr_loader_accept(self->base.pointer);
    handle_leave(&self->base);
    return batch;
}

/*
 * pixring.Loader's __next__. Any line of Python can raise, so Python only builds the batch that was
 * peeked at. It is accepted here, where nothing can fail before the caller has it.
 */
static PyObject *batches_next(PyObject *iterator)
{
    PyObject *own = PyObject_CallMethodObjArgs(iterator, own_handle_name, NULL);
    if (!own)
        return NULL;
    PyObject *batch = Py_IS_TYPE(own, loader_type)
                          ? hand_over((loader *)own, iterator)
                          : PyErr_Format(PyExc_SystemError, "a loader has no handle");
    Py_DECREF(own);
    return batch;
}

static PyObject *loader_gather(loader *self, PyObject *array)
{
    void *index;
    size_t bytes;
    if (array_memory(array, false, &index, &bytes) < 0 || handle_enter(&self->base) < 0)
        return NULL;
    self->staged = (pxr_batch)PXR_BATCH_INIT;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_gather(self->base.pointer, index, bytes / sizeof(int64_t), &self->staged,
                                 &error);
    PyEval_RestoreThread(state);
    handle_leave(&self->base);
    return none_or_raise(code, &error);
}

/* A target is None to skip the output, an array on the host, or an address on a GPU. */
static int find_target(const loader *self, uint32_t index, PyObject *target, void **memory)
{
    *memory = NULL;
    if (target == Py_None)
        return 0;
    if (!self->on_host) {
        *memory = PyLong_AsVoidPtr(target);
        return PyErr_Occurred() ? -1 : 0;
    }
    size_t bytes;
    if (array_memory(target, true, memory, &bytes) < 0)
        return -1;
    pxr_output output = {.size = sizeof output};
    pxr_loader_output(self->base.pointer, index, &output, NULL);
    uint64_t items = (uint64_t)self->staged.rows * (output.per_row ? 1 : self->staged.length);
    if (bytes == items * output.item_bytes)
        return 0;
    PyErr_SetString(PyExc_SystemError, "an output does not have the size of the staged batch");
    return -1;
}

static PyObject *expand_into(loader *self, PyObject *targets, void *stream)
{
    void *memory[MAX_OUTPUTS];
    uint32_t count = pxr_loader_output_count(self->base.pointer);
    if (count > MAX_OUTPUTS || count != PyList_Size(targets))
        return PyErr_Format(PyExc_SystemError, "the loader has %u outputs", count);
    for (uint32_t i = 0; i < count; i++) {
        if (find_target(self, i, PyList_GetItem(targets, i), &memory[i]) < 0)
            return NULL;
    }
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_expand(self->base.pointer, memory, stream, &error);
    PyEval_RestoreThread(state);
    return none_or_raise(code, &error);
}

static PyObject *loader_expand(loader *self, PyObject *arguments)
{
    PyObject *targets;
    unsigned long long stream;
    if (!PyArg_ParseTuple(arguments, "O!K", &PyList_Type, &targets, &stream) ||
        handle_enter(&self->base) < 0)
        return NULL;
    PyObject *result = expand_into(self, targets, (void *)(uintptr_t)stream);
    handle_leave(&self->base);
    return result;
}

static PyObject *loader_release(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_loader_release(self->pointer, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    return none_or_raise(code, &error);
}

static PyObject *loader_set_beta(handle *self, PyObject *argument)
{
    double beta;
    if (!PyArg_Parse(argument, "d", &beta) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    int code = pxr_loader_set_beta(self->pointer, beta, &error);
    handle_leave(self);
    return none_or_raise(code, &error);
}

static PyObject *loader_reply(handle *self, PyObject *arguments)
{
    const char *tokens;
    Py_ssize_t bytes;
    PyObject *actions, *extras;
    if (!PyArg_ParseTuple(arguments, "y#OO!", &tokens, &bytes, &actions, &PyDict_Type, &extras) ||
        handle_enter(self) < 0)
        return NULL;
    Py_ssize_t rows = bytes / (Py_ssize_t)sizeof(uint64_t);
    PyObject *result = NULL;
    if (values_load_action(self->values, actions, rows) == 0 &&
        values_load_extras(self->values, extras, rows) == 0) {
        pxr_error error;
        int code = pxr_loader_reply(self->pointer, (const uint64_t *)tokens, (size_t)rows,
                                    values_pointers(self->values, BANK_MAIN), &error);
        result = none_or_raise(code, &error);
    }
    handle_leave(self);
    return result;
}

static PyObject *loader_stats(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    pxr_loader_stats s = {.size = sizeof s};
    pxr_loader_get_stats(self->pointer, &s);
    PyObject *stats =
        Py_BuildValue("{sKsKsK sKsKsK sKsK sNsN}", COUNTER(s, host_bytes), COUNTER(s, device_bytes),
                      COUNTER(s, feed), COUNTER(s, staged_bytes), COUNTER(s, batches),
                      COUNTER(s, redrawn), COUNTER(s, prefetch), COUNTER(s, threads), "expand",
                      text_from(s.expand), "fallback", text_from(s.fallback));
    handle_leave(self);
    return stats;
}

/* ---- Opening ---- */

typedef struct norms {
    pxr_normalize entries[PXR_MAX_FIELDS];
    const pxr_normalize *pointers[PXR_MAX_FIELDS];
} norms;

/* Each entry is (field, float32 means, float32 deviations), with the numbers as bytes. */
static int parse_norms(PyObject *entries, norms *out, pxr_read_options *options)
{
    Py_ssize_t count = PyTuple_Size(entries);
    for (Py_ssize_t i = 0; i < count && i < PXR_MAX_FIELDS; i++) {
        pxr_normalize *entry = &out->entries[i];
        Py_ssize_t mean_bytes, std_bytes;
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, i), "Iy#y#", &entry->field, &entry->mean,
                              &mean_bytes, &entry->std, &std_bytes))
            return -1;
        entry->size = sizeof *entry;
        entry->count = (uint32_t)((size_t)Py_MIN(mean_bytes, std_bytes) / sizeof(float));
        out->pointers[options->normalize_count++] = entry;
    }
    options->normalize = out->pointers;
    return 0;
}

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
    if (code < 0) {
        raise_error(code, &error);
        return -1;
    }
    self->on_host = options->device == PXR_HOST;
    self->base.finish = destroy_loader;
    return handle_adopt(&self->base, HANDLE_LOADER, opened,
                        options->manual_release ? abandon_loader : destroy_loader, ring);
}

static int loader_init(loader *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {
        "ring",       "converter",      "read",        "batch_size", "length",         "n_step",
        "gamma",      "cross_episodes", "per_stream",  "release",    "prioritized",    "alpha",
        "beta",       "has_seed",       "seed",        "min_steps",  "max_wait",       "device",
        "prefetch",   "threads",        "feed",        "shift",      "channels_first", "parts",
        "field_mask", "normalize",      "image_dtype", NULL,
    };
    pxr_read_options o = PXR_READ_OPTIONS_INIT;
    handle *ring;
    PyObject *converter, *normalize = NULL;
    Py_ssize_t mask_bytes = 0;
    norms parsed;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!OI|IIIdppppddpKKdiiIIIpIz#O!I", names, ring_type, &ring,
            &converter, &o.read, &o.batch_size, &o.length, &o.n_step, &o.gamma, &o.cross_episodes,
            &o.per_stream, &o.manual_release, &o.prioritized, &o.alpha, &o.beta, &o.has_seed,
            &o.seed, &o.min_steps, &o.max_wait, &o.device, &o.prefetch, &o.threads, &o.feed,
            &o.shift, &o.channels_first, &o.parts, &o.field_mask, &mask_bytes, &PyTuple_Type,
            &normalize, &o.image_dtype) ||
        (normalize && parse_norms(normalize, &parsed, &o) < 0) || handle_enter(ring) < 0)
        return -1;
    int code = -1;
    if (o.field_mask && mask_bytes != pxr_schema_count(pxr_ring_schema(ring->pointer)))
        PyErr_SetString(PyExc_SystemError, "the field mask does not match the ring's schema");
    else if (values_attach(&self->base, ring, converter) == 0)
        code = open_loader(self, ring, &o);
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
        {"gather", AS_METHOD(loader_gather), METH_O, NULL},
        {"expand", AS_METHOD(loader_expand), METH_VARARGS, NULL},
        {"release", AS_METHOD(loader_release), METH_NOARGS, NULL},
        {"set_beta", AS_METHOD(loader_set_beta), METH_O, NULL},
        {"reply", AS_METHOD(loader_reply), METH_VARARGS, NULL},
        {"stats", AS_METHOD(loader_stats), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, loader_init}, {Py_tp_methods, methods}, {0, NULL}};
    static PyType_Spec spec = {"pixring._core.Loader", sizeof(loader), 0, 0, slots};
    static PyType_Slot batches_slots[] = {{Py_tp_iternext, batches_next}, {0, NULL}};
    static PyType_Spec batches_spec = {"pixring._core.Batches", sizeof(PyObject), 0,
                                       Py_TPFLAGS_BASETYPE, batches_slots};
    peek_name = PyUnicode_InternFromString("_peek");
    own_handle_name = peek_name ? PyUnicode_InternFromString("_own_handle") : NULL;
    loader_type = own_handle_name ? add_type(module, &spec, handle_type) : NULL;
    return loader_type && add_type(module, &batches_spec, NULL) ? 0 : -1;
}
