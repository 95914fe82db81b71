/* From Python's nested values to the array of pointers that the library takes. */
#ifndef PIXRING_PYTHON_VALUES_H
#define PIXRING_PYTHON_VALUES_H

#include "core.h"

/* `rows` for a value that has no leading axis. */
#define NO_ROWS (-1)

/* What a call carries beside the schema's fields. Python's Converter lists them in this order. */
enum scalar { SCALAR_REWARD, SCALAR_TERMINATED, SCALAR_TRUNCATED, SCALAR_PRIORITY, SCALAR_MASK };
#define SCALAR_COUNT (SCALAR_MASK + 1)

/* A step may carry a second observation: the one it starts from, or an episode's final one. */
enum bank { BANK_MAIN, BANK_SECOND, BANK_COUNT };

typedef struct values values;

/* Give a new handle its values. `converter` is the entered ring's pixring._convert.Converter. */
int values_attach(handle *owner, handle *ring, PyObject *converter);
void values_free(values *self);

/* These raise and return -1 for bad input. What they load is valid until values_release(). */
int values_load_observation(values *self, enum bank bank, PyObject *value, Py_ssize_t rows);
int values_load_action(values *self, PyObject *value, Py_ssize_t rows);
int values_load_extra(values *self, PyObject *name, PyObject *value, Py_ssize_t rows);
int values_load_extras(values *self, PyObject *dict, Py_ssize_t rows);
int values_load_scalar(values *self, enum scalar which, PyObject *value, Py_ssize_t rows);

/* Point at a list of arrays to be filled, one or None for each field. */
int values_load_outputs(values *self, PyObject *arrays, Py_ssize_t rows);

/* NULL stands for what was not loaded. */
const void *const *values_pointers(const values *self, enum bank bank);
const void *values_scalar(const values *self, enum scalar which);

void values_release(values *self);

/* Whether storing this many steps is so brief that releasing the GIL would cost more. */
bool values_are_quick(const values *self, pxr_ring *ring, size_t steps);

#endif
