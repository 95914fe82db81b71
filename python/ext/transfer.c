/* Steps on their way out of a ring or into one: snapshots, and packets between machines. */
#include "members.h"

#include <errno.h>

static PyTypeObject *snapshot_type, *exporter_type, *importer_type;

/* ---- Snapshots ---- */

static void destroy_snapshot(void *pointer)
{
    pxr_ring *loaded = pxr_transfer_end(pointer);
    if (loaded)
        pxr_ring_close(loaded);
}

static PyObject *begin_save(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    handle *ring;
    const char *path;
    int force;
    if (!PyArg_ParseTuple(arguments, "O!yp", ring_type, &ring, &path, &force) ||
        handle_enter(ring) < 0)
        return NULL;
    pxr_transfer *transfer;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code =
        (force ? pxr_save_forced_begin : pxr_save_begin)(ring->pointer, path, &transfer, &error);
    PyEval_RestoreThread(state);
    handle_leave(ring);
    return code < 0 ? raise_error(code, &error)
                    : handle_new(snapshot_type, HANDLE_TRANSFER, transfer, destroy_snapshot, ring);
}

/* begin_load(path, settings, rewrites). With `rewrites`, the settings change the saved ones. */
static PyObject *begin_load(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    pxr_schema *schema = NULL;
    pxr_error error;
    const char *path;
    PyObject *settings;
    int rewrites;
    if (!PyArg_ParseTuple(arguments, "yO!p", &path, &PyTuple_Type, &settings, &rewrites) ||
        (rewrites && check(pxr_snapshot_settings(path, &schema, &options, &error), &error) < 0) ||
        settings_from_python(settings, schema, &options) < 0) {
        pxr_schema_free(schema);
        return NULL;
    }
    pxr_transfer *transfer;
    PyThreadState *state = PyEval_SaveThread();
    int code = schema ? pxr_load_as_begin(path, schema, &options, &transfer, &error)
                      : pxr_load_begin(path, &options, &transfer, &error);
    PyEval_RestoreThread(state);
    pxr_schema_free(schema);
    return code < 0 ? raise_error(code, &error)
                    : handle_new(snapshot_type, HANDLE_TRANSFER, transfer, destroy_snapshot, NULL);
}

static PyObject *snapshot_schema(PyObject *Py_UNUSED(module), PyObject *argument)
{
    pxr_ring_options options;
    pxr_schema *schema;
    pxr_error error;
    const char *path;
    if (!PyArg_Parse(argument, "y", &path) ||
        check(pxr_snapshot_settings(path, &schema, &options, &error), &error) < 0)
        return NULL;
    PyObject *described = schema_to_python(schema);
    pxr_schema_free(schema);
    return described;
}

static PyObject *check_replace(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *path;
    unsigned kind;
    int force;
    pxr_error error;
    return none_unless(!PyArg_ParseTuple(arguments, "yIp", &path, &kind, &force) ||
                       check(pxr_check_replace(path, kind, force, &error), &error));
}

static PyObject *snapshot_notice(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    PyObject *notice = text_from(pxr_transfer_notice(self->pointer));
    handle_leave(self);
    return notice;
}

static PyObject *snapshot_advance(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    uint64_t done = 0, total = 0;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_transfer_advance(self->pointer, &done, &total, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    if (code < 0)
        return raise_error(code, &error);
    return Py_BuildValue("NKK", PyBool_FromLong(code), (unsigned long long)done,
                         (unsigned long long)total);
}

static PyObject *snapshot_take_ring(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    pxr_ring *loaded = pxr_transfer_end(handle_detach(self));
    handle_leave(self);
    return loaded ? ring_wrap(loaded) : PyErr_Format(PyExc_SystemError, "no load was completed");
}

/* ---- Packets ---- */

typedef struct packet_call {
    uint64_t steps;
    const void *packet;
    size_t bytes;
} packet_call;

typedef struct exporter {
    handle base;
    packet_call call; /* has a packet until Python has its copy: its steps have left the queue */
} exporter;

static void destroy_exporter(void *pointer)
{
    pxr_exporter_close(pointer);
}

static void destroy_importer(void *pointer)
{
    pxr_importer_close(pointer);
}

static PyObject *open_exporter(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    handle *ring;
    if (!PyArg_ParseTuple(arguments, "O!", ring_type, &ring) || handle_enter(ring) < 0)
        return NULL;
    pxr_exporter *opened;
    pxr_error error;
    int code = pxr_exporter_open(ring->pointer, &opened, &error);
    handle_leave(ring);
    return code < 0 ? raise_error(code, &error)
                    : handle_new(exporter_type, HANDLE_TRANSFER, opened, destroy_exporter, ring);
}

static PyObject *open_importer(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    handle *ring;
    if (!PyArg_ParseTuple(arguments, "O!", ring_type, &ring) || handle_enter(ring) < 0)
        return NULL;
    pxr_importer *importer;
    pxr_error error;
    int code = pxr_importer_open(ring->pointer, &importer, &error);
    handle_leave(ring);
    return code < 0 ? raise_error(code, &error)
                    : handle_new(importer_type, HANDLE_TRANSFER, importer, destroy_importer, ring);
}

static int try_export(void *pointer, void *context, double timeout, pxr_error *error)
{
    packet_call *call = context;
    int code = pxr_exporter_next(pointer, call->steps, timeout, &call->packet, &call->bytes, error);
    if (code < 0)
        call->packet = NULL;
    return code == -ENODATA ? 0 : code;
}

static int try_import(void *pointer, void *context, double timeout, pxr_error *error)
{
    packet_call *call = context;
    return pxr_importer_write(pointer, call->packet, call->bytes, timeout, &call->steps, error);
}

static PyObject *exporter_next(exporter *self, PyObject *arguments)
{
    unsigned long long steps = 1;
    double timeout = PXR_FOREVER;
    if (!PyArg_ParseTuple(arguments, "|Kd", &steps, &timeout) || handle_enter(&self->base) < 0)
        return NULL;
    packet_call *call = &self->call;
    call->steps = steps;
    PyObject *packet = NULL;
    if (call->packet || wait_for(&self->base, try_export, call, timeout, false) == 0)
        packet = Py_BuildValue("y#", call->packet, (Py_ssize_t)call->bytes);
    if (packet)
        call->packet = NULL;
    handle_leave(&self->base);
    return packet;
}

static PyObject *importer_write(handle *self, PyObject *arguments)
{
    Py_buffer packet;
    double timeout = PXR_FOREVER;
    if (!PyArg_ParseTuple(arguments, "y*|d", &packet, &timeout))
        return NULL;
    packet_call call = {.packet = packet.buf, .bytes = (size_t)packet.len};
    int code = handle_enter(self);
    if (code == 0) {
        code = wait_for(self, try_import, &call, timeout, false);
        handle_leave(self);
    }
    PyBuffer_Release(&packet);
    /* Notices are left to the ring's readers: a warning that raised here would end the relay. */
    return code < 0 ? NULL : PyLong_FromUnsignedLongLong(call.steps);
}

int add_transfers(PyObject *module)
{
    static PyMethodDef snapshot_methods[] = {
        {"advance", AS_METHOD(snapshot_advance), METH_NOARGS, NULL},
        {"notice", AS_METHOD(snapshot_notice), METH_NOARGS, NULL},
        {"take_ring", AS_METHOD(snapshot_take_ring), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef exporter_methods[] = {
        {"next", AS_METHOD(exporter_next), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef importer_methods[] = {
        {"write", AS_METHOD(importer_write), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef functions[] = {
        {"begin_save", begin_save, METH_VARARGS, NULL},
        {"snapshot_schema", snapshot_schema, METH_O, NULL},
        {"check_replace", check_replace, METH_VARARGS, NULL},
        {"begin_load", begin_load, METH_VARARGS, NULL},
        {"open_exporter", open_exporter, METH_VARARGS, NULL},
        {"open_importer", open_importer, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    snapshot_type = add_type(module, "pixring._core.Snapshot", sizeof(handle), handle_type,
                             ONLY_METHODS(snapshot_methods));
    exporter_type = add_type(module, "pixring._core.Exporter", sizeof(exporter), handle_type,
                             ONLY_METHODS(exporter_methods));
    importer_type = add_type(module, "pixring._core.Importer", sizeof(handle), handle_type,
                             ONLY_METHODS(importer_methods));
    bool failed = !importer_type || add_enum(module, "FILE_KINDS", pxr_file_kind_name);
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}
