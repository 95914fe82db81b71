/* The one way in which the extension waits. */
#include "core.h"

#include <errno.h>
#include <math.h>
#include <time.h>

/* Python runs signal handlers only between calls, so this bounds the answer to Ctrl-C. */
#define SLICE_SECONDS 0.1

uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* 1 if the wait is long enough to have been logged, 0 if not yet, and -1 after an exception. */
static int log_if_long(double waited, const pxr_error *error)
{
    PyObject *logged =
        PyObject_CallMethod(errors_module, "log_if_long", "dN", waited, text_from(error->message));
    int code = logged ? logged == Py_True : -1;
    Py_XDECREF(logged);
    return code;
}

int wait_for(handle *self, attempt try_once, void *call, double timeout, bool quick)
{
    pxr_error error;
    if (quick) {
        int code = try_once(self->pointer, call, 0, &error);
        if (code != -ETIMEDOUT || timeout == 0)
            return check(code, &error);
    }
    double limit = timeout < 0 ? INFINITY : timeout;
    uint64_t start = now_ns();
    double waited = 0;
    int logged = 0;
    for (;;) {
        PyThreadState *state = PyEval_SaveThread();
        int code = try_once(self->pointer, call, fmin(SLICE_SECONDS, limit - waited), &error);
        PyEval_RestoreThread(state);
        if (code != -ETIMEDOUT)
            return check(code, &error);
        if (PyErr_CheckSignals() < 0)
            return -1;
        if (!self->open)
            return handle_raise_closed(self);
        waited = 1e-9 * (double)(now_ns() - start);
        if (waited >= limit)
            return check(code, &error);
        if (!logged && (logged = log_if_long(waited, &error)) < 0)
            return -1;
    }
}
