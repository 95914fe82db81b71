/* Making and opening rings, and the calls on a ring itself. */
#include "members.h"

#include <errno.h>
#include <unistd.h>

PyTypeObject *ring_type;

static const member ring_options[] = {
    ENUM_MEMBER(pxr_ring_options, mode, pxr_mode_name),
    MEMBER(pxr_ring_options, capacity),
    MEMBER(pxr_ring_options, memory),
    ENUM_MEMBER(pxr_ring_options, codec, pxr_codec_name),
    MEMBER(pxr_ring_options, level),
    MEMBER(pxr_ring_options, max_error),
    MEMBER(pxr_ring_options, quality),
    MEMBER(pxr_ring_options, replay_ratio),
    MEMBER(pxr_ring_options, streams),
    MEMBER_AS(pxr_ring_options, keep, FLAG),
    MEMBER(pxr_ring_options, name),
    MEMBER_AS(pxr_ring_options, path, BYTES),
    MEMBER_AS(pxr_ring_options, exist_ok, FLAG),
    {0},
};

static const member storage_options[] = {
    ENUM_MEMBER(pxr_storage, codec, pxr_codec_name),
    MEMBER(pxr_storage, max_error),
    MEMBER(pxr_storage, quality),
    {0},
};

static const member ring_stats_members[] = {
    MEMBER(pxr_ring_stats, steps),
    MEMBER(pxr_ring_stats, written),
    MEMBER(pxr_ring_stats, episodes),
    MEMBER(pxr_ring_stats, delivered),
    MEMBER(pxr_ring_stats, capacity),
    MEMBER(pxr_ring_stats, bytes_used),
    MEMBER(pxr_ring_stats, bytes_reserved),
    MEMBER(pxr_ring_stats, bytes_limit),
    MEMBER_AS(pxr_ring_stats, memory_limited, FLAG),
    MEMBER(pxr_ring_stats, writers),
    MEMBER(pxr_ring_stats, writers_waiting),
    MEMBER(pxr_ring_stats, writers_max),
    MEMBER(pxr_ring_stats, writers_died),
    MEMBER(pxr_ring_stats, stale_updates),
    MEMBER(pxr_ring_stats, weights_version),
    MEMBER(pxr_ring_stats, reader_wait_ns),
    MEMBER(pxr_ring_stats, recent_episodes),
    MEMBER(pxr_ring_stats, episode_return),
    MEMBER(pxr_ring_stats, episode_length),
    MEMBER(pxr_ring_stats, block_bytes),
    MEMBER(pxr_ring_stats, blocks),
    MEMBER(pxr_ring_stats, blocks_open),
    MEMBER_AS(pxr_ring_stats, shut_down, FLAG),
    MEMBER_AS(pxr_ring_stats, keep, FLAG),
    ENUM_MEMBER(pxr_ring_stats, backing, pxr_backing_name),
    ENUM_MEMBER(pxr_ring_stats, mode, pxr_mode_name),
    ENUM_MEMBER(pxr_ring_stats, codec, pxr_codec_name),
    MEMBER(pxr_ring_stats, level),
    MEMBER(pxr_ring_stats, max_error),
    MEMBER(pxr_ring_stats, quality),
    MEMBER(pxr_ring_stats, replay_ratio),
    {0},
};

static const member stream_stats_members[] = {
    MEMBER(pxr_stream_stats, stream),  MEMBER(pxr_stream_stats, pid),
    MEMBER(pxr_stream_stats, steps),   MEMBER(pxr_stream_stats, last_index),
    MEMBER(pxr_stream_stats, version), MEMBER_AS(pxr_stream_stats, waiting, FLAG),
    MEMBER(pxr_stream_stats, wait_ns), {0},
};

static void destroy_ring(void *pointer)
{
    pxr_ring_close(pointer);
}

PyObject *ring_wrap(pxr_ring *ring)
{
    return handle_new(ring_type, HANDLE_RING, ring, destroy_ring, NULL);
}

int settings_from_python(PyObject *settings, pxr_schema *schema, pxr_ring_options *options)
{
    PyObject *given, *changes;
    if (!PyArg_ParseTuple(settings, "O!O!", &PyDict_Type, &given, &PyList_Type, &changes) ||
        members_from_dict(ring_options, given, options) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < PyList_Size(changes); i++) {
        pxr_storage storage = PXR_STORAGE_INIT;
        pxr_error error;
        int index;
        if (!PyArg_ParseTuple(PyList_GetItem(changes, i), "iO!", &index, &PyDict_Type, &given) ||
            members_from_dict(storage_options, given, &storage) < 0 ||
            check(pxr_set_storage(schema, options, index, &storage, &error), &error) < 0)
            return -1;
    }
    return 0;
}

typedef int ring_maker(const pxr_schema *, const pxr_ring_options *, pxr_ring **, pxr_error *);

/* The arguments are a schema's fields and metadata, and the settings. */
static PyObject *make_ring(ring_maker *make, PyObject *arguments)
{
    pxr_ring_options options = PXR_RING_OPTIONS_INIT;
    PyObject *fields, *settings;
    const char *metadata;
    if (!PyArg_ParseTuple(arguments, "O!sO!", &PyList_Type, &fields, &metadata, &PyTuple_Type,
                          &settings))
        return NULL;
    pxr_schema *schema = schema_from_python(fields, metadata);
    if (!schema || settings_from_python(settings, schema, &options) < 0) {
        pxr_schema_free(schema);
        return NULL;
    }
    pxr_ring *ring = NULL;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code =
        make ? make(schema, &options, &ring, &error) : pxr_ring_check(schema, &options, &error);
    PyEval_RestoreThread(state);
    pxr_schema_free(schema);
    return code < 0 ? raise_error(code, &error) : ring ? ring_wrap(ring) : Py_NewRef(Py_None);
}

static PyObject *create_ring(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return make_ring(pxr_ring_create, arguments);
}

static PyObject *connect_ring(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return make_ring(pxr_ring_connect, arguments);
}

static PyObject *check_ring(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return make_ring(NULL, arguments);
}

static PyObject *usable_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromUnsignedLong(pxr_usable_cpus());
}

/* Whether or not it is kept or in use. */
static PyObject *remove_ring(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *name;
    pxr_error error;
    if (!PyArg_Parse(argument, "s", &name) || check(pxr_ring_remove(name, true, &error), &error))
        return NULL;
    Py_RETURN_NONE;
}

/* Text is a ring's name, and bytes are its path. */
static PyObject *open_ring(PyObject *Py_UNUSED(module), PyObject *argument)
{
    bool is_path = PyBytes_Check(argument);
    const char *where;
    if (!PyArg_Parse(argument, is_path ? "y" : "s", &where))
        return NULL;
    pxr_ring *ring;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = (is_path ? pxr_ring_open_path : pxr_ring_open)(where, &ring, &error);
    PyEval_RestoreThread(state);
    return code < 0 ? raise_error(code, &error) : ring_wrap(ring);
}

/* ---- Looking ---- */

static PyObject *ring_describe(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    const char *path = pxr_ring_path(self->pointer);
    PyObject *description =
        Py_BuildValue("NNN", text_from(pxr_ring_name(self->pointer)),
                      path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None),
                      schema_to_python(pxr_ring_schema(self->pointer)));
    handle_leave(self);
    return description;
}

static PyObject *ring_warn(handle *self, PyObject *argument)
{
    int stack_level;
    return none_unless(!PyArg_Parse(argument, "i", &stack_level) || handle_warn(self, stack_level));
}

static PyObject *read_counter(handle *self, uint64_t (*counter)(const pxr_ring *))
{
    if (handle_enter(self) < 0)
        return NULL;
    uint64_t value = counter(self->pointer);
    handle_leave(self);
    return PyLong_FromUnsignedLongLong(value);
}

static PyObject *ring_length(handle *self, PyObject *Py_UNUSED(ignored))
{
    return read_counter(self, pxr_ring_length);
}

static PyObject *ring_version(handle *self, PyObject *Py_UNUSED(ignored))
{
    return read_counter(self, pxr_ring_version);
}

static PyObject *ring_stats(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    pxr_ring_stats s = {.size = sizeof s};
    PyThreadState *state = PyEval_SaveThread();
    pxr_ring_get_stats(self->pointer, &s);
    PyEval_RestoreThread(state);
    s.delivered += handle_unsettled_steps(self);
    handle_leave(self);
    return members_to_dict(ring_stats_members, &s);
}

static PyObject *ring_field_stats(handle *self, PyObject *argument)
{
    size_t index = PyLong_AsSize_t(argument);
    if (PyErr_Occurred() || handle_enter(self) < 0)
        return NULL;
    pxr_field_stats s = {.size = sizeof s};
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_ring_get_field_stats(self->pointer, (uint32_t)index, &s, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    return check(code, &error) ? NULL : Py_BuildValue("zd", s.encoding, s.bytes_per_step);
}

static PyObject *ring_streams(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    PyObject *streams = PyList_New(0);
    pxr_stream_stats s = {.size = sizeof s, .stream = -1};
    while (streams && pxr_ring_next_stream(self->pointer, s.stream, &s) == 0) {
        if (list_take(streams, members_to_dict(stream_stats_members, &s)) < 0)
            Py_CLEAR(streams);
    }
    handle_leave(self);
    return streams;
}

/* check_room(steps[, trial]) */
static PyObject *ring_check_room(handle *self, PyObject *arguments)
{
    unsigned long long steps;
    handle *trial = NULL;
    if (!PyArg_ParseTuple(arguments, "K|O!", &steps, ring_type, &trial) ||
        (trial && handle_enter(trial) < 0))
        return NULL;
    PyObject *result = NULL;
    pxr_error error;
    if (handle_enter(self) == 0)
        result = handle_return(
            self, pxr_ring_check_room(self->pointer, steps, trial ? trial->pointer : NULL, &error),
            &error);
    if (trial)
        handle_leave(trial);
    return result;
}

static PyObject *ring_trial(handle *self, PyObject *argument)
{
    unsigned long long steps;
    if (!PyArg_Parse(argument, "K", &steps) || handle_enter(self) < 0)
        return NULL;
    pxr_ring *trial;
    pxr_error error;
    int code = pxr_ring_create_trial(self->pointer, steps, &trial, &error);
    handle_leave(self);
    return code < 0 ? raise_error(code, &error) : ring_wrap(trial);
}

/* ---- Changing ---- */

static PyObject *command(handle *self, void (*action)(pxr_ring *))
{
    if (handle_enter(self) < 0)
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    action(self->pointer);
    PyEval_RestoreThread(state);
    handle_leave(self);
    return Py_NewRef(Py_None);
}

static PyObject *ring_clear(handle *self, PyObject *Py_UNUSED(ignored))
{
    return command(self, pxr_ring_clear);
}

static PyObject *ring_shutdown(handle *self, PyObject *Py_UNUSED(ignored))
{
    return command(self, pxr_ring_shutdown);
}

static PyObject *ring_resume(handle *self, PyObject *Py_UNUSED(ignored))
{
    return command(self, pxr_ring_resume);
}

static PyObject *ring_set_version(handle *self, PyObject *argument)
{
    unsigned long long version;
    if (!PyArg_Parse(argument, "K", &version) || handle_enter(self) < 0)
        return NULL;
    pxr_ring_set_version(self->pointer, version);
    handle_leave(self);
    return Py_NewRef(Py_None);
}

static PyObject *ring_set_replay_ratio(handle *self, PyObject *argument)
{
    double ratio;
    if (!PyArg_Parse(argument, "d", &ratio) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    return handle_return(self, pxr_ring_set_replay_ratio(self->pointer, ratio, &error), &error);
}

static PyObject *ring_supervise(handle *self, PyObject *argument)
{
    int restarting;
    if (!PyArg_Parse(argument, "p", &restarting) || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    return handle_return(self, pxr_ring_supervise(self->pointer, restarting, &error), &error);
}

/* priorities(index, values, update): set them from `values`, or read them into it. */
static PyObject *ring_priorities(handle *self, PyObject *arguments)
{
    PyObject *index_array, *priority_array;
    int update;
    void *index, *priorities;
    size_t index_bytes, priority_bytes;
    if (!PyArg_ParseTuple(arguments, "OOp", &index_array, &priority_array, &update) ||
        array_memory(index_array, false, &index, &index_bytes) < 0 ||
        array_memory(priority_array, !update, &priorities, &priority_bytes) < 0)
        return NULL;
    size_t count = index_bytes / sizeof(int64_t);
    if (priority_bytes != count * sizeof(float))
        return PyErr_Format(PyExc_SystemError, "the arrays differ in length");
    if (handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    int code = update ? pxr_ring_update_priorities(self->pointer, index, priorities, count, &error)
                      : pxr_ring_get_priorities(self->pointer, index, priorities, count, &error);
    return handle_return(self, code, &error);
}

static int point_at_values(const pxr_schema *schema, PyObject *arrays, size_t count, void **values)
{
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(schema, i, &field, NULL) == 0; i++) {
        PyObject *array = PyList_GetItem(arrays, i);
        size_t bytes;
        if (array == Py_None)
            continue;
        if (!array || array_memory(array, false, &values[i], &bytes) < 0)
            return -1;
        if (bytes != count * field.bytes) {
            PyErr_SetString(PyExc_SystemError, "an array does not have the size of its field");
            return -1;
        }
    }
    return 0;
}

/* update(index, arrays), with an array or None for each field. */
static PyObject *ring_update(handle *self, PyObject *arguments)
{
    PyObject *index_array, *arrays;
    void *index, *values[PXR_MAX_FIELDS] = {NULL};
    size_t index_bytes;
    if (!PyArg_ParseTuple(arguments, "OO!", &index_array, &PyList_Type, &arrays) ||
        array_memory(index_array, false, &index, &index_bytes) < 0 || handle_enter(self) < 0)
        return NULL;
    size_t count = index_bytes / sizeof(int64_t);
    if (point_at_values(pxr_ring_schema(self->pointer), arrays, count, values) < 0) {
        handle_leave(self);
        return NULL;
    }
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_ring_update(self->pointer, index, (const void *const *)values, count, &error);
    PyEval_RestoreThread(state);
    return handle_return(self, code, &error);
}

/* These two fill as much of the array as they can, and return how many items there are. */
static PyObject *ring_indices(handle *self, PyObject *arguments)
{
    PyObject *episodes, *array;
    void *starts = NULL, *index;
    size_t start_bytes = 0, bytes, count;
    if (!PyArg_ParseTuple(arguments, "OO", &episodes, &array) ||
        (episodes != Py_None && array_memory(episodes, false, &starts, &start_bytes) < 0) ||
        array_memory(array, true, &index, &bytes) < 0 || handle_enter(self) < 0)
        return NULL;
    size_t capacity = bytes / sizeof(int64_t);
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = episodes == Py_None
                   ? pxr_ring_indices(self->pointer, index, capacity, &count, &error)
                   : pxr_ring_episode_indices(self->pointer, starts, start_bytes / sizeof(int64_t),
                                              index, capacity, &count, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    return code < 0 ? raise_error(code, &error) : PyLong_FromSize_t(count);
}

static PyObject *ring_episodes(handle *self, PyObject *array)
{
    void *rows;
    size_t bytes, count;
    if (array_memory(array, true, &rows, &bytes) < 0 || handle_enter(self) < 0)
        return NULL;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_ring_episodes(self->pointer, rows, bytes / sizeof(pxr_episode), &count, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    return code < 0 ? raise_error(code, &error) : PyLong_FromSize_t(count);
}

/* ---- Weights ---- */

static PyObject *publish_parts(handle *self, PyObject *parts, void **memory, size_t *bytes)
{
    Py_ssize_t count = PyTuple_Size(parts);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (array_memory(PyTuple_GetItem(parts, i), false, &memory[i], &bytes[i]) < 0)
            return NULL;
    }
    if (handle_enter(self) < 0)
        return NULL;
    uint64_t version;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_ring_publish(self->pointer, (const void *const *)memory, bytes, (size_t)count,
                                &version, &error);
    PyEval_RestoreThread(state);
    self->publisher = getpid();
    handle_leave(self);
    return code < 0 ? raise_error(code, &error) : PyLong_FromUnsignedLongLong(version);
}

static PyObject *ring_publish(handle *self, PyObject *parts)
{
    Py_ssize_t count = PyTuple_Size(parts);
    if (count < 0)
        return NULL;
    void **memory = PyMem_Calloc((size_t)count + 1, sizeof *memory);
    size_t *bytes = PyMem_Calloc((size_t)count + 1, sizeof *bytes);
    PyObject *version =
        memory && bytes ? publish_parts(self, parts, memory, bytes) : PyErr_NoMemory();
    PyMem_Free(memory);
    PyMem_Free(bytes);
    return version;
}

static PyObject *ring_published(handle *self, PyObject *Py_UNUSED(ignored))
{
    if (handle_enter(self) < 0)
        return NULL;
    uint64_t version = pxr_ring_published(self->pointer);
    handle_leave(self);
    return PyLong_FromUnsignedLongLong(version);
}

typedef struct await_call {
    unsigned long long after;
    int wait;
    bool found;
    size_t capacity;
} await_call;

static int try_await(void *pointer, void *context, double timeout, pxr_error *error)
{
    await_call *call = context;
    int code = pxr_ring_await_weights(pointer, call->after, timeout, &call->capacity, error);
    call->found = code == 0;
    return !call->wait && (code == -ETIMEDOUT || code == -ESHUTDOWN) ? 0 : code;
}

/* The buffer size for a version above `after`, or None if there is none and we do not wait. */
static PyObject *ring_await_weights(handle *self, PyObject *arguments)
{
    await_call call = {0};
    double timeout;
    if (!PyArg_ParseTuple(arguments, "Kpd", &call.after, &call.wait, &timeout) ||
        handle_enter(self) < 0)
        return NULL;
    int code = wait_for(self, try_await, &call, timeout, true);
    handle_leave(self);
    if (code < 0)
        return NULL;
    return call.found ? PyLong_FromSize_t(call.capacity) : Py_NewRef(Py_None);
}

static PyObject *ring_pull(handle *self, PyObject *array)
{
    void *buffer;
    size_t capacity, bytes;
    if (array_memory(array, true, &buffer, &capacity) < 0 || handle_enter(self) < 0)
        return NULL;
    uint64_t version;
    pxr_error error;
    PyThreadState *state = PyEval_SaveThread();
    int code = pxr_ring_pull(self->pointer, buffer, capacity, &bytes, &version, &error);
    PyEval_RestoreThread(state);
    handle_leave(self);
    if (code < 0)
        return raise_error(code, &error);
    return Py_BuildValue("Kn", (unsigned long long)version, (Py_ssize_t)bytes);
}

int add_ring(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"describe", AS_METHOD(ring_describe), METH_NOARGS, NULL},
        {"warn", AS_METHOD(ring_warn), METH_O, NULL},
        {"length", AS_METHOD(ring_length), METH_NOARGS, NULL},
        {"version", AS_METHOD(ring_version), METH_NOARGS, NULL},
        {"stats", AS_METHOD(ring_stats), METH_NOARGS, NULL},
        {"field_stats", AS_METHOD(ring_field_stats), METH_O, NULL},
        {"streams", AS_METHOD(ring_streams), METH_NOARGS, NULL},
        {"check_room", AS_METHOD(ring_check_room), METH_VARARGS, NULL},
        {"trial", AS_METHOD(ring_trial), METH_O, NULL},
        {"clear", AS_METHOD(ring_clear), METH_NOARGS, NULL},
        {"shutdown", AS_METHOD(ring_shutdown), METH_NOARGS, NULL},
        {"resume", AS_METHOD(ring_resume), METH_NOARGS, NULL},
        {"set_version", AS_METHOD(ring_set_version), METH_O, NULL},
        {"set_replay_ratio", AS_METHOD(ring_set_replay_ratio), METH_O, NULL},
        {"supervise", AS_METHOD(ring_supervise), METH_O, NULL},
        {"priorities", AS_METHOD(ring_priorities), METH_VARARGS, NULL},
        {"update", AS_METHOD(ring_update), METH_VARARGS, NULL},
        {"indices", AS_METHOD(ring_indices), METH_VARARGS, NULL},
        {"episodes", AS_METHOD(ring_episodes), METH_O, NULL},
        {"publish", AS_METHOD(ring_publish), METH_O, NULL},
        {"published", AS_METHOD(ring_published), METH_NOARGS, NULL},
        {"await_weights", AS_METHOD(ring_await_weights), METH_VARARGS, NULL},
        {"pull", AS_METHOD(ring_pull), METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef functions[] = {
        {"create_ring", create_ring, METH_VARARGS, NULL},
        {"connect_ring", connect_ring, METH_VARARGS, NULL},
        {"check_ring", check_ring, METH_VARARGS, NULL},
        {"usable_cpus", usable_cpus, METH_NOARGS, NULL},
        {"open_ring", open_ring, METH_O, NULL},
        {"remove_ring", remove_ring, METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    ring_type =
        add_type(module, "pixring._core.Ring", sizeof(handle), handle_type, ONLY_METHODS(methods));
    bool failed = !ring_type || add_members(module, "RING_OPTIONS", ring_options) ||
                  add_members(module, "STORAGE_OPTIONS", storage_options);
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}
