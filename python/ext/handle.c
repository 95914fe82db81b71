/* The life of a handle: who may use it, and when it is freed. The GIL guards all of this state. */
#include "values.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A wait notices close() within one slice, so this is only a bound for calls that are not waits. */
#define CLOSE_PATIENCE_MS 1000

PyTypeObject *handle_type;
static handle *open_handles;

static const char *const nouns[] = {
    [HANDLE_RING] = "ring",         [HANDLE_WRITER] = "writer",   [HANDLE_LOADER] = "loader",
    [HANDLE_TRANSFER] = "transfer", [HANDLE_ENVS] = "vector env",
};

static void mark_closed(handle *self)
{
    if (!self->open)
        return;
    self->open = false;
    *(self->previous ? &self->previous->next : &open_handles) = self->next;
    if (self->next)
        self->next->previous = self->previous;
}

void *handle_detach(handle *self)
{
    void *pointer = self->pointer;
    if (self->settle)
        self->settle(self);
    mark_closed(self);
    self->pointer = NULL;
    return pointer;
}

uint64_t handle_unsettled_steps(const handle *ring)
{
    uint64_t steps = 0;
    for (const handle *each = open_handles; each; each = each->next) {
        if (each->unsettled_steps && each->pid == getpid() && each->ring->pointer &&
            strcmp(pxr_ring_name(each->ring->pointer), pxr_ring_name(ring->pointer)) == 0)
            steps += each->unsettled_steps;
    }
    return steps;
}

static void destroy_if_unused(handle *self)
{
    if (self->users || !self->pointer)
        return;
    void *pointer = handle_detach(self);
    PyThreadState *state = PyEval_SaveThread();
    self->destroy(pointer);
    PyEval_RestoreThread(state);
}

static void close_one(handle *self)
{
    mark_closed(self);
    /* A signal handler cannot wait for the call that it interrupted, nor a child for a thread. */
    bool can_wait = self->thread != PyThread_get_thread_ident() && self->pid == getpid();
    for (int i = 0; can_wait && self->users && i < CLOSE_PATIENCE_MS; i++) {
        PyThreadState *state = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(state);
    }
    destroy_if_unused(self);
}

/* A subclass's deallocator runs Python code first, and with it perhaps other threads. */
static bool is_dying(handle *self)
{
    return Py_REFCNT((PyObject *)self) == 0;
}

static void close_with_children(handle *self)
{
    mark_closed(self);
    handle *other = self->kind == HANDLE_RING ? open_handles : NULL;
    while (other) {
        if (other->ring != self || is_dying(other)) {
            other = other->next;
            continue;
        }
        Py_INCREF((PyObject *)other);
        close_one(other);
        Py_DECREF(other);
        other = open_handles; /* the list may have changed while the GIL was released */
    }
    close_one(self);
}

int handle_adopt(handle *self, enum handle_kind kind, void *pointer, void (*destroy)(void *),
                 handle *ring)
{
    if (self->destroy) {
        destroy(pointer);
        PyErr_Format(PyExc_TypeError, "this %s was opened before. Make a new one.", nouns[kind]);
        return -1;
    }
    self->kind = kind;
    self->pointer = pointer;
    self->destroy = destroy;
    self->pid = getpid();
    self->ring = (handle *)Py_XNewRef((PyObject *)ring);
    if (ring && !ring->open) {
        destroy_if_unused(self);
        return handle_raise_closed(ring);
    }
    self->open = true;
    self->next = open_handles;
    if (open_handles)
        open_handles->previous = self;
    open_handles = self;
    return 0;
}

PyObject *handle_new(PyTypeObject *type, enum handle_kind kind, void *pointer,
                     void (*destroy)(void *), handle *ring)
{
    handle *self = (handle *)PyType_GenericAlloc(type, 0);
    if (!self)
        destroy(pointer);
    else if (handle_adopt(self, kind, pointer, destroy, ring) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

int handle_raise_closed(const handle *self)
{
    pxr_error error;
    if (self->kind == HANDLE_RING)
        snprintf(error.message, sizeof error.message,
                 "this ring was closed. Use Ring.open(name) to attach to it again.");
    else
        snprintf(error.message, sizeof error.message, "this %s was closed%s. Make a new one%s.",
                 nouns[self->kind], self->ring && !self->ring->open ? ", and so was its ring" : "",
                 self->ring ? " from an open ring" : "");
    raise_error(0, &error);
    return -1;
}

int handle_enter(handle *self)
{
    if (!self->open)
        return handle_raise_closed(self);
    if (self->users && self->kind != HANDLE_RING) {
        PyErr_Format(PyExc_RuntimeError,
                     "this %s is in use by another call. Give each thread a %s of its own.",
                     nouns[self->kind], nouns[self->kind]);
        return -1;
    }
    self->users++;
    self->thread = PyThread_get_thread_ident();
    return 0;
}

void handle_leave(handle *self)
{
    if (self->values)
        values_release(self->values);
    self->users--;
    if (!self->open)
        destroy_if_unused(self);
}

PyObject *handle_return(handle *self, int code, const pxr_error *error)
{
    handle_leave(self);
    return none_unless(check(code, error));
}

int handle_warn(handle *self, int stack_level)
{
    handle *ring = self->ring ? self->ring : self;
    const char *notice = ring->open ? pxr_ring_take_notice(ring->pointer) : NULL;
    return notice ? PyErr_WarnFormat(PyExc_RuntimeWarning, stack_level, "%s", notice) : 0;
}

static bool has_peers(const handle *self)
{
    return self->kind == HANDLE_WRITER || self->kind == HANDLE_LOADER ||
           self->publisher == getpid();
}

static void handle_dealloc(handle *self)
{
    destroy_if_unused(self);
    values_free(self->values);
    Py_XDECREF((PyObject *)self->ring);
    Py_XDECREF(self->kept);
    free_instance((PyObject *)self);
}

static PyObject *handle_close(handle *self, PyObject *Py_UNUSED(ignored))
{
    for (handle *each = open_handles; each; each = each->next) {
        if ((each == self || each->ring == self) && each->finish && !is_dying(each))
            each->destroy = each->finish;
    }
    close_with_children(self);
    return Py_NewRef(Py_None);
}

/* After an exception, loaders with manual release leave what they hold in the queue. */
static PyObject *handle_exit(handle *self, PyObject *exception)
{
    if (PyTuple_Size(exception) == 0 || PyTuple_GetItem(exception, 0) == Py_None)
        return handle_close(self, NULL);
    close_with_children(self);
    return Py_NewRef(Py_None);
}

static PyObject *handle_with(handle *self, PyObject *Py_UNUSED(ignored))
{
    return !self->open && handle_raise_closed(self) < 0 ? NULL : Py_NewRef((PyObject *)self);
}

static PyObject *handle_reduce(handle *self, PyObject *Py_UNUSED(ignored))
{
    return PyErr_Format(PyExc_TypeError,
                        "a %s cannot be pickled or copied. Pass the ring, and make the %s in the "
                        "process that uses it.",
                        nouns[self->kind], nouns[self->kind]);
}

static PyObject *handle_closed(handle *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(!self->open);
}

static PyObject *close_all(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    while (open_handles) {
        if (is_dying(open_handles)) {
            mark_closed(open_handles);
            continue;
        }
        handle *newest = (handle *)Py_NewRef((PyObject *)open_handles);
        close_with_children(newest);
        Py_DECREF(newest);
    }
    return Py_NewRef(Py_None);
}

/* Never close what other processes wait on, so that they see this one's exit as a death. */
static PyObject *abandon(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    for (handle *each = open_handles; each; each = each->next) {
        if (has_peers(each) && !each->users)
            handle_detach(each);
    }
    return Py_NewRef(Py_None);
}

/* Runs after the interpreter has gone, which does not free every object. An exit is no death. */
static void close_leftovers(void)
{
    for (handle *each = open_handles; each; each = each->next) {
        if ((each->kind != HANDLE_RING || has_peers(each)) && !each->users)
            each->destroy(handle_detach(each));
    }
}

int add_handle(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"close", AS_METHOD(handle_close), METH_NOARGS,
         "close($self, /)\n--\n\nEnd its use. A call that waits in another thread raises."},
        {"__enter__", AS_METHOD(handle_with), METH_NOARGS, NULL},
        {"__exit__", AS_METHOD(handle_exit), METH_VARARGS, NULL},
        {"__reduce__", AS_METHOD(handle_reduce), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyGetSetDef properties[] = {
        {"closed", (getter)handle_closed, NULL, "Whether it, or its ring, was closed.", NULL},
        {NULL, NULL, NULL, NULL, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, handle_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0, NULL},
    };
    static PyMethodDef functions[] = {
        {"close_all", close_all, METH_NOARGS, NULL},
        {"abandon", abandon, METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    Py_AtExit(close_leftovers);
    handle_type = add_type(module, "pixring._core.Handle", sizeof(handle), NULL, slots);
    return handle_type ? PyModule_AddFunctions(module, functions) : -1;
}
