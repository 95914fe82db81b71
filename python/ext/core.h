/* What the files of the extension pixring._core share. Every function here needs the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pixring.h>
#include <stdbool.h>
#include <sys/types.h>

/* For methods whose signature is not PyCFunction's. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* It makes a worker say where it is, and end. Environments are unlikely to use it. */
#define LAST_WORDS_SIGNAL (SIGRTMAX - 1)

/* ---- module.c ---- */

/* Raise the exception that stands for this failure, and return NULL. */
PyObject *raise_error(int code, const pxr_error *error);

/* 0 on success, or else -1 after raise_error(). */
int check(int code, const pxr_error *error);

/* None for 0, and NULL for the -1 of a call that has raised. */
PyObject *none_unless(int failed);

/* pixring._errors, which makes the exceptions and logs long waits. */
extern PyObject *errors_module;

/* Text from a shared region, which may not be UTF-8. None for NULL. */
PyObject *text_from(const char *text);

/* Append `item`, which may be NULL after a failure, and give up the reference to it. */
int list_take(PyObject *list, PyObject *item);

/* The memory of a contiguous array, valid for as long as the caller holds `array`. */
int array_memory(PyObject *array, bool writable, void **memory, size_t *bytes);

/* Add `value`, which may be NULL after a failure, and give up the reference to it. */
int module_take(PyObject *module, const char *name, PyObject *value);

/* Add a type to the module and return it, borrowed. It does nothing after an earlier failure. */
PyTypeObject *add_type(PyObject *module, const char *name, int bytes, PyTypeObject *base,
                       PyType_Slot *slots);

/* The slots of a type that has only methods. */
#define ONLY_METHODS(methods) ((PyType_Slot[]){{Py_tp_methods, methods}, {0, NULL}})

/* Free an instance of one of those types. */
void free_instance(PyObject *self);

/* ---- handle.c ---- */

enum handle_kind { HANDLE_RING, HANDLE_WRITER, HANDLE_LOADER, HANDLE_TRANSFER, HANDLE_ENVS };

/* Owns one of the library's handles, and never frees it under a call that is using it. */
typedef struct handle {
    PyObject ob_base;
    void *pointer; /* NULL once it is freed */
    void (*destroy)(void *pointer);
    void (*finish)(void *pointer); /* takes the place of `destroy` in a clean close(), or NULL */
    void (*settle)(struct handle *self); /* runs before `pointer` is given up, or NULL */
    uint32_t
        unsettled_steps; /* that a loader has handed over, and the library does not count yet */
    enum handle_kind kind;
    bool open;
    unsigned users;       /* calls in progress */
    unsigned long thread; /* of the latest of them */
    pid_t pid;
    pid_t publisher;       /* the process that published through this ring, or 0 */
    struct handle *ring;   /* that it was made from, or NULL */
    struct values *values; /* for handles that take steps or replies, or NULL */
    PyObject *kept;        /* what `pointer` points into, or NULL */
    struct handle *previous, *next;
} handle;

extern PyTypeObject *handle_type;
extern PyTypeObject *ring_type;
extern PyTypeObject *loader_type;

/* Take ownership of `pointer`, also on failure. `ring` may be NULL. */
int handle_adopt(handle *self, enum handle_kind kind, void *pointer, void (*destroy)(void *),
                 handle *ring);

/* A new instance of `type` that adopts `pointer`. */
PyObject *handle_new(PyTypeObject *type, enum handle_kind kind, void *pointer,
                     void (*destroy)(void *), handle *ring);

/* Bracket every use of `pointer`. Entering raises if the handle is closed or taken. */
int handle_enter(handle *self);
void handle_leave(handle *self);

/* Leave, and return None or raise, as the library's `code` says. */
PyObject *handle_return(handle *self, int code, const pxr_error *error);

/* Raise the error for using a closed handle, and return -1. */
int handle_raise_closed(const handle *self);

/* The unsettled steps of this process's loaders on an entered ring. */
uint64_t handle_unsettled_steps(const handle *ring);

/* Give up `pointer` without destroying it. */
void *handle_detach(handle *self);

/*
 * Turn the ring's notice, if it has one, into a RuntimeWarning. That may raise, so a writer does it
 * before it writes.
 */
int handle_warn(handle *self, int stack_level);

/* ---- wait.c ---- */

uint64_t now_ns(void);

/* One call into the library. It may run without the GIL. */
typedef int (*attempt)(void *pointer, void *call, double timeout, pxr_error *error);

/*
 * Repeat an attempt on an entered handle until it no longer times out, without the GIL, answering
 * signals and close(). A `quick` one is first tried with the GIL. Returns 0, or raises.
 */
int wait_for(handle *self, attempt try_once, void *call, double timeout, bool quick);

/* ---- schema.c ---- */

pxr_schema *schema_from_python(PyObject *fields, const char *metadata);
PyObject *schema_to_python(const pxr_schema *schema);

/* ---- Each file adds its own types and functions to the module ---- */

int add_handle(PyObject *module);
int add_schema(PyObject *module);
int add_ring(PyObject *module);
int add_transfers(PyObject *module);
int add_writers(PyObject *module);
int add_loader(PyObject *module);
int add_pool(PyObject *module);
int add_process(PyObject *module);
int add_board(PyObject *module);
int add_dispatcher(PyObject *module);
int add_stepper(PyObject *module);

/* ---- ring.c ---- */

/* A new Ring handle that owns `ring`. */
PyObject *ring_wrap(pxr_ring *ring);
