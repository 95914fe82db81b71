/*
 * Memory for one large output of a loader. A buffer comes back when the last array that views it
 * dies, so a batch lives as long as it is held, and the next one finds its pages already mapped.
 */
#include "core.h"

#include <sys/mman.h>
#include <unistd.h>

#define MAX_IDLE 4
#define MAX_WASTE 8 /* a batch never pins more than this many times its size */
#define HUGE_PAGE ((size_t)2 << 20)

/* Older headers lack it, and older kernels refuse it harmlessly. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

typedef struct span {
    void *memory;
    size_t bytes;
} span;

typedef struct pool {
    PyObject ob_base;
    span idle[MAX_IDLE];
    int idle_count;
    bool closed;
} pool;

typedef struct buffer {
    PyObject ob_base;
    pool *owner;
    span pages;
    Py_ssize_t bytes;
} buffer;

static PyTypeObject *buffer_type;

static span map_pages(size_t wanted)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (wanted + page - 1) / page * page;
    size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return (span){NULL, 0};
    if (slack) {
        size_t before = -(uintptr_t)start % HUGE_PAGE;
        if (before)
            munmap(start, before);
        start += before;
        munmap(start + bytes, slack - before);
        madvise(start, bytes, MADV_HUGEPAGE);
    }
    return (span){start, bytes};
}

static span remove_idle(pool *self, int position)
{
    span pages = self->idle[position];
    for (int i = position; i + 1 < self->idle_count; i++)
        self->idle[i] = self->idle[i + 1];
    self->idle_count--;
    return pages;
}

static void unmap_idle(pool *self, int position)
{
    span pages = remove_idle(self, position);
    munmap(pages.memory, pages.bytes);
}

static span find_pages(pool *self, size_t bytes)
{
    /* The one returned last is the most likely to be in the cache. */
    for (int i = self->idle_count - 1; i >= 0; i--) {
        if (self->idle[i].bytes >= bytes && self->idle[i].bytes / MAX_WASTE <= bytes)
            return remove_idle(self, i);
    }
    /* Batches have grown: the new buffer takes the place of those that were too small. */
    for (int i = self->idle_count - 1; i >= 0; i--) {
        if (self->idle[i].bytes < bytes)
            unmap_idle(self, i);
    }
    return map_pages(bytes);
}

static PyObject *pool_take(pool *self, PyObject *argument)
{
    Py_ssize_t bytes = PyLong_AsSsize_t(argument);
    if (bytes <= 0)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "a buffer needs a size");
    buffer *taken = (buffer *)PyType_GenericAlloc(buffer_type, 0);
    if (!taken)
        return NULL;
    taken->owner = (pool *)Py_NewRef((PyObject *)self);
    taken->bytes = bytes;
    taken->pages = find_pages(self, (size_t)bytes);
    if (taken->pages.memory)
        return (PyObject *)taken;
    Py_DECREF(taken);
    char size[16];
    return PyErr_Format(PyExc_MemoryError,
                        "cannot allocate %s for one field of a batch. Ask for smaller batches, or "
                        "hold fewer of them.",
                        pxr_format_size((uint64_t)bytes, size));
}

static PyObject *pool_idle_bytes(pool *self, PyObject *Py_UNUSED(ignored))
{
    size_t bytes = 0;
    for (int i = 0; i < self->idle_count; i++)
        bytes += self->idle[i].bytes;
    return PyLong_FromSize_t(bytes);
}

static void empty(pool *self)
{
    self->closed = true;
    while (self->idle_count)
        unmap_idle(self, self->idle_count - 1);
}

static PyObject *pool_close(pool *self, PyObject *Py_UNUSED(ignored))
{
    empty(self);
    return Py_NewRef(Py_None);
}

static void pool_dealloc(pool *self)
{
    empty(self);
    free_instance((PyObject *)self);
}

static int buffer_view(buffer *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->pages.memory, self->bytes, 0, flags);
}

static void buffer_dealloc(buffer *self)
{
    pool *owner = self->owner;
    if (self->pages.memory && !owner->closed && owner->idle_count < MAX_IDLE)
        owner->idle[owner->idle_count++] = self->pages;
    else if (self->pages.memory)
        munmap(self->pages.memory, self->pages.bytes);
    Py_XDECREF((PyObject *)owner);
    free_instance((PyObject *)self);
}

/* For a new memory file, which is then far cheaper to map. A range with one page is collapsed. */
static PyObject *prefer_huge_pages(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int fd;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "in", &fd, &bytes))
        return NULL;
    span aligned = map_pages((size_t)bytes / HUGE_PAGE * HUGE_PAGE);
    char *start = aligned.memory;
    if (!start)
        return Py_NewRef(Py_None);
    if (mmap(start, aligned.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
        start) {
        for (size_t at = 0; at < aligned.bytes; at += HUGE_PAGE)
            start[at] = 0;
        madvise(start, aligned.bytes, MADV_COLLAPSE);
    }
    munmap(start, aligned.bytes);
    return Py_NewRef(Py_None);
}

int add_pool(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"take", AS_METHOD(pool_take), METH_O, NULL},
        {"idle_bytes", AS_METHOD(pool_idle_bytes), METH_NOARGS, NULL},
        {"close", AS_METHOD(pool_close), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot pool_slots[] = {
        {Py_tp_dealloc, pool_dealloc}, {Py_tp_methods, methods}, {0, NULL}};
    static PyType_Slot buffer_slots[] = {
        {Py_tp_dealloc, buffer_dealloc}, {Py_bf_getbuffer, buffer_view}, {0, NULL}};
    static PyMethodDef functions[] = {
        {"prefer_huge_pages", prefer_huge_pages, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    buffer_type = add_type(module, "pixring._core.Buffer", sizeof(buffer), NULL, buffer_slots);
    return add_type(module, "pixring._core.Pool", sizeof(pool), NULL, pool_slots)
               ? PyModule_AddFunctions(module, functions)
               : -1;
}
