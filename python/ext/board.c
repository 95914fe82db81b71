#include "board.h"

PyTypeObject *board_type;

/* Returns the bytes that come before the cells, and with `memory` places the parts there. */
static size_t lay_out(board *self, char *memory)
{
    size_t desks = sizeof(pxr_counter);
    size_t slots = desks + self->workers * sizeof(desk);
    size_t queues = slots + self->envs * sizeof(slot);
    size_t given = queues + self->envs * sizeof *self->queues;
    if (memory) {
        self->results = (pxr_counter *)memory;
        self->desks = (desk *)(memory + desks);
        self->slots = (slot *)(memory + slots);
        self->queues = (uint32_t *)(memory + queues);
        self->given = (bool *)(memory + given);
    }
    return given + (size_t)self->envs * self->field_count;
}

static PyObject *board_bytes(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    board sized;
    if (!PyArg_ParseTuple(arguments, "III", &sized.envs, &sized.workers, &sized.field_count))
        return NULL;
    return PyLong_FromSize_t(lay_out(&sized, NULL));
}

/* `columns` has (start in `memory`, bytes of a cell, whether it is an observation) by field. */
static int board_init(board *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *memory, *converter, *columns;
    Py_ssize_t buffer_bytes;
    char *start;
    size_t bytes;
    if (!PyArg_ParseTuple(arguments, "OOO!nIII", &memory, &converter, &PyList_Type, &columns,
                          &buffer_bytes, &self->envs, &self->workers, &self->autoreset) ||
        array_memory(memory, true, (void **)&start, &bytes) < 0)
        return -1;
    self->memory = Py_NewRef(memory);
    self->converter = Py_NewRef(converter);
    self->buffer_bytes = (size_t)buffer_bytes;
    self->field_count = (uint32_t)Py_MIN(PyList_Size(columns), PXR_MAX_FIELDS);
    lay_out(self, start);
    for (uint32_t i = 0; i < self->field_count; i++) {
        Py_ssize_t offset, cell_bytes;
        int is_observation;
        if (!PyArg_ParseTuple(PyList_GetItem(columns, i), "nnp", &offset, &cell_bytes,
                              &is_observation))
            return -1;
        self->columns[i] = (column){start + offset, (size_t)cell_bytes, is_observation};
    }
    return 0;
}

static void board_dealloc(board *self)
{
    Py_XDECREF(self->memory);
    Py_XDECREF(self->converter);
    free_instance((PyObject *)self);
}

int board_check_worker(const board *self, uint32_t worker)
{
    if (worker < self->workers)
        return 0;
    PyErr_SetString(PyExc_SystemError, "there is no such worker");
    return -1;
}

static unsigned long long count_of(const _Atomic uint64_t *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

/* (steps, nanoseconds in it) for each environment, and (writing, waiting) for each worker. */
static PyObject *board_times(board *self, PyObject *Py_UNUSED(ignored))
{
    PyObject *envs = PyList_New(0), *workers = PyList_New(0);
    bool failed = !envs || !workers;
    for (const slot *each = self->slots; !failed && each < self->slots + self->envs; each++)
        failed =
            list_take(envs, Py_BuildValue("KK", count_of(&each->steps), count_of(&each->env_ns)));
    for (const desk *each = self->desks; !failed && each < self->desks + self->workers; each++)
        failed = list_take(
            workers, Py_BuildValue("KK", count_of(&each->write_ns), count_of(&each->wait_ns)));
    PyObject *both = failed ? NULL : PyTuple_Pack(2, envs, workers);
    Py_XDECREF(envs);
    Py_XDECREF(workers);
    return both;
}

/* The extras that the environment's step was sent with, as a flag for each field. */
static PyObject *board_given(board *self, PyObject *argument)
{
    uint32_t env;
    if (!PyArg_Parse(argument, "I", &env))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)given_for(self, env % self->envs),
                                     self->field_count);
}

int add_board(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"board_bytes", board_bytes, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef methods[] = {
        {"given", AS_METHOD(board_given), METH_O, NULL},
        {"times", AS_METHOD(board_times), METH_NOARGS, NULL},
        {"watch", AS_METHOD(board_watch), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_init, board_init},
                                  {Py_tp_dealloc, board_dealloc},
                                  {Py_tp_methods, methods},
                                  {0, NULL}};
    board_type = add_type(module, "pixring._core.Board", sizeof(board), NULL, slots);
    bool failed = !board_type || PyModule_AddIntMacro(module, INFO_BYTES) ||
                  PyModule_AddIntMacro(module, FINAL_BUFFER) ||
                  PyModule_AddIntMacro(module, FIRST_LENT_BUFFER) ||
                  PyModule_AddIntMacro(module, NO_BUFFER);
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}
