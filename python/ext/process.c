/* What worker processes need of Linux, and some builds of Python lack. */
#include "core.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    int fd = memfd_create("pixring-workers", MFD_CLOEXEC);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

static PyObject *set_process_option(int option, unsigned long value)
{
    return prctl(option, value) < 0 ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *adopt_orphans(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return set_process_option(PR_SET_CHILD_SUBREAPER, 1);
}

static PyObject *die_with_parent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return set_process_option(PR_SET_PDEATHSIG, SIGKILL);
}

static PyObject *reclaim(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromLong(pxr_reclaim());
}

int add_process(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"memory_file", memory_file, METH_NOARGS, NULL},
        {"adopt_orphans", adopt_orphans, METH_NOARGS, NULL},
        {"die_with_parent", die_with_parent, METH_NOARGS, NULL},
        {"reclaim", reclaim, METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    if (PyModule_AddIntMacro(module, LAST_WORDS_SIGNAL) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
