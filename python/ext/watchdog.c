/* Noticing a worker that hangs. It needs no GIL, which the call that hangs may be holding. */
#include "board.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define LONGEST_TICK_SECONDS 0.25
#define LEAST_TICKS 8
#define IDLE UINT64_MAX

/* A number that changes whenever the worker gets on with what it was given. */
static uint64_t progress_of(const desk *own)
{
    /* A stale value is at worst one tick late, so these loads need no partner. */
    uint64_t done = atomic_load_explicit(&own->finished, memory_order_relaxed) +
                    atomic_load_explicit(&own->calls_answered, memory_order_relaxed);
    uint64_t given = atomic_load_explicit(&own->queued, memory_order_relaxed) +
                     atomic_load_explicit(&own->calls_asked, memory_order_relaxed);
    return done == given ? IDLE : done + atomic_load_explicit(&own->beats, memory_order_relaxed);
}

/* Time is counted in ticks, so a job that was suspended for a day has lost only one. */
static bool await_hang(const desk *own, double timeout, struct pollfd files[2])
{
    int tick_ms = (int)ceil(1000 * fmin(timeout / LEAST_TICKS, LONGEST_TICK_SECONDS));
    uint64_t known = IDLE;
    for (double stalled = 0; stalled <= timeout;) {
        int found = poll(files, 2, tick_ms);
        if (found > 0)
            return false;
        uint64_t progress = own ? progress_of(own) : 0;
        stalled = progress == IDLE || progress != known ? 0 : stalled + !found * tick_ms / 1000.0;
        known = progress;
    }
    return true;
}

/*
 * True once a worker has hung for `timeout` seconds, or False once either file can be read. Worker
 * None is one that has yet to start serving. With the last three arguments a hang ends this
 * process: the note is written to that file, and that thread is made to say where it is.
 */
PyObject *board_watch(board *self, PyObject *arguments)
{
    PyObject *number;
    double timeout;
    struct pollfd files[2] = {{.events = POLLIN}, {.events = POLLIN}};
    int note_fd = -1;
    const char *note = NULL;
    unsigned long thread = 0;
    if (!PyArg_ParseTuple(arguments, "Odii|sik", &number, &timeout, &files[0].fd, &files[1].fd,
                          &note, &note_fd, &thread))
        return NULL;
    uint32_t worker = number == Py_None ? 0 : (uint32_t)PyLong_AsUnsignedLong(number);
    if (PyErr_Occurred() || board_check_worker(self, worker) < 0)
        return NULL;
    const desk *own = number == Py_None ? NULL : &self->desks[worker];
    PyThreadState *state = PyEval_SaveThread();
    bool hangs = await_hang(own, timeout, files);
    if (hangs && note) {
        dprintf(note_fd, "%s\n", note);
        pthread_kill((pthread_t)thread, LAST_WORDS_SIGNAL);
        sleep(1);
        kill(getpid(), SIGKILL);
    }
    PyEval_RestoreThread(state);
    return PyBool_FromLong(hangs);
}
