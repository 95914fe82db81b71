#include "board.h"

/* Returns the bytes needed, and with `memory` places the parts there. */
static size_t lay_out(board *self, char *memory)
{
    size_t desks = sizeof(pxr_counter);
    size_t slots = desks + self->workers * sizeof(desk);
    size_t queues = slots + self->envs * sizeof(slot);
    if (memory) {
        self->results = (pxr_counter *)memory;
        self->desks = (desk *)(memory + desks);
        self->slots = (slot *)(memory + slots);
        self->queues = (uint32_t *)(memory + queues);
    }
    return queues + self->envs * sizeof *self->queues;
}

static int take_memory(PyObject *array, size_t needed, char **memory)
{
    size_t bytes;
    if (!array || array_memory(array, true, (void **)memory, &bytes) < 0)
        return -1;
    if (bytes >= needed)
        return 0;
    PyErr_SetString(PyExc_SystemError, "an array is too small for the board");
    return -1;
}

int board_attach(board *self, const handle *ring, PyObject *memory, PyObject *columns)
{
    const pxr_schema *schema = pxr_ring_schema(ring->pointer);
    char *start;
    if (take_memory(memory, lay_out(self, NULL), &start) < 0)
        return -1;
    lay_out(self, start);
    self->field_count = pxr_schema_count(schema);
    for (uint32_t i = 0; i < self->field_count; i++) {
        pxr_field *field = &self->fields[i];
        field->size = sizeof *field;
        pxr_schema_field(schema, i, field, NULL);
        if (field->role != PXR_OBSERVATION &&
            take_memory(PyList_GetItem(columns, i), self->envs * field->bytes, &self->columns[i]))
            return -1;
    }
    return 0;
}

void board_pause(board *self, uint32_t worker)
{
    /* Pairs with the load in await_work(): what was queued before is seen first. */
    atomic_fetch_add(&self->desks[worker].pauses, 1);
    pxr_counter_add(bell_of(self, worker), 1);
}

static PyObject *board_bytes(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    board sized;
    if (!PyArg_ParseTuple(arguments, "II", &sized.envs, &sized.workers))
        return NULL;
    return PyLong_FromSize_t(lay_out(&sized, NULL));
}

int add_board(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"board_bytes", board_bytes, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    if (PyModule_AddIntConstant(module, "INFO_BYTES", INFO_BYTES) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
