/* The one way in which the extension waits. */
#include "core.h"

#include <errno.h>
#include <math.h>
#include <time.h>

/* Python runs signal handlers only between calls, so this bounds the answer to Ctrl-C. */
#define SLICE_SECONDS 0.1

static double log_after_seconds = 30;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int log_long_wait(const pxr_error *error)
{
    PyObject *logging = PyImport_ImportModule("logging");
    PyObject *logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "pixring") : NULL;
    PyObject *result =
        logger ? PyObject_CallMethod(logger, "warning", "sdN", "still waiting after %g s: %s",
                                     log_after_seconds, text_from(error->message))
               : NULL;
    int code = result ? 0 : -1;
    Py_XDECREF(result);
    Py_XDECREF(logger);
    Py_XDECREF(logging);
    return code;
}

static int finish(int code, const pxr_error *error)
{
    if (code >= 0)
        return 0;
    raise_error(code, error);
    return -1;
}

int wait_for(handle *self, attempt try_once, void *call, double timeout, bool quick)
{
    pxr_error error;
    if (quick) {
        int code = try_once(self->pointer, call, 0, &error);
        if (code != -ETIMEDOUT || timeout == 0)
            return finish(code, &error);
    }
    double limit = timeout < 0 ? INFINITY : timeout;
    double start = now();
    double waited = 0;
    bool logged = false;
    for (;;) {
        PyThreadState *state = PyEval_SaveThread();
        int code = try_once(self->pointer, call, fmin(SLICE_SECONDS, limit - waited), &error);
        PyEval_RestoreThread(state);
        if (code != -ETIMEDOUT)
            return finish(code, &error);
        if (PyErr_CheckSignals() < 0)
            return -1;
        if (!self->open)
            return handle_raise_closed(self);
        waited = now() - start;
        if (waited >= limit)
            return finish(code, &error);
        if (!logged && waited >= log_after_seconds) {
            logged = true;
            if (log_long_wait(&error) < 0)
                return -1;
        }
    }
}

/* Returns the previous delay. It lets tests see the log without waiting for it. */
static PyObject *set_log_delay(PyObject *Py_UNUSED(module), PyObject *seconds)
{
    double previous = log_after_seconds;
    return PyArg_Parse(seconds, "d", &log_after_seconds) ? PyFloat_FromDouble(previous) : NULL;
}

int add_wait(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"set_log_delay", set_log_delay, METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
